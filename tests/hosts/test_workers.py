"""Several workers share a run, and outlive one another."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from temporalio.workflow import NondeterminismError

from fanin import GraphChanged, Retry, RunFailed, Wait
from fanin.temporal import Client, HostError, Worker, replay
from kit import payouts
from kit.bank import Bank
from kit.graphs import build
from kit.manual import blocks
from kit.services import free_ports
from kit.spans import Recording
from kit.temporal import forever, histories, hosting, server

pytestmark = pytest.mark.services


async def command(*arguments, stderr=None, **variables):
    fanin, pipe = Path(sys.executable).with_name("fanin"), asyncio.subprocess.PIPE
    variables = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL")} | variables
    return await asyncio.create_subprocess_exec(
        fanin, "worker", *arguments, env=variables, cwd=Path(__file__).parents[1], stdout=pipe, stderr=stderr
    )


@asynccontextmanager
async def worker_process(address, **variables):
    process = await command("kit.payouts:app", "--address", address, "--lost-after", "4", **variables)
    try:
        assert b"Serving 'payouts'" in await process.stdout.readline()
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def test_worker_killed_mid_fan_out_loses_no_run_and_repeats_no_write(address, temporal, tmp_path):
    recording = Recording()
    client = Client(payouts.graph.compile(tracer_provider=recording), temporal)
    keys = [[f"{run}-{item}" for item in range(4)] for run in range(3)]
    with Bank() as bank:
        first = worker_process(address, BANK=str(bank.port), SPANS=str(tmp_path / "first"), HANG="1")
        second = worker_process(address, BANK=str(bank.port), SPANS=str(tmp_path / "second"))
        async with first as victim:
            running = asyncio.gather(*(client.run({"payouts": [{"key": key} for key in own]}) for own in keys))
            # It has made every payment of the three fan-outs, and heard back from none.
            for _ in range(12):
                assert (await victim.stdout.readline()).startswith(b"paid")
            async with second as survivor:
                victim.kill()
                runs = await running
                survivor.send_signal(signal.SIGTERM)
                assert await survivor.wait() == 0
    assert bank.payments == {key: [f"{key}/1"] for own in keys for key in own}
    assert [run.state["log"] for run in runs] == [["open", *(f"{key}/1" for key in own), "close"] for own in keys]

    spans = [json.loads(line) for file in tmp_path.iterdir() for line in file.read_text().splitlines()]
    roots = {span.attributes["fanin.run.id"]: span for span in recording.exporter.get_finished_spans()}
    for run in runs:
        own = [span for span in spans if span["context"]["trace_id"] == f"0x{run.trace_id}"]
        assert {span["name"] for span in own} == {"open", "pay", "note", "close"}
        assert {span["resource"]["attributes"]["pid"] for span in own} == {victim.pid, survivor.pid}
        assert {span["parent_id"] for span in own} == {f"0x{roots[run.id].context.span_id:016x}"}
    [history] = await histories(temporal, "payouts", runs[0].id)
    await replay(payouts.app, history)


async def test_step_that_changes_worker_keeps_the_tool_calls_that_fit_in_a_heartbeat(temporal):
    async def node(state, ctx):
        found = await ctx.call("search", lambda: calls.append(ctx.deps) or "found")
        await ctx.call("fetch", lambda: calls.append("fetch") or bytes(256 * 2**10))
        if ctx.deps == "first":
            called.set()
            await forever(state)
        return {"log": [found, ctx.deps]}

    calls, called, queue = [], asyncio.Event(), uuid.uuid4().hex
    app = build("S>a", nodes={"a": node}).compile()
    async with hosting(temporal, app, task_queue=queue, deps="first", lost_after=2) as client:
        run_id = await client.start({})
        await called.wait()
    async with hosting(temporal, app, task_queue=queue, deps="second"):
        run = await client.wait(run_id)
    assert (run.state["log"], calls) == (["found", "second"], ["first", "fetch", "fetch"])
    assert [call.tool for call in run.steps[0].tool_calls] == ["search", "fetch"]


async def test_step_that_loses_its_worker_too_often_fails_the_run(temporal, monkeypatch):
    async def node(state):
        started.set()
        await forever(state)

    monkeypatch.setattr("fanin.temporal.dispatch._TAKEOVERS.maximum_attempts", 1)
    started, app = asyncio.Event(), build("S>a", nodes={"a": node}, options={"a": {"task_queue": "frail"}}).compile()
    async with hosting(temporal, app, task_queue="losses") as client:
        async with Worker(app, temporal, task_queue="losses", only="frail", grace=0):
            run_id = await client.start({})
            await started.wait()
        with pytest.raises(RunFailed, match="Temporal has given up on 'a#1'") as failed:
            await client.wait(run_id)
    assert isinstance(failed.value.__cause__, HostError)


async def test_node_runs_on_the_workers_of_its_task_queue(temporal):
    def where(state, ctx):
        return {"log": [ctx.deps]}

    inner = build("S>x", nodes={"x": where}).compile()
    options = {"b": {"task_queue": "gpu"}, "c": {"task_queue": "gpu"}}
    app = build("S>a a>b b>c", nodes={"a": where, "b": where, "c": inner}, options=options).compile()
    async with (
        hosting(temporal, app, task_queue="places", deps="plain") as client,
        Worker(app, temporal, task_queue="places", only="gpu", deps="gpu"),
    ):
        assert (await client.run({})).state["log"] == ["plain", "gpu", "gpu"]


async def test_join_links_to_the_spans_of_its_arrivals(temporal):
    recording = Recording()
    async with hosting(temporal, build("S>a,b a+b>j").compile(tracer_provider=recording)) as client:
        await client.run({})
    spans = recording.spans
    assert [link.context.span_id for link in spans["j#1"].links] == [spans[n].context.span_id for n in ("a#1", "b#1")]


async def test_recorded_history_replays_on_its_graph_and_on_no_other(temporal):
    def flaky(state):
        if failures:
            raise failures.pop()

    def graph(**more):
        nodes = {"b": forever, "s": build("S>x", nodes={"x": flaky}).compile()}
        options = {"j": {"wait": Wait(grace=0.05)}, "s": {"retry": Retry(initial=0.01), "timeout": 60}, **more}
        return build("S>a,b a>j b>j j>s", nodes=nodes, options=options).compile()

    failures = [ConnectionError()]
    async with hosting(temporal, graph()) as client:
        run = await client.run({})
    [history] = await histories(temporal, "graph", run.id)
    failures.append("not to be touched")
    await replay(graph(), history)
    assert failures
    with pytest.raises(NondeterminismError):
        await replay(graph(j={}), history)


async def test_worker_with_another_graph_fails_the_run_with_the_reason(temporal):
    async with hosting(temporal, build("S>a").compile(), task_queue="versions"):
        with pytest.raises(RunFailed, match="another version") as failed:
            await Client(build("S>b").compile(), temporal, task_queue="versions").run({})
    assert isinstance(failed.value.__cause__, GraphChanged)


async def test_command_says_when_temporal_cannot_be_reached():
    process = await command(
        "kit.payouts:app", "--address", f"127.0.0.1:{free_ports(1)[0]}", stderr=asyncio.subprocess.PIPE
    )
    _, errors = await process.communicate()
    assert process.returncode == 1
    assert errors.startswith(b"Error: Temporal cannot be reached at 127.0.0.1:")


def test_program_of_the_manual_runs():
    [program] = blocks("temporal.md", "python")
    with server() as address:  # Its own, where nobody has used the refund's key.
        variables = os.environ | {"TEMPORAL_ADDRESS": address}
        done = subprocess.run(
            [sys.executable, "-c", program], env=variables, capture_output=True, text=True, timeout=90
        )
    assert re.fullmatch(r"paused .*\ndone .*'refund'.*\n", done.stdout), done.stderr
