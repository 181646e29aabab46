"""Continuing a run: after a failure, a stop or a crash, and who may."""

import asyncio
import dataclasses
import random
import subprocess
from collections import Counter
from typing import Annotated, TypedDict

import pytest

from fanin import BadInput, CannotResume, Conflict, MemoryStore, RunBusy, Send, SQLiteStore, Wait, append, last, once
from fanin.nodes import write
from kit.crashes import crashing
from kit.graphs import Log, build, logs
from kit.runs import failure, forever, raises, returns, statuses, turns


class Counted(Counter):
    """Makes nodes that log their step's id, and counts how often each step ran."""

    def node(self, wait=0):
        async def run(state, item=None, *, ctx):
            self[ctx.step_id] += 1
            await turns(wait + (item if type(item) is int else 0))
            return {"log": [ctx.step_id]}

        return run


class Everything(Log, total=False):
    idempotency_key: str
    write_status: str
    external_operation_id: str | None


def everything(ran, sent, store):
    """A loop with a fan-out, a map, a mapped subgraph, Sends, a race, an error edge and an outside write."""
    inner = build("S>p p>q,r q+r>t", nodes={name: ran.node() for name in "pqrt"}).compile()
    pay = write(
        lambda arguments, key: sent.append(key) or key,
        operation="pay",
        key=lambda state: f"pay-{len(state['log'])}",
        lookup=lambda key: key if key in sent else None,
        otherwise="h",
        idempotent=True,
    )
    nodes = {name: ran.node(wait) for name, wait in {"a": 0, "b": 4, "m": 0, "w": 1, "j": 0, "x": 0, "k": 0}.items()}
    nodes |= {"sub": inner, "pay": pay, "y": forever, "e": raises(KeyError("e"))}
    nodes["h"] = lambda state, ctx: {"log": [repr(isinstance(ctx.error, KeyError)), str(ctx.error)]}
    options = {
        "m": {"each": lambda state: [5, 0, 2]},
        "sub": {"each": lambda state: [{"title": "1"}, {"title": "2"}]},
        "k": {"wait": Wait(first=1)},
        "e": {"on_error": "h"},
    }
    routes = {"b": lambda state: [Send("w", {}), Send("w", {})], "pay": ["a", "k0"]}
    text = "S>a a>b,m,sub b?w m+sub+w>j j>pay pay?a,k0 k0>x,y x+y>k k>e"
    return build(text, routes, schema=Everything, nodes=nodes, options=options).compile(store=store)


async def test_a_crash_at_every_commit_point_then_a_resume_gives_the_state_of_an_unbroken_run(new_store, no_task_left):
    sent = []
    whole = await everything(Counted(), sent, MemoryStore()).run({})
    point = 1
    while True:
        point += 1
        ran, again = Counted(), []
        async with new_store() as used:
            app = everything(ran, again, used)
            with crashing(used, lambda count, changes, point=point: count == point) as crashed:
                await app.run({}, run_id="r")
            if not crashed:
                break
            committed = [step.id for step in (await app.get("r")).steps if step.status == "done"]
            ran.clear()
            (run,) = await app.recover()
            no_task_left()
            assert (run.state, run.path, again) == (whole.state, whole.path, sent)
            assert not ran.keys() & committed
            assert statuses(run) == statuses(await app.get("r")) == statuses(whole)
    assert point > 20


async def test_a_run_that_is_cancelled_again_and_again_still_gets_there(store):
    whole = await everything(Counted(), [], MemoryStore()).run({})
    rng, app = random.Random(1), everything(Counted(), [], store)
    run, patience = None, 40
    while run is None:
        patience += patience // 20
        task = asyncio.create_task(app.run({}, run_id="r"))
        await turns(rng.randint(1, patience))
        task.cancel()
        await asyncio.wait([task])
        run = None if task.cancelled() else task.result()
    assert run.state == whole.state


async def test_a_failed_run_resumes_at_the_failed_step_once_the_cause_is_mended(store):
    ran = Counted()
    await failure(
        build("S>a a>b", nodes={"a": ran.node(), "b": raises(KeyError())}).compile(store=store), KeyError, run_id="r"
    )
    app = build("S>a a>b", nodes={"a": ran.node()}).compile(store=store)
    assert await app.recover() == []
    run = await app.resume("r")
    assert (run.state["log"], ran, run.error) == (["a#1", "b"], {"a#1": 1}, None)
    assert (await app.get("r")).steps == run.steps


async def test_a_resume_merges_again_after_a_conflict(store):
    class Mended(TypedDict):
        log: Annotated[list[str], append]
        title: Annotated[str, last]

    nodes = {"a": returns({"title": "a"}), "b": returns({"title": "b"})}
    app = build("S>a,b a+b>j", nodes=nodes).compile(store=store)
    await failure(app, Conflict, run_id="r")
    await failure(app, Conflict, run_id="r")
    run = await build("S>a,b a+b>j", schema=Mended, nodes={"a": forever, "b": forever}).compile(store=store).resume("r")
    assert run.state == {"log": ["j"], "title": "b"}


async def test_a_known_run_id_gives_the_stored_result_and_refuses_another_input(store):
    ran = Counted()
    app = build("S>a", nodes={"a": ran.node()}).compile(store=store)
    first = await app.run({"title": "x", "items": [1]}, run_id="r")
    assert (
        (await app.run({"items": [1], "title": "x"}, run_id="r")).steps == first.steps == (await app.resume("r")).steps
    )
    with pytest.raises(BadInput, match="another input"):
        await app.run({"title": "y", "items": [1]}, run_id="r")
    assert ran == {"a#1": 1}


async def test_items_that_a_function_made_are_not_made_again(store):
    made = iter([[1, 2], [3]])
    fails = [True]

    async def item(state, item):
        if item == 2 and fails and fails.pop():
            raise KeyError
        return {"log": [str(item)]}

    app = build("S>m", nodes={"m": item}, options={"m": {"each": lambda state: next(made)}}).compile(store=store)
    await failure(app, KeyError, run_id="r")
    assert (await app.resume("r")).state["log"] == ["1", "2"]


async def test_a_run_has_one_owner_in_this_process_and_across_stores(replica):
    started = asyncio.Event()

    async def hangs(state):
        started.set()
        await forever(state)

    async with replica() as one, replica() as other:
        graph = build("S>a", nodes={"a": hangs})
        task = asyncio.create_task(graph.compile(store=one).run({}, run_id="r"))
        await started.wait()
        for store in (one, other):
            app = graph.compile(store=store)
            for call in (app.resume("r"), app.run({}, run_id="r"), store.delete("r")):
                with pytest.raises(RunBusy):
                    await call
            assert await app.recover() == []
        task.cancel()
        await asyncio.wait([task])
        assert await graph.compile(store=other).recover() == []
        assert (await build("S>a").compile(store=other).resume("r")).status == "done"


async def test_an_owner_that_was_taken_for_dead_can_commit_nothing(tmp_path):
    started, release, ran = asyncio.Event(), asyncio.Event(), Counted()

    async def frozen(state):
        started.set()
        await release.wait()

    async with SQLiteStore(tmp_path / "runs.db") as one, SQLiteStore(tmp_path / "runs.db") as other:
        task = asyncio.create_task(
            build("S>a a>b", nodes={"a": frozen, "b": ran.node()}).compile(store=one).run({}, run_id="r")
        )
        await started.wait()
        next(tmp_path.glob("*-owner-*")).unlink()
        app = build("S>a a>b").compile(store=other)
        await app.resume("r")
        release.set()
        with pytest.raises(RunBusy, match="taken over"):
            await task
        assert (not ran, (await app.get("r")).state["log"]) == (True, ["a", "b"])


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_cancelled_run_ends_for_good(replica, elsewhere):
    started, release = asyncio.Event(), asyncio.Event()

    async def slow(state):
        started.set()
        await release.wait()

    async with replica() as one, replica() as other:
        graph = build("S>a a>b", nodes={"a": slow})
        task = asyncio.create_task(graph.compile(store=one).run({}, run_id="r"))
        await started.wait()
        app = graph.compile(store=other if elsewhere else one)
        assert (await app.cancel("r")).status == "cancelled"
        release.set()
        assert ((await task).status, (await app.get("r")).path) == ("cancelled", [])
        with pytest.raises(CannotResume, match="cancelled"):
            await app.resume("r")
        assert (await app.run({}, run_id="r")).status == "cancelled"
        await app.run({}, run_id="done")
        assert (await app.cancel("done")).status == "done"


async def test_recover_picks_up_drained_runs_and_goes_on_in_the_background(store, no_task_left):
    drained = build("S>a").compile(store=store)
    await drained.drain()
    app = build("S>a").compile(store=store)
    await drained.run({}, run_id="first")
    assert [(run.id, run.status) for run in await app.recover()] == [("first", "done")]
    background = asyncio.create_task(app.recover(every=0.005))
    await drained.run({}, run_id="second")
    while (await app.get("second")).status != "done":
        await asyncio.sleep(0.005)
    await app.drain()
    await background
    no_task_left()


async def test_a_run_whose_recovery_is_cancelled_is_still_due(store):
    drained = build("S>a").compile(store=store)
    await drained.drain()
    await drained.run({}, run_id="r")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(build("S>a", nodes={"a": forever}).compile(store=store).recover(), 0.1)
    assert [run.status for run in await build("S>a").compile(store=store).recover()] == ["done"]


class Laps(TypedDict, total=False):
    name: Annotated[str, once]
    count: int
    log: Annotated[list[str], append]


async def test_a_long_run_resumes_from_its_mark_and_still_shows_all_of_itself(store):
    broken = {420, 999}

    async def lap(state, ctx):
        if state["count"] in broken:
            broken.remove(state["count"])
            raise KeyError
        ctx.report(input_tokens=1)
        return {"count": state["count"] + 1}

    routes = {"lap": lambda state: "lap" if state["count"] < 1000 else ["y", "z"]}
    nodes = {"lap": lap, "z": lambda state, ctx: {"log": [str(ctx.usage.input_tokens)]}, "y": logs("y")}
    app = build("S>lap lap?lap,y,z", routes, schema=Laps, nodes=nodes, options={"lap": {"max_visits": 1000}}).compile(
        store=store
    )
    await failure(app, KeyError, {"count": 0, "name": "x"}, run_id="r")
    read = []
    load = store.load

    async def counting(*args):
        read.append(len((stored := await load(*args)).entries))
        return stored

    store.load = counting
    with pytest.raises(Exception, match="KeyError") as caught:
        await app.resume("r")
    assert read[0] < 55
    assert len(caught.value.run.path) == 999
    run = await app.resume("r")
    assert run.state == {"name": "x", "count": 1000, "log": ["y", "1000"]}
    assert [step.id for step in run.steps][-3:] == ["lap#1000", "y#1", "z#1"]
    assert (len(run.path), run.usage.input_tokens) == (1002, 1000)


async def test_what_a_recorded_call_spent_survives_a_crash(store):
    async def node(state, ctx):
        async def spend():
            ctx.report(input_tokens=5)

        await ctx.call("chat", spend)

    app = build("S>a", nodes={"a": node}).compile(store=store)
    with crashing(store, lambda count, changes: count == 3):
        await app.run({}, run_id="r")
    assert (await app.get("r")).status == "running"
    assert (await app.resume("r")).usage.input_tokens == 5


@pytest.mark.parametrize("options", [{}, {"each": lambda state: [1]}])
async def test_a_handler_is_told_the_same_error_after_a_resume(options, store):
    told = []

    def fails(state, *item):
        raise subprocess.CalledProcessError(402, "pay") from KeyError("card")

    def handler(state, ctx):
        error = ctx.error.items[0].error if options else ctx.error
        told.append(
            (isinstance(error, subprocess.CalledProcessError), error.returncode, str(error), repr(error.__cause__))
        )
        ctx.ask("What now?")

    app = build("S>a", nodes={"a": fails, "h": handler}, options={"a": {"on_error": "h", **options}}).compile(
        store=store
    )
    paused = await app.run({})
    done = await app.resume(paused.id, answer=None)
    assert told == [(True, 402, "Command 'pay' returned non-zero exit status 402.", "KeyError('card')")] * 2
    assert done.steps[0].error == paused.steps[0].error == (await store.get(done.id)).steps[0].error


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Forwarding(Exception):
    def __init__(self, code):
        self.body = {"code": (code,)}

    def __getattr__(self, name):
        return self.body[name]


@pytest.mark.parametrize("cls", [Frozen, Forwarding])
async def test_an_exception_of_an_unusual_class_reaches_its_handler_after_a_resume(cls, store):
    def handler(state, ctx):
        ctx.ask("What now?")
        return {"title": f"{isinstance(ctx.error, cls)} {getattr(ctx.error, 'other', None)}"}

    app = build("S>a", nodes={"a": raises(cls(3)), "h": handler}, options={"a": {"on_error": "h"}}).compile(store=store)
    assert (await app.resume((await app.run({})).id, answer=None)).state["title"] == "True None"
