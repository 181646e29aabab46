"""Long loops, wide maps and large values stay within Temporal's limits, or fail with a reason."""

import asyncio
import itertools
import os
import random

import pytest
from temporalio.api.enums.v1 import EventType

from fanin import END, Retry, RunFailed, Wait
from fanin.temporal import HostError, TooLarge, replay
from fanin.temporal.messages import unpack
from kit.graphs import build
from kit.temporal import both, forever, histories, hosting, server

pytestmark = pytest.mark.services

FULL = bool(os.environ.get("FULL_SIZE"))
"""Set by `make test-temporal-scale`. Otherwise the graphs are small, and the server asks for short histories."""
LAPS, ITEMS = (10_000, 5000) if FULL else (40, 100)


@pytest.fixture(scope="module")
def address():
    short = {"limit.historyCount.suggestContinueAsNew": 100, "history.workflowIdReuseMinimalInterval": '"0s"'}
    short["limit.historySize.error"] = 10_000_000
    with server(**({} if FULL else short)) as address:
        yield address


def noise(size):
    return random.Random(size).randbytes(size)


async def test_long_loop_spans_several_histories(temporal, monkeypatch):
    monkeypatch.setattr("fanin.temporal.workflow.LONG_LOG", LAPS * 3 // 4)
    graph = build(
        "S>a a?a,E",
        {"a": lambda state: "a" if state["laps"] < LAPS else END},
        schema=dict,
        nodes={"a": lambda state: {"laps": state["laps"] + 1}},
        options={"a": {"max_visits": LAPS}},
    )
    run = await both(temporal, graph, {"laps": 0})
    assert len(run.path) == LAPS
    recorded = await histories(temporal, "graph", run.id)
    assert len(recorded) > 2
    await replay(graph.compile(), recorded[1])


async def test_wide_map_does_not_repeat_the_state_for_each_item(temporal):
    async def item(state, number):
        return {"log": [state["title"][number]]}

    graph = build("S>m m>z", nodes={"m": item}, options={"m": {"each": "items"}})
    title = noise(50_000).hex()
    run = await both(temporal, graph, {"title": title, "items": list(range(ITEMS))})
    assert "".join(run.state["log"]) == title[:ITEMS] + "z"
    recorded = await histories(temporal, "graph", run.id)
    assert len(recorded) > 1
    assert sum(event.ByteSize() for history in recorded for event in history.events) < ITEMS * len(title) / 10


async def test_history_may_end_inside_subgraphs_and_beside_a_question(temporal):
    inner = build("S>a a?a,E", {"a": ["a"] * 9 + ["E"]}).compile()
    nodes = {"m": inner, "q": lambda state, ctx: ctx.ask("?")}
    run = await both(temporal, build("S>m,q", nodes=nodes, options={"m": {"each": lambda state: [{}] * 4}}))
    assert (run.status, run.state["log"]) == ("paused", ["a"] * 40)


async def test_history_may_end_during_a_grace_period(temporal):
    slow = build("S>x x?x,E", {"x": ["x"] * 29 + ["E"]}).compile()
    graph = build("S>a,b a>j b>j", nodes={"b": slow}, options={"j": {"wait": Wait(grace=600)}})
    run = await both(temporal, graph)
    assert run.path == ["a", "b", "j"]
    assert len(await histories(temporal, "graph", run.id)) > 1


def laps_without_end():
    return build("S>x x?x,E", {"x": ["x"]}, options={"x": {"max_visits": 10**6}}).compile()


async def test_grace_period_and_timeout_end_what_never_would_however_many_histories_they_span(temporal):
    race, limited = {"j": {"wait": Wait(grace=1.5)}}, {"t": {"timeout": 1.5, "fallback": {"log": ["late"]}}}
    graphs = [
        build("S>a,b a>j b>j", nodes={"b": laps_without_end()}, options=race),
        build("S>a,b,c a>j b>j c>j", nodes={"b": laps_without_end(), "c": forever}, options=race),
        build("S>t", nodes={"t": laps_without_end()}, options=limited),
    ]

    async def log_of(graph):
        async with hosting(temporal, graph.compile()) as client:
            return (await client.run({})).state["log"]

    assert await asyncio.gather(*map(log_of, graphs)) == [["a", "j"], ["a", "j"], ["late"]]


async def test_timeout_of_a_subgraph_that_waits_for_an_answer_is_not_carried_over(temporal):
    inner = build("S>q", nodes={"q": lambda state, ctx: ctx.ask("?")}).compile()
    run = await both(temporal, build("S>s", nodes={"s": inner}, options={"s": {"timeout": 600}}))
    started = (await histories(temporal, "graph", run.id))[-1].events[0].workflow_execution_started_event_attributes
    assert unpack(started.input.payloads[0].data).call.timers == {}


async def test_attempts_of_a_subgraph_count_across_histories(temporal):
    def down(state):
        calls.append(1)
        raise ConnectionError

    calls, retry = [], Retry(attempts=12, initial=0.001, max_wait=0.001)
    app = build("S>s", nodes={"s": build("S>x", nodes={"x": down}).compile()}, options={"s": {"retry": retry}})
    async with hosting(temporal, app.compile()) as client:
        with pytest.raises(RunFailed) as failed:
            await client.run({})
    assert len(calls) == failed.value.run.steps[-1].attempts == 12
    assert len(await histories(temporal, "graph", failed.value.run.id)) > 1


async def test_max_steps_counts_across_histories(temporal):
    async with hosting(temporal, build("S>a a?a,E", {"a": ["a"]}, max_steps=30).compile()) as client:
        with pytest.raises(RunFailed, match="max_steps of 30") as failed:
            await client.run({})
    assert len(failed.value.run.path) == 30
    assert len(await histories(temporal, "graph", failed.value.run.id)) > 1


@pytest.mark.parametrize("limit", ["tasks.WIDTH", "dispatch.MAX_PENDING"])
async def test_steps_past_the_most_at_once_wait(temporal, monkeypatch, limit):
    monkeypatch.setattr(f"fanin.temporal.{limit}", 3)
    graph = build("S>m", nodes={"m": lambda state, item: {"log": [str(item)]}}, options={"m": {"each": "items"}})
    run = await both(temporal, graph, {"items": list(range(7))})
    [history] = await histories(temporal, "graph", run.id)
    changes = {EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED: 1, EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED: -1}
    assert max(itertools.accumulate(changes.get(event.event_type, 0) for event in history.events)) == 3


async def test_history_that_outgrows_the_servers_limit_is_an_error(temporal):
    graph = build("S>m", nodes={"m": lambda state, item: {"log": ["x" * 1_900_000]}}, options={"m": {"each": "items"}})
    async with hosting(temporal, graph.compile()) as client:
        with pytest.raises(HostError, match="history size exceeds limit"):
            await client.run({"items": list(range(7))})


def writing(name, value):
    return lambda state: {name: value}


@pytest.mark.parametrize(
    ("text", "nodes", "reason"),
    [
        ("S>a", {"a": writing("a", bytes(3_000_000))}, "What 'a' wrote, asked or raised takes 3,000,"),
        ("S>a,b a+b>j", {name: writing(name, bytes(1_100_000)) for name in "ab"}, "The state that 'j#1' sees takes"),
        ("S>a a>b", {"a": writing("x", noise(1_100_000)), "b": writing("x", noise(1_100_001))}, "The compressed log"),
    ],
    ids=["a write", "a state", "a log"],
)
async def test_what_is_too_large_fails_the_run(temporal, text, nodes, reason):
    async with hosting(temporal, build(text, schema=dict, nodes=nodes).compile()) as client:
        with pytest.raises(RunFailed, match=reason) as failed:
            await client.run({})
        assert isinstance(failed.value.__cause__, TooLarge)
        assert (await client.get(failed.value.run.id)).status == "failed"


async def test_input_or_answer_that_is_too_large_is_refused(temporal):
    app = build("S>a", schema=dict, nodes={"a": lambda state, ctx: {"a": ctx.ask("?")}}).compile()
    async with hosting(temporal, app) as client:
        with pytest.raises(TooLarge, match="The input takes"):
            await client.run({"a": bytes(3_000_000)})
        run = await client.run({})
        with pytest.raises(TooLarge, match="The answer takes"):
            await client.resume(run.id, answer=bytes(3_000_000))
        assert (await client.resume(run.id, answer=1)).state == {"a": 1}
