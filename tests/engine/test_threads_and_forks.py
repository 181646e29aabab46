import asyncio
import dataclasses
from typing import Annotated

import pytest

from fanin import BadInput, CannotResume, Limit, RunBusy, Wait, append, once
from kit.graphs import build
from kit.runs import failure, forever, statuses, turns


@dataclasses.dataclass
class Chat:
    user: str
    text: Annotated[str, once]
    log: Annotated[list[str], append]
    mood: str = "new"


async def test_a_thread_carries_its_state_from_run_to_run(store):
    nodes = {"a": lambda state: {"log": [state.text.upper()], "mood": f"{state.mood}."}}
    app = build("S>a", schema=Chat, nodes=nodes).compile(store=store)
    runs = [await app.run({"user": "u", "text": "a", "log": ["a"]}, thread="t")]
    runs += [await app.run({"text": text, "log": [text]}, thread="t") for text in "bcdefghijk"]
    assert runs[-1].state == Chat("u", "k", [*"aAbBcCdDeEfFgGhHiIjJkK"], "new" + "." * 11)
    assert runs[-1].path == ["a"]
    assert [(await app.get(run.id)).state for run in runs] == [run.state for run in runs]
    assert [(await store.get(run.id)).state for run in runs] == [vars(run.state) for run in runs]
    assert (await app.run({"user": "v", "text": "z"}, thread="other")).state.log == ["Z"]
    assert (await app.run({"text": "k", "log": ["k"]}, thread="t", run_id=runs[-1].id)).state == runs[-1].state


async def test_of_two_runs_at_once_on_a_thread_one_is_refused_and_no_update_is_lost(replica):
    async with replica() as one, replica() as other:
        apps = [build("S>a").compile(store=store) for store in (one, one, other)]
        done = 0
        for _ in range(15):
            results = await asyncio.gather(*(app.run({}, thread="t") for app in apps), return_exceptions=True)
            refused = [result for result in results if isinstance(result, Exception)]
            assert refused
            assert all(isinstance(error, RunBusy) for error in refused)
            done += 3 - len(refused)
        assert len((await apps[0].run({}, thread="t")).state["log"]) == done + 1


async def test_an_entry_limit_queues_the_turns_of_a_thread(store):
    app = build("S>a").compile(store=store, limit=Limit(concurrency=1))
    runs = await asyncio.gather(*(app.run({}, thread="t") for _ in range(4)))
    assert sorted(len(run.state["log"]) for run in runs) == [1, 2, 3, 4]


async def test_a_paused_run_holds_up_its_thread_and_a_failed_one_is_superseded(store):
    def node(state, ctx):
        return {"log": [{"ask": lambda: ctx.ask("?"), "ok": lambda: "ok"}[state["title"]]()]}

    app = build("S>a", nodes={"a": node}).compile(store=store)
    await app.run({"title": "ask"}, thread="t", run_id="paused")
    with pytest.raises(RunBusy, match="'paused'") as busy:
        await app.run({"title": "ok"}, thread="t")
    await app.resume(busy.value.run_id, answer="answer")
    await app.run({"title": "ask", "log": ["dropped"]}, thread="t", run_id="cancelled")
    await app.cancel("cancelled")
    await failure(app, KeyError, {"title": "fail", "log": ["dropped"]}, thread="t", run_id="failed")
    assert (await app.run({"title": "ok"}, thread="t")).state["log"] == ["answer", "ok"]
    with pytest.raises(CannotResume, match="superseded"):
        await app.resume("failed")
    assert (await app.get("failed")).error == "KeyError: 'fail'"


def telling(ran):
    async def node(state, item=None, *, ctx):
        ran.append(ctx.step_id)
        return {"log": [ctx.step_id + state.get("title", "")]}

    return node


@pytest.mark.parametrize(
    ("at", "again", "log"),
    [
        ("b#1", "j#1", "a#1 b#1 + m#1[0] m#1[1] sub#1/p#1 sub#1/q#1 j#1!"),
        ("m#1[0]", "j#1", "a#1 b#1 m#1[0] + m#1[1] sub#1/p#1 sub#1/q#1 j#1!"),
        ("m#1", "j#1", "a#1 b#1 m#1[0] m#1[1] + sub#1/p#1 sub#1/q#1 j#1!"),
        ("sub#1/p#1", "sub#1/q#1 j#1", "a#1 b#1 m#1[0] m#1[1] sub#1/p#1 + sub#1/q#1! j#1!"),
        ("j#1", "", "a#1 b#1 m#1[0] m#1[1] sub#1/p#1 sub#1/q#1 j#1 +"),
    ],
)
async def test_a_fork_keeps_every_step_that_did_not_follow_from_the_one_it_names(at, again, log, store):
    ran = []
    nodes = dict.fromkeys("abmj", telling(ran)) | {
        "sub": build("S>p p>q", nodes=dict.fromkeys("pq", telling(ran))).compile()
    }
    app = build("S>a a>b,m,sub b+m+sub>j", nodes=nodes, options={"m": {"each": "items"}}).compile(store=store)
    original = await app.run({"items": [0, 1]}, run_id="r")
    ran.clear()
    fork = await app.fork("r", at=at, update={"title": "!", "log": ["+"]})
    assert (ran, fork.state["log"]) == (again.split(), log.split())
    assert (await app.get(fork.id)).steps == fork.steps
    assert (await app.get("r")).steps == original.steps


@pytest.mark.parametrize("text", ["S>a a?x,y", "S?x,y"])
async def test_a_fork_routes_again_on_its_update_and_leaves_its_thread(text, store):
    source = text[-5]
    app = build(text, {source: lambda state: state["title"]}).compile(store=store)
    await app.run({"title": "x"}, thread="t")
    run = await app.run({"title": "x"}, thread="t")
    at = "a#1" if source == "a" else "__start__#1"
    fork = await app.fork(run.id, at=at, update={"title": "y"}, new_id="fork")
    assert fork.state["log"] == [*run.state["log"][:-1], "y"]
    assert (await app.fork("fork", at=at, update={"title": "x"})).state == run.state
    assert len(await store.runs(thread="t")) == await store.delete(thread="t") == 2
    assert ((await app.get("fork")).state, (await app.get("fork")).steps) == (fork.state, fork.steps)


async def test_a_fork_keeps_what_a_race_decided(store):
    async def slow(state):
        await turns()

    nodes = {"a2": forever, "b": slow}
    app = build("S>a,b a>a2 a2+b>j j>z", nodes=nodes, options={"j": {"wait": Wait(grace=0)}}).compile(store=store)
    run = await app.run({})
    for at in ("b#1", "j#1"):
        assert statuses(await app.fork(run.id, at=at)) == statuses(run)
    with pytest.raises(BadInput, match="did not run to its end"):
        await app.fork(run.id, at="a#1")
    with pytest.raises(BadInput, match="Did you mean 'title'"):
        await app.fork(run.id, at="j#1", update={"titel": ""})
    with pytest.raises(BadInput, match="already has a run"):
        await app.fork(run.id, at="j#1", new_id=run.id)


async def test_a_thread_that_is_deleted_under_its_next_run_refuses_that_run(store):
    app = build("S>a").compile(store=store)
    await app.run({}, thread="t")
    load_thread = store.load_thread

    async def then_delete(*args):
        del store.load_thread
        thread = await load_thread(*args)
        await store.delete(thread="t")
        return thread

    store.load_thread = then_delete
    with pytest.raises(RunBusy):
        await app.run({}, thread="t")
