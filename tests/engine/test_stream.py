"""Streams, drains and a run's own timeout."""

import asyncio
import json
import threading

import anyio
import pytest

from fanin import BadInput, Limit, MemoryStore, Retry, Retryable, RunFailed
from fanin.events import Emitted, RunEnded, StepEnded, StepStarted
from fanin.streaming import CAPACITY
from kit.graphs import build
from kit.runs import failure, forever, raises, statuses, turns


def brief(event):
    record = json.loads(json.dumps(event.record()))
    return " ".join(str(record[key]) for key in ("type", "step_id", "attempt", "data", "status") if key in record)


async def test_a_stream_tells_each_step_and_what_came_from_a_failed_attempt(store):
    def talks(state, ctx):
        ctx.emit("hello")
        if ctx.attempt == 1:
            raise Retryable
        return {"title": "t"}

    inner = build("S>p", nodes={"p": talks}, retry=Retry(initial=0)).compile()
    nodes, options = {"sub": inner, "m": lambda state, item: None}, {"m": {"each": "items"}}
    app = build("S>sub sub?m,E", {"sub": ["m"]}, nodes=nodes, options=options).compile(store=store)
    async with app.stream({"items": [1]}) as stream:
        events = [event async for event in stream]
    assert list(map(brief, events)) == [
        "StepStarted sub#1",
        "StepStarted sub#1/p#1",
        "Emitted sub#1/p#1 1 hello",
        "StepRetrying sub#1/p#1 1",
        "Emitted sub#1/p#1 2 hello",
        "StepEnded sub#1/p#1 done",
        "StepEnded sub#1 done",
        "Routed sub#1",
        "StepStarted m#1",
        "StepStarted m#1[0]",
        "StepEnded m#1[0] done",
        "StepEnded m#1 done",
        "RunEnded done",
    ]
    assert (events[6].writes, events[7].next) == ({"title": "t"}, ("m",))
    assert stream.run.state["title"] == "t"


async def test_a_step_is_committed_by_the_time_its_end_is_told(store):
    app = build("S>a,b", nodes={"b": forever}).compile(store=store)
    async with app.stream({}) as stream:
        async for event in stream:
            if isinstance(event, StepEnded):
                assert (await app.get(stream.run_id)).path == ["a"]
                break


async def test_a_step_whose_commit_fails_is_not_told_as_done():
    store, ended = MemoryStore(), []

    async def breaks_the_store(state):
        store._database.execute("PRAGMA query_only = ON")

    app = build("S>a a>b", nodes={"b": breaks_the_store}).compile(store=store)
    with pytest.raises(RunFailed, match="The store failed"):
        async with app.stream({}) as stream:
            async for event in stream:
                ended += [(event.node, event.status)] if isinstance(event, StepEnded) else []
    assert ended == [("a", "done"), ("b", "failed")]


async def test_a_fallback_beside_a_healthy_sibling_reaches_the_join_in_a_stream_too():
    app = build("S>a,b a+b>j j>k", nodes={"a": raises(KeyError())}, options={"a": {"fallback": {}}}).compile()
    async with app.stream({}) as stream:
        ended = [(event.node, event.status) async for event in stream if isinstance(event, StepEnded)]
    assert ended == [("a", "degraded"), ("b", "done"), ("j", "done"), ("k", "done")]


@pytest.mark.parametrize("reads_to_the_end", [True, False])
async def test_a_failure_is_told_and_then_raised(reads_to_the_end):
    seen = []
    with pytest.raises(RunFailed):
        async with build("S>a", nodes={"a": raises(KeyError())}).compile().stream({}) as stream:
            async for event in stream:
                seen.append(brief(event))
                if isinstance(event, RunEnded) and not reads_to_the_end:
                    break
    assert seen[1:] == ["StepEnded a#1 failed", "RunEnded failed"]
    assert stream.run.status == "failed"


async def test_a_run_that_is_refused_is_refused_on_entering():
    with pytest.raises(BadInput):
        await build("S>a").compile().stream({"titel": ""}).__aenter__()


@pytest.mark.parametrize("how", ["break", "raise", "scope"])
async def test_leaving_the_block_stops_the_run(how, store, no_task_left):
    app = build("S>a a>sub", nodes={"sub": build("S>p,q", nodes={"p": forever}).compile()}).compile(store=store)
    with anyio.CancelScope() as scope, pytest.raises(KeyError) if how == "raise" else anyio.CancelScope():
        async with app.stream({}, run_id="r") as stream:
            async for event in stream:
                if event == StepStarted("sub#1/p#1", "p"):
                    if how == "break":
                        break
                    scope.cancel() if how == "scope" else {}["x"]
    no_task_left()
    assert stream.run.status == (await app.get("r")).status == "stopped"
    assert stream.run.path == ["a"]


def emitters(made):
    async def between_awaits(state, ctx):
        for count in range(3000):
            ctx.emit(made.append(count) or count)
            await asyncio.sleep(0)

    async def awaiting(state, ctx):
        for count in range(3000):
            await ctx.emit(made.append(count) or count)

    def in_thread(state, ctx):
        for count in range(3000):
            ctx.emit(made.append(count) or count)

    return [between_awaits, awaiting, in_thread]


@pytest.mark.parametrize("which", range(3))
async def test_a_slow_reader_slows_a_node_that_emits_and_nothing_is_lost(which):
    made, seen = [], []
    async with build("S>a", nodes={"a": emitters(made)[which]}).compile().stream({}) as stream:
        async for event in stream:
            if isinstance(event, Emitted):
                seen.append(event.data)
                await turns(5)
                assert len(made) - len(seen) <= CAPACITY + 1
    assert seen == list(range(3000))


async def test_a_slow_reader_slows_a_loop():
    laps = []

    async def lap(state):
        laps.append(1)

    app = build("S>a a?a,E", {"a": ["a"]}, nodes={"a": lap}, options={"a": {"max_visits": 10**9}}).compile()
    async with app.stream({}):
        await asyncio.sleep(0.05)
    assert 0 < len(laps) < CAPACITY


async def test_time_spent_waiting_for_the_reader_is_not_part_of_a_timeout():
    async def node(state, ctx):
        for count in range(CAPACITY + 5):
            await ctx.emit(count)

    inner = build("S>a", nodes={"a": node}, timeout=0.2).compile()
    async with build("S>sub", nodes={"sub": inner}, options={"sub": {"timeout": 0.2}}).compile().stream({}) as stream:
        await asyncio.sleep(0.5)
        assert [event async for event in stream][-1].status == "done"


async def test_a_read_that_times_out_loses_nothing():
    release = asyncio.Event()

    async def node(state):
        await release.wait()

    async with build("S>a", nodes={"a": node}).compile().stream({}) as stream:
        await anext(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        release.set()
        assert [brief(event) async for event in stream] == ["StepEnded a#1 done", "RunEnded done"]


async def test_a_drain_lets_running_steps_finish_and_starts_no_other(store, no_task_left):
    running, release = asyncio.Barrier(4), asyncio.Event()

    async def slow(state):
        await running.wait()
        await release.wait()
        return {"log": ["slow"]}

    nodes = {"a": slow, "sub": build("S>p p>q", nodes={"p": slow}).compile(), "m": lambda state, item: slow(state)}
    options = {"m": {"each": "items", "limit": Limit(per_second=0.001)}}
    app = build("S>a,sub,m a>b", nodes=nodes, options=options).compile(store=store)
    task = asyncio.create_task(app.run({"items": [1, 2]}))
    await running.wait()
    drain = asyncio.create_task(app.drain())
    await turns()
    assert not drain.done()
    release.set()
    await drain
    run = await task
    no_task_left()
    assert run.status == (await app.get(run.id)).status == "stopped"
    assert [step_id for step_id, status in statuses(run).items() if status == "done"] == ["a#1", "m#1[0]", "sub#1/p#1"]
    late = await app.run({"items": []})
    assert (late.status, late.steps) == ("stopped", [])


async def test_a_drain_cancels_what_is_left_at_its_timeout_in_any_thread():
    started = threading.Event()

    async def hangs(state):
        started.set()
        await forever(state)

    app = build("S>a", nodes={"a": hangs}).compile()
    elsewhere = asyncio.create_task(asyncio.to_thread(app.run_sync, {}))
    await asyncio.to_thread(started.wait)
    await app.drain(0.01)
    run = await elsewhere
    assert (run.status, statuses(run)) == ("stopped", {"a#1": "cancelled"})


async def test_a_runs_timeout_passes_by_fallbacks(store, no_task_left):
    app = build("S>a a>b", nodes={"b": forever}, options={"b": {"fallback": {}}}).compile(store=store)
    error = await failure(app, TimeoutError, timeout=0.1)
    no_task_left()
    assert "its timeout of 0.1 s" in str(error)
    assert (await app.get(error.run.id)).status == "failed"


async def test_a_drain_waits_for_no_backoff_no_entry_and_no_slot_that_will_not_be_used(no_task_left):
    release, limit = asyncio.Event(), Limit(concurrency=1)

    async def slow(state):
        await release.wait()

    options = {"a": {"limit": limit, "retry": Retry(initial=600, max_wait=600)}, "c": {"limit": limit}}
    graph = build("S>a,b b>c", nodes={"a": raises(Retryable(after=200)), "b": slow}, options=options)
    app = graph.compile(limit=Limit(concurrency=1))
    runs = asyncio.gather(app.run({}), app.run({}))
    await turns()
    drain = asyncio.create_task(app.drain())
    await turns()
    release.set()
    await drain
    assert [(run.status, run.path) for run in await runs] == [("stopped", ["b"]), ("stopped", [])]
    no_task_left()
    assert not limit._lanes


async def test_a_stalled_reader_holds_few_tasks_and_no_slots():
    async def item(state, item):
        await turns(1)

    limit, before = Limit(concurrency=2), len(asyncio.all_tasks())
    options = {"m": {"each": "items", "limit": limit}, "n": {"each": "items"}}
    app = build("S>m,n", nodes={"m": item, "n": item}, options=options).compile()
    async with app.stream({"items": [0] * 3000}) as stream:
        await turns(500)
        assert len(asyncio.all_tasks()) - before <= 3
        assert (await app.run({"items": [0]})).status == "done"
        assert len([event async for event in stream]) == 4 * 3001 + 1
