"""Joins with a `Wait`."""

import asyncio
import random

import pytest

from fanin import GraphError, Limit, MemoryStore, Retry, Retryable, Wait
from fanin.events import StepEnded
from kit.graphs import build, logs
from kit.runs import forever, returns, statuses, turns


def after(count, name):
    async def node(state):
        await turns(count)
        return {"log": [name]}

    return node


@pytest.mark.parametrize("wait", [Wait(first=1), Wait(grace=0.01), Wait(first=2, grace=0)])
async def test_the_losing_arms_are_cancelled_and_dropped_whole(wait, store, no_task_left):
    waiting = asyncio.Event()

    async def hangs(state):
        waiting.set()
        await forever(state)

    async def wins(state):
        await waiting.wait()
        return {"log": ["b"], "title": "b"}

    nodes = {"a": returns({"title": "a", "log": ["a"]}), "a2": hangs, "b": wins}
    app = build("S>f f>a,b a>a2 a2+b>j", nodes=nodes, options={"j": {"wait": wait}}).compile(store=store)
    run = await app.run({})
    no_task_left()
    assert run.state == {"log": ["f", "b", "j"], "title": "b"}
    assert run.path == ["f", "b", "j"]
    assert [(step.id, step.status, step.writes) for step in run.steps[3:]] == [
        (id, "cancelled", {}) for id in ("a#1", "a2#1")
    ]
    stored = await app.get(run.id)
    assert (stored.state, stored.steps) == (run.state, run.steps)


async def test_the_first_n_merge_in_node_order():
    nodes = {"a": after(9, "a"), "b": forever, "c": after(1, "c")}
    run = await build("S>a,b,c a+b+c>j", nodes=nodes, options={"j": {"wait": Wait(first=2)}}).compile().run({})
    assert run.state["log"] == ["a", "c", "j"]


async def test_a_join_goes_ahead_when_no_more_can_come():
    options = {"j": {"wait": Wait(first=2, grace=600)}}
    assert (await build("S>a,b a>j b?j", {"b": [""]}, options=options).compile().run({})).path == ["a", "j"]
    assert (await build("S>f f?a,b a>j b>j", {"f": ["b"]}, options=options).compile().run({})).path == ["f", "b", "j"]
    assert (await build("S>a,b a>j b>j", options={"j": {"wait": Wait(grace=600)}}).compile().run({})).path == [
        "a",
        "b",
        "j",
    ]


@pytest.mark.parametrize(("text", "last"), [("S>l l?l,f f>a,b a+b>j", "f"), ("S>l l?l,a,b a+b>j", "a b")])
async def test_a_race_may_follow_a_loop(text, last):
    app = build(text, {"l": ["l", last]}, nodes={"a": forever}, options={"j": {"wait": Wait(first=1)}}).compile()
    assert (await app.run({})).path[-2:] == ["b", "j"]


async def test_a_stream_corrects_a_step_that_had_ended_in_a_losing_arm():
    nodes = {"a": build("S>p").compile(), "a2": forever, "b": after(30, "b")}
    app = build("S>a,b a>a2 a2+b>j", nodes=nodes, options={"j": {"wait": Wait(first=1)}}).compile()
    async with app.stream({}) as stream:
        told = {event.step_id: event.status async for event in stream if isinstance(event, StepEnded)}
    assert told == statuses(stream.run)
    assert told["a#1/p#1"] == "cancelled"


async def test_maps_subgraphs_and_queued_steps_lose_too(store, no_task_left):
    limit = Limit(per_second=0.001)
    nodes = {
        "a": after(30, "a"),
        "m": lambda state, item: forever(state) if item else {"log": ["item"]},
        "q": lambda state, item: None,
        "sub": build("S>p p>q", nodes={"q": forever}).compile(),
    }
    options = {"j": {"wait": Wait(first=1)}, "m": {"each": "items"}, "q": {"each": "items", "limit": limit}}
    app = build("S>a,m,q,sub a+m+q+sub>j", nodes=nodes, options=options).compile(store=store)
    run = await app.run({"items": [0, 1]})
    no_task_left()
    assert run.state["log"] == ["a", "j"]
    assert {status for step_id, status in statuses(run).items() if step_id[0] in "mqs"} == {"cancelled"}
    assert statuses(await app.get(run.id)) == statuses(run)


async def test_a_retried_subgraph_keeps_what_its_race_decided():
    failed = []

    def once(state):
        if not failed:
            failed.append(True)
            raise Retryable

    inner = build("S>a,b a+b>j j>k", nodes={"a": forever, "k": once}, options={"j": {"wait": Wait(grace=0.01)}})
    app = build("S>sub", nodes={"sub": inner.compile()}, options={"sub": {"retry": Retry(initial=0)}}).compile()
    run = await app.run({})
    assert (run.state["log"], statuses(run)["sub#1/a#1"]) == (["b", "j"], "cancelled")


async def test_nested_races_in_a_loop_keep_just_one_whole_arm_a_lap_whatever_the_timing(no_task_left):
    text = "S>f,x f>a,g,l a>a2,a3 a2+a3>aj aj>j g>p,q p+q>k k>j l?l,j j?f,E"
    arms = ["a a2 a3 aj", "g p k", "g q k", "l l"]
    routes = {"l": lambda state: "j" if state["log"][-2:] == ["l", "l"] else "l", "j": ["f", "f", "E"]}
    won = set()
    for seed in range(40):
        rng = random.Random(seed)

        def node(name, rng=rng):
            async def uneven(state):
                return await after(rng.choice([0, 1, 5, 30]), name)(state)

            return uneven

        nodes = {name: node(name) for name in ["a", "a2", "a3", "aj", "g", "p", "q", "k", "l", "x"]}
        options = {"j": {"wait": Wait(first=1)}, "k": {"wait": Wait(first=1)}}
        app = build(text, routes, nodes=nodes, options=options).compile(store=MemoryStore())
        run = await app.run({})
        no_task_left()
        laps = [lap.strip() for lap in " ".join(run.state["log"][:-1]).replace("f ", "").split(" j")[:-1]]
        assert len(laps) == 3
        assert set(laps) <= set(arms)
        assert (await app.get(run.id)).state == run.state
        won |= set(laps)
    assert won == set(arms)


@pytest.mark.parametrize(
    ("text", "wait", "expected"),
    [
        ("S>a,b a>j b>j,x", Wait(first=1), "'b' also leads to 'x'"),
        ("S>a,b a>j b?j,E", Wait(first=1), "'b' also leads to '__end__'"),
        ("S>a,b,c a>k b>k k>j c>j", Wait(first=1), "meet before it"),
        ("S>a a>j,b b>j", Wait(first=1), "'a' leads straight to it"),
        ("S>a a>j", Wait(first=1), "it is no join"),
        ("S>a,b a>j b>j j?a,E", Wait(first=1), "leads back into an arm"),
        ("S>a,b a>j b>j", Wait(first=3), "only 2 arms"),
        ("S>a,b a>j b>j", Wait(), "needs first= or grace="),
    ],
)
def test_compile_refuses_arms_that_cannot_be_dropped_whole(text, wait, expected):
    with pytest.raises(GraphError, match=expected):
        build(text, nodes={"j": logs("j")}, options={"j": {"wait": wait}}).compile()
