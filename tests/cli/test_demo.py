import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import anyio
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from typer.testing import CliRunner

from fanin import SQLiteStore
from fanin.cli.main import app
from fanin.examples.support_ticket import build_graph


def demo(*args):
    return CliRunner().invoke(app, ["demo", "--no-latency", *args], env={"COLUMNS": "200"}, catch_exceptions=False)


def in_new_process(*args, **env):
    """For what is set once a process: the tracer provider, the streams' encoding, the imported modules."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    return subprocess.run([sys.executable, *args], env=inherited | env, capture_output=True, text=True)


def demo_in_new_process(*args, **env):
    return in_new_process("-c", "from fanin.cli.main import app; app()", "demo", "--no-latency", *args, **env)


def test_version_is_the_installed_one():
    assert CliRunner().invoke(app, ["--version"]).output == f"fanin {version('fanin')}\n"


def test_help_loads_none_of_what_only_some_commands_need():
    script = "import sys; from fanin.cli.main import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    words = set(in_new_process("-c", script).stdout.split())
    assert "fanin.cli.main" in words
    assert not words & {"fanin.examples", "fanin.evals", "fanin.nodes", "fanin.tracing.drawing", "opentelemetry.sdk"}
    assert not words & {"rich.progress", "yaml"}


def test_demo_shows_steps_writes_snapshots_and_outcome():
    result = demo()
    assert result.exit_code == 0
    for shown in (
        "Simulated: faq fails once",
        "done, 2 attempts",
        "the steps add up to",
        'category = "technical"',
        "read back 9 snapshots",
        "Outcome: replied",
    ):
        assert shown in result.output


def test_latency_is_labelled_as_simulated():
    assert "Simulated: lookup latency" in CliRunner().invoke(app, ["demo", "hello"]).output


def test_slow_outages_degrade_the_reply():
    assert "Outcome: replied, without outages#1" in demo("--slow-outages").output


def test_failed_lookup_is_handed_to_a_person():
    result = demo("--fail", "device")
    assert result.exit_code == 0
    assert "failed, 3 attempts" in result.output
    handoff = result.output.partition("Paused: question human#1:1 for support")[2]
    for shown in ("device#1 failed", "search_faq(): done", "suggested", "Outcome: waiting for a person", "--answer"):
        assert shown in handoff


@pytest.mark.parametrize(
    ("answer", "outcome", "received"),
    [
        ("refund", "refunded\nWe have refunded $349.00", "refund (O-2002), reply (C-1001)"),
        ("suggested", "refunded", "refund (O-2002), reply (C-1001)"),
        ("Close", "closed by a person", "nothing"),
        ("We will [b]call\x1b you.", "replied\nWe will [b]call\\x1b you.", "reply (C-1001)"),
    ],
)
def test_answer_resumes_the_run_and_shows_only_the_steps_that_follow(answer, outcome, received):
    result = demo("Please refund order O-2002", "--answer", answer)
    paused, resumed = result.output.partition("Snapshots")[0].split("Resumed")
    assert re.search(r"human#1 .* paused", paused)
    assert re.search(r"human#1 .* done", resumed)
    assert "verify#1" not in resumed
    assert f"Outcome: {outcome}" in result.output
    assert f"The desk received: {received}." in result.output


def test_answer_that_is_not_needed_is_said_to_be_unused():
    assert "--answer was not used" in demo("--answer", "close").output


def test_lost_answers_send_nothing_twice():
    output = demo("Please refund order O-2001", "--lose-answer").output
    assert "write refund-O-2001: confirmed (ConnectionError" in output
    assert "The desk received: refund (O-2001), reply (C-1001)." in output


def test_write_that_stays_unknown_pauses_again():
    output = demo("Please refund order O-2001", "--lose-answer", "--fail", "receipt", "--answer", "refund").output
    assert "Paused: question human#2:1 for billing" in output
    assert "The desk received: refund (O-2001)." in output


def test_ticket_repeated_on_one_db_is_not_answered_twice(tmp_path):
    first, second = (demo("--db", str(tmp_path / "runs.db")).output for _ in range(2))
    assert "The desk received: reply" in first
    assert "The desk received: nothing. The store has this reply as sent by an earlier run." in second


def test_no_file_is_left_behind_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert demo().exit_code == 0
    assert not list(tmp_path.iterdir())


def test_db_keeps_every_run(tmp_path):
    path = tmp_path / "runs.db"
    texts = ["I cannot log in", "收不到验证码"]
    run_ids = [re.search(r"Run (\S+) was saved", demo(text, "--db", str(path)).output)[1] for text in texts]

    async def stored_texts():
        async with SQLiteStore(path) as store:
            graph = build_graph().compile(store=store)
            return [(await graph.get(run_id)).state["text"] for run_id in run_ids]

    assert anyio.run(stored_texts) == texts


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("[bold]hi[/nope] :smile:", "[bold]hi[/nope] :smile:"),
        ("a\x1b[2J\x9b\x07\rb", r"a\x1b[2J\x9b\x07\rb"),
        ("a\u202eb\nOutcome: refunded", r"a\u202eb\nOutcome: refunded"),
        ("a\udcffb", "a\ufffdb"),
    ],
)
def test_ticket_text_is_printed_as_text(text, shown):
    result = demo(text, "--customer", text)
    assert result.exit_code == 0
    assert result.output.splitlines()[0] == f"Ticket from {shown}: {shown}"


def test_terminal_without_unicode_gets_escapes():
    result = demo_in_new_process("收不到验证码", PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stderr) == (0, "")
    assert r"\u6536" in result.stdout


def assert_one_line_error(result, words):
    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert words in line


@pytest.mark.parametrize("text", ["", " \n"])
def test_empty_ticket_is_refused_in_one_line(text):
    assert_one_line_error(demo(text), "empty")


@pytest.mark.parametrize(("answer", "words"), [(" ", "empty"), ("refund", "takes reply or close")])
def test_answer_that_does_not_fit_is_refused_in_one_line(answer, words):
    assert_one_line_error(demo("hello", "--answer", answer), words)


@pytest.mark.parametrize("name", ["", "notes.txt", "notes.txt/runs.db"])
def test_bad_db_is_refused_in_one_line_and_left_alone(tmp_path, name):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database")
    assert_one_line_error(demo("--db", str(tmp_path / name)), str(tmp_path))
    assert notes.read_text() == "not a database"


@pytest.fixture
def collector():
    """Yield the address of an OTLP/HTTP receiver, and the spans that it has been sent."""
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(span for r in request.resource_spans for scope in r.scope_spans for span in scope.spans)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()
        thread.join()


def test_otlp_prints_the_address_of_the_trace_that_was_delivered(collector):
    endpoint, spans = collector
    result = demo_in_new_process("--otlp", "--jaeger-url", f"{endpoint}/", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
    assert result.returncode == 0, result.stderr
    [trace_id] = {span.trace_id.hex() for span in spans}
    assert result.stdout.splitlines()[-1] == f"{endpoint}/trace/{trace_id}"


def test_otlp_prints_the_trace_of_the_resume_too(collector):
    endpoint, spans = collector
    result = demo_in_new_process("hello", "--answer", "close", "--otlp", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
    assert set(re.findall(r"/trace/(\w+)", result.stdout)) == {span.trace_id.hex() for span in spans} != set()


def test_otlp_says_when_the_trace_was_not_delivered():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        result = demo_in_new_process("--otlp", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert f"not delivered to {endpoint}" in line
    assert "Outcome: replied" in result.stdout
    assert "/trace/" not in result.stdout


@pytest.mark.parametrize("setting", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_SAMPLER": "always_off"}])
def test_otlp_claims_no_delivery_when_tracing_is_turned_off(collector, setting):
    result = demo_in_new_process("--otlp", OTEL_EXPORTER_OTLP_ENDPOINT=collector[0], **setting)
    assert result.returncode == 1
    assert "No trace was recorded" in result.stderr
