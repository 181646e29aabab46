"""`configure()` changes the whole process and acts at exit, so each test runs a program against a real receiver."""

import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from textwrap import dedent

import pytest

from kit.collector import GRPC, HTTP, Rejected, collecting, environment, hanging, refusing, silent
from kit.manual import blocks

both_protocols = pytest.mark.parametrize("protocol", [HTTP, GRPC])

PRELUDE = """
import os, sys, time
from opentelemetry import trace
from fanin import END, START, FaninError, StateGraph
from fanin.tracing import configure

def span(name):
    trace.get_tracer("test").start_span(name).end()

def fan_out(width):
    async def work(state, item):
        return None

    graph = StateGraph(dict, name="wide").add_node("work", work, each=lambda state: list(range(width)))
    graph.add_edge(START, "work").add_edge("work", END).compile().run_sync({})
"""

HOST_PROVIDER = """
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

memory = InMemorySpanExporter()
provider = TracerProvider(resource=Resource({"service.name": "host"}), shutdown_on_exit=False)
provider.add_span_processor(SimpleSpanProcessor(memory))
trace.set_tracer_provider(provider)
"""

REPORT_REFUSAL = """
try:
    configure()
except FaninError as error:
    print(error)
"""


@dataclass
class Outcome:
    lines: list[str]
    log: str
    exited_at: float


def run(endpoint, *parts, protocol=HTTP, **variables):
    command = [sys.executable, "-c", PRELUDE + "\n".join(map(dedent, parts))]
    env = environment(endpoint, protocol, **variables)
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    exited_at = time.time()
    assert result.returncode == 0, result.stderr
    return Outcome(result.stdout.splitlines(), result.stderr, exited_at)


@pytest.fixture
def collector():
    with collecting() as collector:
        yield collector


@both_protocols
def test_spans_arrive_with_the_headers_and_the_service_name(protocol):
    program = """
        export = configure(service_name="shop")
        span("one")
        print(export.endpoint, export.flush(), sep="\\n", flush=True)
        os._exit(0)
    """
    with collecting(protocol) as collector:
        outcome = run(collector.endpoint, program, protocol=protocol, OTEL_EXPORTER_OTLP_HEADERS="team=a%20b")
    path = "/v1/traces" if protocol == HTTP else None
    assert outcome.lines == [collector.endpoint + (path or ""), "True"]
    assert outcome.log == ""
    assert (collector.names, collector.services) == (["one"], {"shop"})
    assert (collector.batches[0].path, collector.batches[0].headers["team"]) == (path, "a b")


def test_the_protocol_is_http_unless_set(collector):
    run(collector.endpoint + "/", "configure(); span('one')", protocol="")
    assert [batch.path for batch in collector.batches] == ["/v1/traces"]


def test_the_variables_for_traces_win_over_the_general_ones(collector):
    with refusing() as elsewhere:
        run(
            elsewhere,
            "configure(); span('one')",
            protocol=GRPC,
            OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=HTTP,
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=collector.endpoint + "/exactly/here",
        )
    assert [batch.path for batch in collector.batches] == ["/exactly/here"]


@pytest.mark.parametrize("variable", [{"OTEL_SERVICE_NAME": "ops"}, {"OTEL_RESOURCE_ATTRIBUTES": "service.name=ops"}])
def test_a_service_name_in_the_environment_wins_over_the_argument(collector, variable):
    run(collector.endpoint, "configure(service_name='shop'); span('one')", **variable)
    assert collector.services == {"ops"}


def test_the_sampler_comes_from_the_environment(collector):
    program = """
        configure()
        span("root")
        parent = trace.SpanContext(1, 1, is_remote=True, trace_flags=trace.TraceFlags(trace.TraceFlags.SAMPLED))
        with trace.use_span(trace.NonRecordingSpan(parent)):
            span("under a sampled parent")
    """
    run(collector.endpoint, program, OTEL_TRACES_SAMPLER="parentbased_always_off")
    assert collector.names == ["under a sampled parent"]


@pytest.mark.parametrize("variable", [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_the_environment_can_turn_export_off(collector, variable):
    outcome = run(collector.endpoint, "e = configure(); span('one'); print(e.endpoint, e.flush())", **variable)
    assert outcome.lines == ["None True"]
    assert collector.batches == []


def test_batch_size_and_delay_come_from_the_environment(tmp_path):
    # With the default delay, the last span would wait for 5 s.
    program = f"""
        configure()
        for name in "abcde":
            span(name)
        deadline = time.monotonic() + 4
        while not os.path.exists({str(tmp_path / "e")!r}) and time.monotonic() < deadline:
            time.sleep(0.01)
        print(time.monotonic() < deadline)
    """
    with collecting(on_export=lambda batch: (tmp_path / batch.spans[-1].name).touch()) as collector:
        outcome = run(collector.endpoint, program, OTEL_BSP_MAX_EXPORT_BATCH_SIZE="2", OTEL_BSP_SCHEDULE_DELAY="20")
    assert outcome.lines == ["True"]
    assert collector.names == list("abcde")
    assert max(len(batch.spans) for batch in collector.batches) == 2


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json", "Use 'http/protobuf' or 'grpc'"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "{address}", "Start it with http://"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0", "whole number, 1 or more"),
        ("OTEL_BSP_SCHEDULE_DELAY", "5s", "whole number"),
    ],
)
def test_a_bad_setting_is_named_and_leaves_nothing_behind(collector, name, value, fix):
    value = value.format(address=collector.endpoint.removeprefix("http://"))
    again = f"del os.environ[{name!r}]; configure(service_name='mended'); span('one')"
    [message] = run(collector.endpoint, REPORT_REFUSAL, again, **{name: value}).lines
    assert f"{name} is {value!r}" in message
    assert fix in message
    assert (collector.names, collector.services) == (["one"], {"mended"})


@pytest.mark.parametrize("package", ["opentelemetry.sdk", "opentelemetry.exporter"])
def test_a_missing_extra_says_how_to_install_it(collector, package):
    [message] = run(collector.endpoint, f"sys.modules[{package!r}] = None", REPORT_REFUSAL).lines
    assert "pip install 'fanin[otlp]'" in message


def test_importing_loads_no_part_of_the_extra(collector):
    program = "print([name for name in sys.modules if name.startswith(('opentelemetry.sdk', 'grpc', 'requests'))])"
    assert run(collector.endpoint, program).lines == ["[]"]


def test_a_second_call_changes_nothing(collector):
    outcome = run(collector.endpoint, "print(configure(service_name='a') is configure(service_name='b')); span('one')")
    assert (outcome.lines, outcome.log) == (["True"], "")
    assert (collector.names, collector.services) == (["one"], {"a"})


def test_export_is_added_to_the_hosts_provider(collector):
    program = """
        configure(service_name="shop")
        span("one")
        print(trace.get_tracer_provider() is provider, len(memory.get_finished_spans()))
    """
    outcome = run(collector.endpoint, HOST_PROVIDER, program)
    assert outcome.lines == ["True 1"]
    assert (collector.names, collector.services) == (["one"], {"host"})
    assert "the service stays 'host' rather than 'shop'" in outcome.log


@pytest.mark.parametrize("call", ["assert provider.force_flush()", "provider.shutdown()"])
def test_the_hosts_own_flush_and_shutdown_send_what_is_queued(collector, call):
    run(collector.endpoint, HOST_PROVIDER, f"configure(); span('one'); {call}; os._exit(0)")
    assert collector.names == ["one"]


def test_a_provider_that_takes_no_exporter_is_an_error(collector):
    [message] = run(collector.endpoint, "trace.set_tracer_provider(trace.NoOpTracerProvider())", REPORT_REFUSAL).lines
    assert "already a NoOpTracerProvider" in message


@both_protocols
def test_a_wide_fan_out_loses_no_span_though_the_program_exits_at_once(protocol):
    with collecting(protocol) as collector:
        outcome = run(collector.endpoint, "configure(); fan_out(10_000)", protocol=protocol)
    assert Counter(collector.names) == {"invoke_workflow wide": 1, "work": 1 + 10_000}  # The node, and its items.
    assert len({span.span_id for span in collector.spans}) == 10_002
    assert outcome.log == ""


def test_exit_outwaits_a_slow_collector_that_makes_progress():
    with collecting(on_export=lambda batch: time.sleep(0.3)) as collector:
        program = "configure(); [span(str(n)) for n in range(9)]"
        run(collector.endpoint, program, OTEL_BSP_MAX_EXPORT_BATCH_SIZE="1")
    assert collector.names == [str(n) for n in range(9)]


def test_the_export_timeout_bounds_the_wait_for_a_slow_collector():
    with collecting(on_export=lambda batch: time.sleep(0.1)) as collector:
        program = "export = configure(); [span('one') for _ in range(300)]; print(export.flush())"
        outcome = run(collector.endpoint, program, OTEL_BSP_MAX_EXPORT_BATCH_SIZE="1", OTEL_BSP_EXPORT_TIMEOUT="300")
    assert outcome.lines == ["False"]
    assert 0 < len(collector.spans) < 100


@pytest.mark.parametrize(
    ("protocol", "dead"),
    [
        pytest.param(HTTP, refusing, id="http-refusing"),
        pytest.param(HTTP, partial(hanging, HTTP), id="http-hanging"),
        pytest.param(GRPC, refusing, id="grpc-refusing"),
        pytest.param(GRPC, silent, id="grpc-silent"),
        pytest.param(GRPC, partial(hanging, GRPC), id="grpc-hanging"),
    ],
)
def test_a_dead_collector_holds_neither_the_run_nor_exit(protocol, dead):
    program = "configure(); print(time.time()); fan_out(100); print(time.time())"
    with dead() as endpoint:
        outcome = run(endpoint, program, protocol=protocol, OTEL_BSP_MAX_EXPORT_BATCH_SIZE="10")
    started, ended = map(float, outcome.lines)
    # A run that waited even once would take 1.5 s. The SDK's own processor holds exit for 7 s or more; ours for about
    # 1.6 s, and the rest is room for a busy machine.
    assert ended - started < 1.4
    assert outcome.exited_at - ended < 3
    assert f"Spans not delivered to {endpoint}" in outcome.log


def test_exit_does_not_wait_again_after_a_flush_gave_up():
    with silent() as endpoint:
        outcome = run(endpoint, "export = configure(); span('one'); print(export.flush()); print(time.time())")
    assert outcome.lines[0] == "False"
    assert outcome.exited_at - float(outcome.lines[1]) < 1.4


def test_export_goes_on_after_a_rejected_batch_and_flush_reports_the_loss():
    def reject_the_first(batch):
        if batch.spans[0].name == "first":
            raise Rejected

    program = "export = configure(); span('first'); print(export.flush()); span('second')"
    with collecting(on_export=reject_the_first) as collector:
        outcome = run(collector.endpoint.replace("//", "//user:hunter2@"), program)
    assert outcome.lines == ["False"]
    assert collector.names == ["second"]
    assert f"Spans not delivered to {collector.endpoint}/v1/traces: 1." in outcome.log
    assert "hunter2" not in outcome.log


def test_a_dead_collector_costs_bounded_memory_and_one_warning():
    program = """
        import gc
        from opentelemetry.sdk.trace import ReadableSpan

        configure()
        for _ in range(3000):
            span("one")
        gc.collect()
        print(sum(type(thing) is ReadableSpan for thing in gc.get_objects()), flush=True)
        os._exit(0)
    """
    with silent() as endpoint:
        outcome = run(endpoint, program, OTEL_BSP_MAX_QUEUE_SIZE="100")
    assert 100 <= int(outcome.lines[0]) <= 200  # The queue, and the batch that is being sent.
    assert outcome.log.count("raise OTEL_BSP_MAX_QUEUE_SIZE") == 1


@both_protocols
def test_a_lone_surrogate_does_not_lose_its_batch(protocol):
    program = r"""
        configure()
        span("before")
        odd = trace.get_tracer("test").start_span("name \ud800", attributes={"kept": 1})
        odd.add_event("event \ud800")
        odd.record_exception(ValueError("message \ud800"))
        odd.set_status(trace.StatusCode.ERROR, "status \ud800")
        odd.end()
        span("after")
    """
    with collecting(protocol) as collector:
        run(collector.endpoint, program, protocol=protocol)
    assert collector.names == ["before", "name \ufffd", "after"]
    odd = collector.spans[1]
    assert (odd.status.message, odd.events[0].name, odd.attributes[0].key) == ("status \ufffd", "event \ufffd", "kept")


def test_a_host_that_traces_its_http_calls_is_told_to_leave_out_the_export(collector):
    program = """
        import requests
        from opentelemetry import context

        def traced_send(*args, send=requests.Session.send, **kwargs):
            print("left out" if context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY) else "traced")
            return send(*args, **kwargs)

        requests.Session.send = traced_send
        configure()
        span("one")
    """
    assert run(collector.endpoint, program).lines == ["left out"]


@both_protocols
def test_a_forked_worker_sends_its_own_spans_and_not_its_parents(protocol):
    program = """
        export = configure()
        span("connected")
        export.flush()
        span("parent")
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            span("child")
    """
    with collecting(protocol) as collector:
        run(collector.endpoint, program, protocol=protocol)
    assert collector.names == ["connected", "child", "parent"]


def test_each_set_up_in_the_manual_delivers_a_wide_fan_out():
    with_a_host_provider, with_configure = blocks("tracing.md", "python")
    for snippet in (with_a_host_provider, with_configure):
        with collecting() as collector:
            run(collector.endpoint, snippet, "fan_out(10_000)")
        assert len(collector.spans) == 10_002
