"""A graph that changes under an unfinished run."""

import dataclasses
from typing import Annotated, TypedDict

import pytest

from fanin import GraphChanged, append
from kit.graphs import build
from kit.runs import failure, raises


def waits(state, ctx):
    return {"log": [f"{ctx.ask('ok?')}"]}


async def paused(store, text, routes=None):
    app = build(text, routes, nodes={"w": waits}).compile(store=store)
    return await app.run({}, run_id="r")


@pytest.mark.parametrize(
    ("before", "after", "log"),
    [
        ("S>a a>w w>z", "S>a a>w w>n n>z", "a yes n z"),
        ("S>a a>w w>z", "S>a a>n n>w w>z", "a yes z"),
        ("S>a a>w", "S>n n>a a>w", "a yes"),
        ("S>a a>w w>y y>z", "S>a a>w w>z", "a yes z"),
        ("S>a,w a+w>j", "S>a,w a>n n+w>j", "a n yes j"),
        ("S>f f>a,w a+w>j", "S>f f>a,n,w a+n+w>j", "f a n yes j"),
        ("S>a,w", "S>a,w a>n", "a n yes"),
        ("S>f f>a,b a+b>j j>w", "S>f f>a,b,n a+b+n>j j>w", "f a b j yes"),
    ],
)
async def test_a_change_ahead_of_the_run_is_followed_and_one_behind_it_is_passed(before, after, log, store):
    await paused(store, before)
    app = build(after, nodes={"w": waits}).compile(store=store)
    assert (await app.resume("r")).status == "paused"
    run = await app.resume("r", answer="yes")
    assert run.state["log"] == (await app.get("r")).state["log"] == log.split()


async def test_a_node_added_to_a_loop_runs_from_the_next_lap(store):
    routes = {"b": ["a", "w"], "w": ["a", "E"]}
    await paused(store, "S>a a>b b?a,w w?a,E", routes)
    app = build("S>a a>n n>b b?a,w w?a,E", routes, nodes={"w": waits}).compile(store=store)
    await app.resume("r", answer="1")
    assert (await app.resume("r", answer="2")).state["log"] == [*"abab1anb2"]


async def test_a_renamed_node_is_refused_naming_the_difference_until_it_is_mapped(store):
    keys = []

    def keyed(state, ctx):
        keys.append(ctx.key)
        return {"log": [ctx.ask("first"), ctx.ask("second")]}

    def app(first, sub, asker):
        inner = build(f"S>{asker}", nodes={asker: keyed}).compile()
        return build(f"S>{first} {first}>{sub} {sub}>z", nodes={sub: inner}).compile(store=store)

    before = await app("a", "sub", "w").run({}, run_id="r")
    with pytest.raises(GraphChanged, match=r"'sub/w' is gone; the node 'sub/v' is new.*renamed="):
        await app("a", "sub", "v").resume("r", answer="1")
    assert (await app("a", "sub", "w").get("r")).questions == before.questions
    new = app("b", "part", "v")
    await new.resume("r", answer="1", renamed={"a": "b", "sub": "part", "sub/w": "v"})
    run = await new.resume("r", answer="2")
    assert (run.path, run.state["log"]) == (["b", "part", "z"], ["a", "1", "2", "z"])
    assert [step.id for step in (await store.get("r")).steps] == ["b#1", "part#1/v#1", "part#1", "z#1"]
    assert len(set(keys)) == 1


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("S>a a>w", "S>w", "the node 'a' is gone"),
        ("S>a,b,w", "S>a,b,w a>b", "the edge 'a' → 'b' is new"),
        ("S>a,w a?j,E w>j", "S>a,w a?k,E w>j", "the edge 'a' → 'j' is gone"),
    ],
)
async def test_a_change_that_the_past_does_not_fit_is_refused(before, after, expected, store):
    run = await paused(store, before, {"a": ["j"]})
    app = build(after, nodes={"w": waits}).compile(store=store)
    with pytest.raises(GraphChanged, match=expected):
        await app.resume("r", answer="yes")
    assert (await app.get("r")).steps == run.steps


async def test_a_renamed_field_or_another_source_of_items_is_refused(store):
    class Renamed(TypedDict):
        lines: Annotated[list[str], append]

    await paused(store, "S>a a>w")
    with pytest.raises(GraphChanged, match="the field 'lines' is new"):
        await build("S>a a>w", schema=Renamed).compile(store=store).resume("r", answer=1)

    def mapping(field):
        nodes = {"m": lambda state, item, ctx: waits(state, ctx)}
        return build("S>m", nodes=nodes, options={"m": {"each": field}}).compile(store=store)

    await mapping("items").run({"items": [1]}, run_id="map")
    with pytest.raises(GraphChanged):
        await mapping("log").resume("map", answer=1)


async def test_a_new_field_gets_its_default(store):
    old = dataclasses.make_dataclass("State", [("n", int)])
    new = dataclasses.make_dataclass("State", [("n", int), ("step", int, 5)])
    await failure(
        build("S>a", schema=old, nodes={"a": raises(KeyError())}).compile(store=store), KeyError, {"n": 1}, run_id="r"
    )
    app = build("S>a", schema=new, nodes={"a": lambda state: {"n": state.n + state.step}}).compile(store=store)
    assert (await app.resume("r")).state == new(6)


async def test_a_new_reducer_does_not_rewrite_what_has_happened(store):
    class Plain(TypedDict):
        log: list[str]

    nodes = {"a": lambda state: {"log": [*state.get("log", []), "old"]}, "w": waits}
    before = build("S>a a?w,E", {"a": lambda state: "w" if len(state["log"]) > 2 else []}, schema=Plain, nodes=nodes)
    runs = [await before.compile(store=store).run({}, thread="t") for _ in range(2)]
    await before.compile(store=store).run({"log": ["x", "y"]}, run_id="r")
    app = build("S>a a?w,E", {"a": ["E"]}, nodes={"w": waits}).compile(store=store)
    assert (await app.get(runs[1].id)).state == runs[1].state
    assert (await app.run({}, thread="t")).state["log"] == ["old", "old", "a"]
    with pytest.raises(GraphChanged, match="'log' has another reducer"):
        await app.resume("r", answer=1)


async def test_a_done_run_can_be_forked_after_a_rename(store):
    await build("S>a a>b").compile(store=store).run({}, run_id="r")
    fork = await build("S>new new>b").compile(store=store).fork("r", at="new#1", renamed={"a": "new"})
    assert (fork.path, (await store.get(fork.id)).path) == (["new", "b"], ["new", "b"])
