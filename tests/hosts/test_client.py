"""Questions, resumes, cancels and outside writes, as a client sees them."""

import asyncio
import time
import uuid
from typing import Annotated, TypedDict

import pytest
import temporalio.client
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec, WithSerializationContext

from fanin import BadAnswer, BadInput, CannotResume, KeyReused, NotFound, QuestionExpired, RunBusy, RunFailed
from fanin.nodes import Rejected, write
from fanin.stores.rows import Intention
from fanin.temporal import Client, HostError, Worker, keys
from kit.graphs import build
from kit.temporal import forever, histories, hosting

pytestmark = pytest.mark.services


async def test_paused_run_is_read_with_no_worker_and_answered_on_another(temporal):
    def ask(state, ctx):
        found = ctx.call("search", lambda: calls.append(1) or "found")
        return {"log": [found, str(ctx.ask("go?", type=bool))]}

    calls, queue = [], uuid.uuid4().hex
    app = build("S>a,b", nodes={"a": build("S>q", nodes={"q": ask}).compile()}).compile()
    async with hosting(temporal, app, task_queue=queue, lost_after=2) as client:
        run = await client.run({})
    assert (run.status, run.path) == ("paused", ["b"])
    assert [question.id for question in (await client.get(run.id)).questions] == ["a#1/q#1:1"]
    with pytest.raises(BadAnswer, match="takes bool"):
        await client.resume(run.id, answer="yes")
    async with hosting(temporal, app, task_queue=queue):
        tries = [client.resume(run.id, answer=answer) for answer in (True, False)]
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
    [done] = [outcome for outcome in outcomes if not isinstance(outcome, RunBusy | BadAnswer)]
    assert done.state["log"] == ["found", str(done is outcomes[0]), "b"]
    assert calls == [1]


async def test_question_expires_with_nobody_looking(temporal):
    nodes = {
        "a": lambda state, ctx: {"log": [ctx.ask("?", timeout=0.3, default="default")]},
        "b": lambda state, ctx: ctx.ask("?", timeout=0.3),
        "h": None,
    }
    app = build("S>a,b", nodes=nodes, options={"b": {"on_error": {QuestionExpired: "h"}}}).compile()
    async with hosting(temporal, app) as client:
        run = await client.wait(await client.start({}), past_questions=True)
    assert (run.status, run.state["log"]) == ("done", ["default", "h"])


async def test_failed_run_resumes_at_its_failed_step_and_a_done_one_is_not_run_again(temporal):
    def node(state, ctx):
        ran.append(ctx.node)
        if ran == ["a", "b"]:
            raise ValueError("once")

    ran = []
    async with hosting(temporal, build("S>a a>b", nodes={"a": node, "b": node}).compile()) as client:
        with pytest.raises(RunFailed) as failed:
            await client.run({"title": "t"})
        run_id = failed.value.run.id
        assert "in node" in failed.value.__cause__.__notes__[0]
        assert (await client.resume(run_id)).status == "done"
        assert (await client.run({"title": "t"}, run_id=run_id)).path == ["a", "b"]
        with pytest.raises(BadInput, match="another input"):
            await client.run({"title": "other"}, run_id=run_id)
    assert ran == ["a", "b", "b"]


async def test_cancel_stops_the_running_step_before_it_returns(temporal):
    async def node(state):
        started.set()
        try:
            await forever(state)
        finally:
            stopped.set()

    started, stopped = asyncio.Event(), asyncio.Event()
    async with hosting(temporal, build("S>a a>b b>c", nodes={"b": node}).compile()) as client:
        run_id = await client.start({})
        await started.wait()
        running = await client.get(run_id)
        assert (running.status, running.path) == ("running", ["a"])
        with pytest.raises(RunBusy):
            await client.resume(run_id)
        run = await client.cancel(run_id)
        assert stopped.is_set()
        assert (run.status, [step.status for step in run.steps]) == ("cancelled", ["done", "cancelled"])
        with pytest.raises(CannotResume):
            await client.resume(run_id)


@pytest.mark.parametrize("node", [lambda state, ctx: ctx.ask("?"), lambda state: 1 / 0], ids=["paused", "failed"])
async def test_cancel_closes_a_run_that_could_be_resumed(temporal, node):
    async with hosting(temporal, build("S>a", nodes={"a": node}).compile()) as client:
        run_id = await client.start({})
        await asyncio.gather(client.wait(run_id), return_exceptions=True)
        run = await client.cancel(run_id)
    assert (run.status, run.questions) == ("cancelled", [])


async def test_run_times_out(temporal):
    async with hosting(temporal, build("S>a", nodes={"a": forever}).compile()) as client:
        with pytest.raises(RunFailed, match=r"timeout of 0\.2 s") as failed:
            await client.run({}, timeout=0.2)
    assert isinstance(failed.value.__cause__, TimeoutError)


async def test_unknown_and_terminated_runs_are_errors(temporal):
    client = Client(build("S>a").compile(), temporal, task_queue="nobody")
    with pytest.raises(NotFound):
        await client.get("unknown")
    run_id = await client.start({})
    await temporal.get_workflow_handle(f"graph/{run_id}").terminate(reason="by an operator")
    with pytest.raises(HostError, match="by an operator"):
        await client.wait(run_id)


def paying(submit):
    node = write(submit, operation="pay", key="key", arguments=["cents"], lookup=None, otherwise="h")
    return build("S>w", schema=dict, nodes={"w": node, "h": lambda state: None}).compile()


async def test_key_is_sent_once_by_all_the_runs_that_share_it(temporal):
    sent, payment = [], {"key": uuid.uuid4().hex, "cents": 1}
    async with hosting(temporal, paying(lambda arguments, key: sent.append(key) or "paid")) as client:
        await asyncio.gather(*(client.run(payment) for _ in range(5)))
        assert (await client.run(payment)).state["external_operation_id"] == "paid"
        with pytest.raises(RunFailed) as failed:
            await client.run(payment | {"cents": 2})
    assert isinstance(failed.value.__cause__, KeyReused)
    assert sent == [payment["key"]]


@pytest.mark.parametrize(("error", "statuses"), [(Rejected, ["failed", "confirmed"]), (OSError, ["unknown"] * 2)])
async def test_key_is_sent_again_only_if_it_was_certainly_refused(temporal, error, statuses):
    def submit(arguments, key):
        if errors:
            raise errors.pop()

    errors, payment = [error], {"key": uuid.uuid4().hex, "cents": 1}
    async with hosting(temporal, paying(submit)) as client:
        assert [(await client.run(payment)).state["write_status"] for _ in range(2)] == statuses


async def test_timeout_holds_while_no_worker_serves_the_queue(temporal, monkeypatch):
    monkeypatch.setattr("fanin.temporal.client.OVERTIME", 0.1)
    app = build("S>a a>b b>c").compile()
    with pytest.raises(HostError, match="serves the task queue 'unserved'"):
        await Client(app, temporal, task_queue="unserved").run({}, run_id="unserved", timeout=0.2)
    async with hosting(temporal, app, task_queue="unserved") as client:
        with pytest.raises(RunFailed, match="timeout"):
            await client.wait("unserved")
        assert (await client.resume("unserved")).path == ["a", "b", "c"]


async def test_reducer_that_is_too_slow_for_a_workflow_is_an_error_and_loses_no_run(temporal, monkeypatch):
    def dawdle(old, new):
        while slow:
            time.sleep(0.01)
        return old + new

    monkeypatch.setattr("fanin.temporal.executions.MAX_TRIES", 1)
    slow, schema = True, TypedDict("State", {"log": Annotated[list, dawdle]})
    async with hosting(temporal, build("S>a a>b", schema=schema).compile()) as client:
        with pytest.raises(HostError, match=r"is stuck.*TMPRL1101") as stuck:
            await client.run({}, run_id=(run_id := uuid.uuid4().hex))
        slow = False
        monkeypatch.undo()
        assert (await client.wait(run_id)).state == {"log": ["a", "b"]}
    assert "in dawdle" in stuck.value.__notes__[0]


class Sealing(PayloadCodec, WithSerializationContext):
    """Its key is that of the workflow."""

    def __init__(self, key=b""):
        self.key = key

    def with_context(self, context):
        return Sealing(context.workflow_id.encode())

    async def encode(self, payloads):
        return [Payload(metadata={"key": self.key}, data=one.SerializeToString().hex().encode()) for one in payloads]

    async def decode(self, payloads):
        assert {one.metadata["key"] for one in payloads} <= {self.key}
        return [Payload.FromString(bytes.fromhex(one.data.decode())) for one in payloads]


async def test_with_a_payload_codec_no_history_shows_a_value_or_an_error(address):
    def node(state, ctx):
        raise ValueError(state["title"] + ctx.ask("?"))

    sealed = await temporalio.client.Client.connect(address, data_converter=DataConverter(payload_codec=Sealing()))
    async with hosting(sealed, build("S>a", nodes={"a": node}).compile()) as client:
        run = await client.run({"title": "sesame"})
        with pytest.raises(RunFailed, match="sesamesesame"):
            await client.resume(run.id, answer="sesame")
    events = [event for history in await histories(sealed, "graph", run.id) for event in history.events]
    assert events[-1].workflow_execution_failed_event_attributes.failure.message == "ValueError at a#1"
    assert not any(b"sesame" in event.SerializeToString() for event in events)


async def test_cancel_of_a_call_that_waits_for_an_update_stays_a_cancel(temporal, monkeypatch):
    app = build("S>a", nodes={"a": lambda state, ctx: ctx.ask("?")}).compile()
    async with hosting(temporal, app) as client:
        run = await client.run({})
    monkeypatch.setattr(keys, "QUEUE", "unserved.keys")
    for call in client.resume(run.id, answer=1), keys.commit(temporal, Intention(run.id, "digest", "step")):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3):
                await call


async def test_unknown_namespace_is_not_an_unknown_run(address):
    app, lost = build("S>a").compile(), await temporalio.client.Client.connect(address, namespace="nope")
    with pytest.raises(HostError, match="nope"):
        await Client(app, lost).run({})
    with pytest.raises(HostError, match="namespace 'nope' cannot be used"):
        await Worker(app, lost).run()
