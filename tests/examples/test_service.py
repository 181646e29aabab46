"""The service example under real uvicorn, in a process of its own.

Its lookups are served from here, where a test can hold one at a gate for as long as it likes.
"""

import asyncio
import json
import shutil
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

from fanin import SQLiteStore
from fanin.examples.service import lookups
from fanin.examples.service.connection import frame
from fanin.examples.support_ticket import LocalDesk
from fanin.nodes import Rejected
from kit.collector import collecting, environment
from kit.manual import blocks, shell
from kit.services import bound_addresses, eventually, free_ports

TICKET = {"id": "T-1", "text": "I cannot log in", "customer_id": "C-1001"}
LARGE_REFUND = TICKET | {"text": "Please refund order O-2002"}
ENDPOINTS = ["/tickets", "/tickets/stream"]
TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
WATCHED = Path(__file__).parents[1] / "kit" / "watched.py"


class GatedDesk(LocalDesk):
    """`find_device` waits while `gate` is shut, and fails with a 500 or gives nonsense as `mishaps` say.

    `pay_refund` pays, and then keeps its answer while the gate is shut.
    """

    def __init__(self):
        super().__init__()
        self.gate, self.reached = threading.Event(), threading.Event()
        self.gate.set()
        self.mishaps = []

    async def find_device(self, customer_id, text):
        self.reached.set()
        await asyncio.to_thread(self.gate.wait)
        match self.mishaps.pop() if self.mishaps else None:
            case "error":
                raise RuntimeError("down")
            case "nonsense":
                return "not a device"
        return await super().find_device(customer_id, text)

    async def pay_refund(self, key, order_id, cents):
        if self.mishaps and self.mishaps.pop() == "refusal":
            raise Rejected("no funds")
        receipt = await super().pay_refund(key, order_id, cents)
        self.reached.set()
        await asyncio.to_thread(self.gate.wait)
        return receipt

    @property
    def submitted(self):
        return [sent.content for sent in self.sent if sent.operation == "reply"]

    @property
    def operations(self):
        return [sent.operation for sent in self.sent]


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

    def left_behind(self):
        """The same, from the file of a service that has ended."""
        with SQLiteStore(self.log.with_name("runs.db")) as store:
            run = asyncio.run(store.get("T-1"))
        return run.status, {step.node for step in run.steps if step.status == "done"}

    def recovered(self):
        """Wait, without asking for it, until the run is done, and return its outcome."""
        eventually(lambda: self.stored()[0] == "done", "the run to be recovered")
        return self.http.get("/tickets/T-1").json()["final_state"]["outcome"]

    def answer(self, question_id="human#1:1", ticket="T-1", **answer):
        body = json.dumps({"question_id": question_id, "answer": answer})
        return self.http.post(f"/tickets/{ticket}/answer", content=body, headers={"content-type": "application/json"})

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

        def start(*options, program=("-P", WATCHED), env=None):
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
def posting(service, endpoint, body=TICKET):
    """Post on a bare connection, which is dropped when the block ends."""
    body = json.dumps(body)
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
    assert stored["path"] == ["classify", "order", "verify", "refund", "reply", "submit", "finish"]
    assert stored["final_state"]["reply"] == answer.json()["reply"]
    if sys.platform == "linux":
        assert {str(address) for address in bound_addresses(service.process)} == {"127.0.0.1"}


@pytest.mark.skipif(not shutil.which("curl"), reason="The manual's commands use curl.")
def test_the_manuals_requests_stream_one_ticket_and_approve_another(start, tmp_path):
    service = start(program=("-m", "fanin.examples.service"))
    requests = blocks("services.md", "sh")[0].partition("\n")[2].replace(":8000/", f":{service.port}/")

    assert "event: RunEnded" in shell(requests, tmp_path)
    assert service.http.get("/tickets/T-2").json()["final_state"]["outcome"] == "refunded"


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
    assert service.http.post("/tickets", json=TICKET).json()["outcome"] == "replied", "its client can continue it"
    service.process.terminate()
    service.ended()


@pytest.mark.parametrize(
    ("endpoint", "number", "status"),
    [("/tickets", signal.SIGTERM, 503), ("/tickets/stream", signal.SIGTERM, 200), ("/tickets", signal.SIGINT, 503)],
)
def test_a_signal_lets_the_step_in_flight_finish_and_the_next_process_does_the_rest(
    start, service, desk, endpoint, number, status
):
    desk.gate.clear()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(service.http.post, endpoint, json=TICKET)
        service.wait_at_the_gate(desk)
        service.process.send_signal(number)
        eventually(lambda: not service.listening(), "the shutdown to begin")
        desk.gate.set()

    assert (answer.result().status_code, result_of(answer.result())["status"]) == (status, "stopped")
    service.ended()
    status, committed = service.left_behind()
    assert (status, committed - {"outages"}) == ("stopped", {"classify", "faq", "device"})
    assert not desk.submitted

    assert start("--lookups", desk.url).recovered() == "replied"
    assert Counter(path for path, _, _ in desk.requests) == {"/faq": 1, "/outages": 1, "/device": 1, "/submit": 1}


def test_a_step_that_outlasts_the_drain_is_cancelled_and_the_others_are_kept(start, desk):
    service = start("--lookups", desk.url, "--drain", "0")
    desk.gate.clear()
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(service.http.post, "/tickets", json=TICKET)
        service.wait_at_the_gate(desk)
        service.process.terminate()

    assert answer.result().status_code == 503
    service.ended()
    status, committed = service.left_behind()
    assert (status, committed - {"outages"}) == ("stopped", {"classify", "faq"})


def test_a_run_killed_in_a_lookup_is_finished_by_a_service_that_is_already_up(start, service, desk):
    desk.gate.clear()
    other = start("--lookups", desk.url, "--recover", "1")
    with posting(service, "/tickets"):
        service.wait_at_the_gate(desk)
        assert other.http.post("/tickets", json=TICKET).status_code == 409
        service.process.kill()
        service.process.wait(60)
    desk.gate.set()

    assert other.recovered() == "replied"
    paths = [path for path, _, _ in desk.requests]
    assert [paths.count(path) for path in ("/faq", "/device", "/submit")] == [1, 2, 1]
    other.process.terminate()
    other.ended()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, "running"), (signal.SIGTERM, "stopped")])
def test_a_refund_cut_off_before_its_answer_is_not_paid_again_after_a_restart(start, desk, number, status):
    service = start("--lookups", desk.url, "--drain", "0")
    desk.gate.clear()
    with posting(service, "/tickets", TICKET | {"text": "Please refund order O-2001"}):
        assert desk.reached.wait(30)
        service.process.send_signal(number)
        service.process.wait(60)
    assert service.left_behind() == (status, {"classify", "order", "verify"})

    assert start("--lookups", desk.url).recovered() == "refunded"
    assert desk.operations == ["refund", "reply"]


def test_a_paused_ticket_is_listed_and_can_be_answered_once_after_a_restart(start, service, desk):
    paused = service.http.post("/tickets", json=LARGE_REFUND)
    assert (paused.status_code, paused.json()["status"], paused.json()["reply"]) == (202, "paused", None)
    unclear = result_of(service.http.post("/tickets/stream", json=TICKET | {"id": "T-2", "text": "hello"}))
    assert (unclear["status"], unclear["question_id"]) == ("paused", "human#1:1")
    service.process.kill()
    service = start("--lookups", desk.url)

    def listed(**query):
        return service.http.get("/questions", params=query).json()["questions"]

    assert [question["ticket_id"] for question in listed()] == ["T-2", "T-1"]
    [question] = listed(assignee="billing")
    assert question["question_id"] == paused.json()["question_id"]
    assert question["question"]["concerns"] == ["risk: a refund of more than $100"]
    assert [call["tool"] for call in question["handoff"]["tool_calls"]] == ["find_order"]

    done = service.answer(question["question_id"], **question["handoff"]["suggestion"])
    assert (done.status_code, done.json()["outcome"], [done.json()["reply"]]) == (200, "refunded", desk.submitted)
    assert service.answer(action="refund").status_code == 422
    assert (listed(assignee="billing"), desk.operations) == ([], ["refund", "reply"])


def test_a_bad_answer_is_refused_and_a_refused_refund_is_asked_about_again(service, desk):
    service.http.post("/tickets", json=LARGE_REFUND)
    assert service.answer(ticket="T-0", action="close").status_code == 404
    assert service.answer("human#2:1", action="refund").status_code == 422
    assert service.answer(action="pay").status_code == 422
    assert service.answer(action="reply", text="\ud800").status_code == 422
    assert service.http.get("/questions", params={"cursor": "x"}).status_code == 422

    desk.mishaps.append("refusal")
    again = service.answer(action="refund")
    assert (again.status_code, again.json()["concerns"][-1][:12], desk.sent) == (202, "failed write", [])
    assert service.answer(again.json()["question_id"], action="refund").json()["outcome"] == "refunded"


def test_a_decision_outlasts_its_client_and_its_ticket_is_busy_meanwhile(service, desk):
    service.http.post("/tickets", json=LARGE_REFUND)
    desk.gate.clear()
    with posting(service, "/tickets/T-1/answer", {"question_id": "human#1:1", "answer": {"action": "refund"}}):
        assert desk.reached.wait(30)
    assert service.answer(action="close").status_code == 409
    assert [service.http.post(endpoint, json=LARGE_REFUND).status_code for endpoint in ENDPOINTS] == [409, 409]
    desk.gate.set()

    assert (service.recovered(), desk.operations) == ("refunded", ["refund", "reply"])


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_repeated_ticket_gets_the_same_result_and_no_second_reply(service, desk, endpoint):
    first, second = (result_of(service.http.post(endpoint, json=TICKET)) for _ in range(2))
    assert (first, [first["reply"]]) == (second, desk.submitted)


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
    assert ancestors[:3] == ["execute_tool find_device", "device", "invoke_workflow support_ticket"]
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
        TICKET | {"text": "Another text under the same id"},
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
