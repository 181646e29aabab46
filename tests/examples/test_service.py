"""The service example under real uvicorn, in a process of its own.

Its lookups are served from here, where a test can hold one at a gate for as long as it likes.
"""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
from fastapi import Request

from fanin.examples.service import lookups
from fanin.examples.service.connection import frame
from fanin.examples.support_ticket import LocalDesk
from kit.collector import collecting, environment
from kit.services import bound_addresses, eventually, free_ports

TICKET = {"id": "T-1", "text": "I cannot log in", "customer_id": "C-1001"}
ENDPOINTS = ["/tickets", "/tickets/stream"]
TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

# The example's own command. It also tells which tasks it has: when asked, and as its lifespan ends.
WATCHED = """
import asyncio
from contextlib import asynccontextmanager

import fanin.examples.service.__main__ as service
from fanin.examples.service import create_api, routes


def other_tasks():
    return sorted(task.get_coro().__qualname__ for task in asyncio.all_tasks() - {asyncio.current_task()})


@routes.router.get("/tasks")
async def tasks():
    return other_tasks()


def watched(lifespan):
    @asynccontextmanager
    async def counting(api):
        before = other_tasks()
        async with lifespan(api) as shared:
            yield shared
        print("Tasks left:", [name for name in other_tasks() if name not in before])

    return create_api(counting)


service.create_api = watched
service.command()
"""


class GatedDesk(LocalDesk):
    """`find_device` waits while `gate` is shut, and fails with a 500 or gives nonsense as `mishaps` say."""

    def __init__(self):
        super().__init__()
        self.gate, self.reached = threading.Event(), threading.Event()
        self.gate.set()
        self.mishaps = []
        self.submitted = []

    async def find_device(self, customer_id, text):
        self.reached.set()
        await asyncio.to_thread(self.gate.wait)
        match self.mishaps.pop() if self.mishaps else None:
            case "error":
                raise RuntimeError("down")
            case "nonsense":
                return "not a device"
        return await super().find_device(customer_id, text)

    async def submit(self, key, customer_id, reply, refund_order_id):
        self.submitted.append(reply)
        return await super().submit(key, customer_id, reply, refund_order_id)


@dataclass
class Service:
    process: subprocess.Popen
    port: int
    http: httpx.Client
    log: Path

    def listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stored(self):
        """The stored run's status, and the nodes of its committed steps."""
        run = self.http.get("/tickets/T-1").json()
        return run.get("status"), {step["node"] for step in run.get("steps", []) if step["status"] == "done"}

    def tasks(self):
        return Counter(self.http.get("/tasks").json())

    def wait_at_the_gate(self, desk):
        assert desk.reached.wait(30)
        eventually(lambda: self.stored()[1] >= {"classify", "faq"}, "the other steps to be committed")

    def ended(self):
        """Wait for a clean exit, and return the log."""
        status = self.process.wait(60)
        log = self.log.read_text()
        assert status == 0, log
        assert "Tasks left: []" in log
        assert "Traceback" not in log
        return log


@pytest.fixture
def desk(monkeypatch):
    """The lookups, at `desk.url`. `desk.requests` has each request's path, port and `traceparent`."""
    desk, create = GatedDesk(), lookups.create_lookups
    desk.requests = []

    def observed(desk):
        api = create(desk)

        async def observe(scope, receive, send):
            if scope["type"] == "http":
                request = Request(scope)
                desk.requests.append((scope["path"], request.client.port, request.headers.get("traceparent")))
            await api(scope, receive, send)

        return observe

    monkeypatch.setattr(lookups, "create_lookups", observed)
    with lookups.serving_lookups(desk) as desk.url:
        yield desk
        desk.gate.set()


@pytest.fixture
def start(tmp_path):
    """Starts the service. A second one has the store of the first."""
    with ExitStack() as stack:

        def start(*options, program=("-c", WATCHED), env=None):
            [port] = free_ports(1)
            log = tmp_path / f"{port}.log"
            output = stack.enter_context(log.open("wb"))
            command = [sys.executable, "-u", *program, "--port", str(port), *options]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output, env=env)
            )
            stack.callback(process.kill)
            http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False))
            service = Service(process, port, http, log)
            eventually(lambda: process.poll() is not None or service.listening(), "the service")
            assert process.poll() is None, log.read_text()
            return service

        yield start


@pytest.fixture
def service(start, desk):
    return start("--lookups", desk.url)


@contextmanager
def posting(service, endpoint):
    """Post the ticket on a bare connection, which is dropped when the block ends."""
    body = json.dumps(TICKET)
    head = (
        f"POST {endpoint} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    )
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        yield


def events_of(lines):
    """Read server-sent events from lines, which are cut at every kind of line break."""
    for name in (lines := iter(lines)):
        data, blank = next(lines), next(lines)
        event = json.loads(data.removeprefix("data: "))
        assert (name, blank) == (f"event: {event['type']}", "")
        yield event


def result_of(response):
    if not response.headers["content-type"].startswith("text/event-stream"):
        return response.json()
    *_, ended, result = events_of(response.text.splitlines())
    assert (ended["type"], result.pop("type")) == ("RunEnded", "result")
    return result


def test_the_documented_command_answers_a_ticket_on_loopback(start):
    service = start(program=("-m", "fanin.examples.service"))

    answer = service.http.post("/tickets", json={"text": "Please refund order O-2001", "customer_id": "C-1001"})

    assert (answer.status_code, answer.json()["outcome"]) == (200, "refunded")
    stored = service.http.get(answer.headers["location"]).json()
    assert stored["path"] == ["classify", "order", "verify", "reply", "submit"]
    assert stored["final_state"]["reply"] == answer.json()["reply"]
    if sys.platform == "linux":
        assert {str(address) for address in bound_addresses(service.process)} == {"127.0.0.1"}


def test_runs_share_their_connections_to_the_lookups(service, desk):
    for number in range(5):
        assert service.http.post("/tickets", json=TICKET | {"id": f"T-{number}"}).json()["outcome"] == "replied"

    assert len(desk.requests) == 20
    assert len({port for _, port, _ in desk.requests}) < 5


def test_events_arrive_while_the_run_is_going(service, desk):
    desk.gate.clear()
    desk.mishaps.append("error")
    heard = []
    with service.http.stream("POST", "/tickets/stream", json=TICKET) as response:
        for event in events_of(response.iter_lines()):
            heard.append((event["type"], event.get("node")))
            if heard[-1] == ("StepEnded", "faq"):
                assert service.stored()[0] == "running"
                desk.gate.set()

    assert [kind for kind, node in heard if node == "device"] == ["StepStarted", "StepRetrying", "StepEnded"]
    assert (event["type"], event["outcome"], [event["reply"]]) == ("result", "replied", desk.submitted)


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_disconnect_stops_the_run_keeps_its_steps_and_leaves_no_task(start, desk, endpoint):
    service = start("--lookups", desk.url, "--max-runs", "1")
    idle = service.tasks()
    desk.gate.clear()
    with posting(service, endpoint):
        service.wait_at_the_gate(desk)
        assert service.tasks() > idle

    eventually(lambda: service.stored()[0] != "running", "the run to end")
    eventually(lambda: service.tasks() == idle, "its tasks to end")
    status, committed = service.stored()
    assert (status, committed - {"outages"}) == ("stopped", {"classify", "faq"})

    desk.gate.set()
    assert service.http.post("/tickets", json=TICKET | {"id": "T-2"}).status_code == 200, "its place is free again"
    assert len(desk.submitted) == 1
    service.process.terminate()
    service.ended()


@pytest.mark.parametrize(
    ("endpoint", "number", "status"),
    [("/tickets", signal.SIGTERM, 503), ("/tickets/stream", signal.SIGTERM, 200), ("/tickets", signal.SIGINT, 503)],
)
def test_a_signal_lets_the_step_in_flight_finish_and_starts_no_other(start, service, desk, endpoint, number, status):
    desk.gate.clear()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(service.http.post, endpoint, json=TICKET)
        service.wait_at_the_gate(desk)
        service.process.send_signal(number)
        eventually(lambda: not service.listening(), "the shutdown to begin")
        desk.gate.set()

    assert (answer.result().status_code, result_of(answer.result())["status"]) == (status, "stopped")
    service.ended()
    status, committed = start("--lookups", desk.url).stored()
    assert (status, committed - {"outages"}) == ("stopped", {"classify", "faq", "device"})
    assert not desk.submitted


def test_a_step_that_outlasts_the_drain_is_cancelled_and_the_others_are_kept(start, desk):
    service = start("--lookups", desk.url, "--drain", "0")
    desk.gate.clear()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(service.http.post, "/tickets", json=TICKET)
        service.wait_at_the_gate(desk)
        service.process.terminate()

    assert answer.result().status_code == 503
    service.ended()
    status, committed = start("--lookups", desk.url).stored()
    assert (status, committed - {"outages"}) == ("stopped", {"classify", "faq"})


def test_one_run_too_many_is_refused_with_the_time_to_retry(start, desk):
    service = start("--lookups", desk.url, "--max-runs", "1")
    desk.gate.clear()
    with posting(service, "/tickets"):
        service.wait_at_the_gate(desk)
        for endpoint in ENDPOINTS:
            refusal = service.http.post(endpoint, json=TICKET | {"id": "T-2"})
            assert refusal.status_code == 429
            assert int(refusal.headers["retry-after"]) >= 1

    assert service.http.get("/tickets/T-2").status_code == 404


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_the_callers_trace_goes_through_the_run_to_the_lookups(start, desk, endpoint):
    with collecting() as collector:
        service = start("--lookups", desk.url, "--otlp", env=environment(collector.endpoint))
        service.http.post(endpoint, json=TICKET, headers={"traceparent": f"00-{TRACE}-{CALLER}-01"})
        service.process.terminate()
        service.ended()

    spans = {span.span_id.hex(): span for span in collector.spans if span.trace_id.hex() == TRACE}
    [traceparent] = [traceparent for path, _, traceparent in desk.requests if path == "/device"]
    _, trace, parent, _ = traceparent.split("-")
    ancestors = []
    while parent in spans:
        ancestors.append(spans[parent].name)
        parent = spans[parent].parent_span_id.hex()
    assert (trace, parent) == (TRACE, CALLER)
    assert ancestors[:2] == ["device", "invoke_workflow support_ticket"]
    assert ancestors[-1] == f"POST {endpoint}"


def test_a_failed_run_is_an_answer_and_is_logged(service, desk):
    desk.mishaps += ["nonsense"] * 2

    plain, streamed = (service.http.post(ENDPOINTS[n], json=TICKET | {"id": f"T-{n}"}) for n in (0, 1))

    assert (plain.status_code, result_of(plain)["status"], result_of(streamed)["status"]) == (500, "failed", "failed")
    assert all(f"Ticket T-{n} failed" in service.log.read_text() for n in (0, 1))


def test_a_bad_request_is_refused_before_anything_runs(service, desk):
    assert service.http.post("/tickets", json=TICKET).status_code == 200
    desk.requests.clear()
    fresh = TICKET | {"id": "T-2"}
    bad = [
        TICKET,
        fresh | {"verified": True},
        fresh | {"text": "\ud800"},
        fresh | {"text": ""},
        {"text": "no customer"},
    ]
    bad += [TICKET | {"id": id} for id in ("a\r\nSet-Cookie: b", "a\n", "../a", "票")]

    for endpoint in ENDPOINTS:
        for body in bad:
            answer = service.http.post(endpoint, content=json.dumps(body), headers={"content-type": "application/json"})
            assert (answer.status_code, answer.headers.get("location")) == (422, None), (endpoint, body)
        assert service.http.post(endpoint, json=fresh | {"text": "a" * 100_000}).status_code == 413

    assert not desk.requests
    assert service.stored()[0] == "done"


def test_no_text_can_break_out_of_its_event():
    event = {"type": "Emitted", "data": 'a\n\nevent: result\r\ndata: {"status": "done"}\r\x85\u2028\ud800 票'}
    assert list(events_of(frame(event).decode().splitlines())) == [event]
