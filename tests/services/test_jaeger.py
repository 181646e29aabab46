"""The demo's trace, as a real Jaeger's query API gives it back.

To use a Jaeger that takes OTLP itself, set FANIN_TEST_JAEGER_URL (its UI) and FANIN_TEST_OTLP_ENDPOINT, and for gRPC
FANIN_TEST_OTLP_PROTOCOL. The `test_demo_*` tests then install and start nothing.
"""

import json
import os
import re
import subprocess
import sys
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from kit.collector import HTTP, environment
from kit.jaeger import Jaeger, Span, fetch, serving
from kit.services import bound_addresses, eventually

pytestmark = [pytest.mark.services, pytest.mark.timeout(600)]  # The first test may have to download Jaeger.

TICKET = "My notes stopped syncing on my Android phone this morning."
CUSTOMER = "C-1001"
LOOKUPS = ["faq", "outages", "device"]
STEPS = ["classify", *LOOKUPS, "join", "verify", "reply", "submit", "finish"]
TOOLS = {"faq": "search_faq", "outages": "find_notices", "device": "find_device"}
RUN = "invoke_workflow support_ticket"


@dataclass
class Demo:
    """What one `fanin demo` printed, and what Jaeger holds for it."""

    output: str
    traces: list[dict]

    @property
    def spans(self) -> list[Span]:
        return [Span.parse(span) for trace in self.traces for span in trace["spans"]]

    def __getitem__(self, name: str) -> Span:
        [span] = [span for span in self.spans if span.name == name]
        return span


def run_demo(jaeger: Jaeger, *options: str, steps: list[str]) -> Demo:
    # A service of its own, so that everything this process sent can be found, also in a Jaeger that others use.
    service = f"fanin-test-{uuid.uuid4().hex[:8]}"
    protocol = HTTP if jaeger.process else os.environ.get("FANIN_TEST_OTLP_PROTOCOL", HTTP)
    fanin = Path(sys.executable).with_name("fanin")
    command = [fanin, "demo", TICKET, "--customer", CUSTOMER, "--otlp", "--jaeger-url", jaeger.url, *options]
    env = environment(jaeger.otlp_endpoint, protocol, OTEL_SERVICE_NAME=service)
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr

    def indexed():
        # Jaeger stores spans after it has acknowledged them, and in any order.
        demo = Demo(result.stdout, jaeger.traces(service))
        names = Counter(span.name for span in demo.spans)
        tools = [f"execute_tool {tool}" for tool in (*TOOLS.values(), "search_faq")]  # It fails once.
        return demo if Counter([RUN, *steps, *tools]) <= names else None

    return eventually(indexed, f"Jaeger to hold the run and {steps}. The demo printed:\n{result.stdout}")


@pytest.fixture(scope="module")
def local_jaeger():
    with serving() as jaeger:
        yield jaeger


@pytest.fixture(scope="module")
def jaeger(request):
    url, endpoint = os.environ.get("FANIN_TEST_JAEGER_URL"), os.environ.get("FANIN_TEST_OTLP_ENDPOINT")
    if bool(url) != bool(endpoint):
        pytest.fail("Set both FANIN_TEST_JAEGER_URL and FANIN_TEST_OTLP_ENDPOINT, or neither.")
    return Jaeger(url.rstrip("/"), endpoint) if url else request.getfixturevalue("local_jaeger")


@pytest.fixture(scope="module")
def demo(jaeger):
    return run_demo(jaeger, "--slow-outages", steps=STEPS)


@pytest.fixture(scope="module")
def failing_demo(jaeger):
    return run_demo(jaeger, "--fail", "device", "--no-latency", steps=["classify", *LOOKUPS, "escalate", "human"])


def test_demo_leaves_one_trace_with_a_span_for_the_run(demo):
    assert len(demo.traces) == 1
    run = demo[RUN]
    assert run.parent is None
    assert (run.tags["gen_ai.workflow.name"], run.tags["fanin.run.status"]) == ("support_ticket", "done")
    assert f"Run {run.tags['fanin.run.id']}" in demo.output


def test_demo_steps_are_children_of_the_run(demo):
    run = demo[RUN]
    assert sorted(span.name for span in demo.spans if "gen_ai.tool.name" not in span.tags) == sorted([RUN, *STEPS])
    for name in STEPS:
        assert (demo[name].parent, demo[name].tags["fanin.step.id"]) == (run.id, f"{name}#1")
        assert run.start <= demo[name].start <= demo[name].end <= run.end


def test_demo_tool_calls_are_children_of_their_steps(demo):
    calls = {(span.parent, span.tags["gen_ai.tool.name"]) for span in demo.spans if "gen_ai.tool.name" in span.tags}
    assert calls == {(demo[node].id, tool) for node, tool in TOOLS.items()}


def test_demo_reply_is_a_confirmed_write(demo):
    [write] = demo["submit"].events("write")
    assert (write["operation"], write["status"]) == ("reply", "confirmed")


def test_demo_lookups_overlap_and_the_join_waits_for_all(demo):
    lookups = [demo[name] for name in LOOKUPS]
    assert max(span.start for span in lookups) < min(span.end for span in lookups)
    assert max(span.end for span in lookups) <= demo["join"].start


def test_demo_retry_shows_its_error_and_the_delay_that_followed(demo):
    faq = demo["faq"]
    [retry] = faq.events("retry")
    assert (retry["attempt"], faq.tags["fanin.step.attempts"]) == (1, 2)
    assert retry["error"].startswith("ConnectionError")
    assert 0 < retry["delay_seconds"] <= (faq.end - retry["time"]) / 1e6
    assert "error" not in faq.tags


def test_demo_timeout_and_fallback_are_visible(demo):
    outages = demo["outages"]
    [timeout], [fallback] = outages.events("timeout"), outages.events("fallback")
    assert timeout["timeout_seconds"] == 1
    assert fallback["error"].startswith("TimeoutError")
    assert (outages.tags["fanin.step.status"], outages.tags["fanin.step.writes"]) == ("degraded", "notices")


def test_demo_routers_show_the_route_taken(demo):
    assert demo["classify"].tags["fanin.step.next"].split(",") == LOOKUPS
    assert demo["verify"].tags["fanin.step.next"] == "reply"


def test_demo_join_links_to_the_steps_that_fed_it(demo):
    assert demo["join"].links == {demo[name].id for name in LOOKUPS}


def test_demo_lookup_that_fails_for_good_is_an_error_that_leads_to_a_person(failing_demo):
    device = failing_demo["device"]
    assert (device.tags["error"], device.tags["error.type"]) == (True, "ConnectionError")
    assert [retry["attempt"] for retry in device.events("retry")] == [1, 2]
    assert device.tags["fanin.step.next"] == "escalate"
    assert failing_demo[RUN].tags["fanin.run.status"] == "paused"
    assert "error" not in failing_demo["human"].tags
    assert "error" not in failing_demo[RUN].tags


def test_demo_spans_name_fields_and_hold_no_ticket_text(demo, failing_demo):
    assert "articles" in demo["faq"].tags["fanin.step.writes"].split(",")
    assert TICKET in demo.output
    stored = json.dumps(demo.traces + failing_demo.traces)
    assert re.findall(f"(?i:syncing|android|morning)|{CUSTOMER}", stored) == []


def test_demo_prints_the_address_of_its_trace(demo, jaeger):
    [(address, trace_id)] = re.findall(rf"({re.escape(jaeger.url)}/trace/([0-9a-f]{{32}}))", demo.output)
    assert {span["spanID"] for span in jaeger.trace(trace_id)["spans"]} == {span.id for span in demo.spans}
    assert b"Jaeger UI" in fetch(address)


def test_our_jaeger_listens_on_loopback_only(local_jaeger):
    addresses = bound_addresses(local_jaeger.process)
    assert len(addresses) >= 9
    assert all(address.is_loopback for address in addresses)
