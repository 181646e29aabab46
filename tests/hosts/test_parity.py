"""A graph gives the same run on Temporal as it does locally."""

import asyncio
import json
import operator
from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

from fanin import Command, MemoryStore, Retry, RunFailed, Send, Wait, once
from fanin.examples.support_ticket import LocalDesk, build_graph
from kit.graphs import build
from kit.temporal import both, forever, hosting, outline

pytestmark = pytest.mark.services

CASES = json.loads((Path(__file__).parents[1] / "engine" / "joins.json").read_text())


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code


def decline(state):
    raise Declined(code=7)


def flaky(failures):
    async def node(state, ctx):
        ctx.deps[ctx.step_id] += 1
        if ctx.deps[ctx.step_id] <= failures:
            raise ConnectionError("lost")
        return {"log": [ctx.node]}

    return node


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
async def test_join_case(temporal, case):
    run = await both(temporal, build(case["graph"], case.get("routes")))
    assert " ".join(run.state["log"]) == case["log"]


@pytest.mark.parametrize("text", ["My notes stopped syncing on my Android phone.", "Please refund order O-2001."])
async def test_ticket_is_answered(temporal, text):
    ticket = {"text": text, "customer_id": "C-1001"}
    run = await both(temporal, build_graph(outage_timeout=60), ticket, deps=LocalDesk)
    assert (run.status, run.state["write_status"]) == ("done", "confirmed")


async def test_ticket_waits_for_a_person(temporal):
    async def handle(runs, **deps):
        paused = await runs.run({"text": "Please refund order O-2002.", "customer_id": "C-1001"}, **deps)
        done = await runs.resume(paused.id, answer=paused.questions[0].suggestion, **deps)
        assert (paused.status, done.status) == ("paused", "done")
        return outline(paused), outline(done)

    graph = build_graph()
    async with hosting(temporal, graph.compile(), deps=LocalDesk()) as client:
        assert await handle(client) == await handle(graph.compile(store=MemoryStore()), deps=LocalDesk())


async def test_timeout_fallback_and_error_edge(temporal):
    def handle(state, ctx):
        return {"log": [f"{isinstance(ctx.error, Declined)} {ctx.error.code} {ctx.error}"]}

    options = {"a": {"timeout": 0.05, "fallback": {"log": ["late"]}}, "b": {"on_error": {Declined: "h"}}}
    run = await both(temporal, build("S>a,b", nodes={"a": forever, "b": decline, "h": handle}, options=options))
    assert (run.state["log"], run.degraded) == (["late", "True 7 code 7"], ["a#1"])


@pytest.mark.parametrize("subgraph", [False, True])
async def test_retries_wait_a_random_time_up_to_a_growing_bound(temporal, subgraph):
    node = build("S>x x>y", nodes={"y": flaky(3)}).compile() if subgraph else flaky(3)
    graph = build("S>a,b", nodes={"a": node, "b": node}, options={n: {"retry": Retry(4, 0.01)} for n in "ab"})
    run = await both(temporal, graph, deps=Counter)
    delays = [[retry.delay for retry in step.retries] for step in run.steps if step.node in "ab"]
    assert len({*delays[0], *delays[1]}) == 6
    assert all(0 <= delay <= 0.01 * 2**tried for each in delays for tried, delay in enumerate(each))


async def test_map_hands_its_failed_items_to_the_error_edge(temporal):
    def item(state, number):
        return {"log": [f"{state['title']}{6 // number}"]}

    def handle(state, ctx):
        return {"log": [f"{failed.position} {failed.item} {failed.error!r}" for failed in ctx.error.items]}

    options = {"m": {"each": lambda state: state["items"], "on_error": "h"}}
    graph = build("S>m", nodes={"m": item, "h": handle}, options=options)
    run = await both(temporal, graph, {"items": [1, 0, 3], "title": "t"})
    assert run.state["log"][:2] == ["t6", "t2"]
    assert run.state["log"][2].startswith("1 0 ZeroDivisionError")


async def test_sends_commands_and_a_router_after_items(temporal):
    def work(arg):
        return Command(update={"log": [str(arg)]}, goto="x" if arg == (1, 2) else None)

    routes = {"S": lambda state: [Send("w", (1, 2)), Send("w", Decimal(3))], "w": lambda state: "y"}
    graph = build("S?w w?y", routes, nodes={"w": work, "x": None}, options={"w": {"destinations": ["x"]}})
    assert (await both(temporal, graph)).state["log"] == ["(1, 2)", "3", "x", "y"]


async def test_subgraphs_nest_and_take_items(temporal):
    inner = build("S>p,q p>r q>r", nodes={"p": lambda state: {"log": [state["title"]]}}).compile()
    middle = build("S>m", nodes={"m": inner}, options={"m": {"each": lambda state: [{"title": "1"}, {"title": "2"}]}})
    run = await both(temporal, build("S>a a?z", {"a": ["z"]}, nodes={"a": middle.compile()}))
    assert " ".join(run.state["log"]) == "1 q r 2 q r z"


async def test_subgraph_takes_its_timeout_fallback_and_error_edge(temporal):
    nodes = {"a": build("S>x", nodes={"x": forever}).compile(), "b": build("S>x", nodes={"x": decline}).compile()}
    options = {
        "a": {"timeout": 0.5, "fallback": lambda state, error: {"log": [type(error).__name__]}},
        "b": {"on_error": {Declined: "h"}},
    }
    run = await both(temporal, build("S>a,b", nodes={**nodes, "h": None}, options=options))
    assert run.state["log"] == ["TimeoutError", "h"]


@pytest.mark.parametrize("wait", [Wait(first=1), Wait(grace=0.1)])
async def test_race_goes_ahead_and_cancels_the_loser(temporal, wait):
    async def winner(state, ctx):
        await ctx.deps["started"].wait()
        return {"log": ["a"]}

    async def loser(state, ctx):
        ctx.deps["started"].set()
        try:
            await forever(state)
        finally:
            cancelled.append(ctx.step_id)

    cancelled = []
    graph = build("S>a,b a>j b>j", nodes={"a": winner, "b": loser}, options={"j": {"wait": wait}})
    run = await both(temporal, graph, deps=lambda: {"started": asyncio.Event()})
    assert (run.state["log"], cancelled) == (["a", "j"], ["b#1", "b#1"])


@dataclass
class Line:
    price: Decimal
    day: date


@dataclass
class Basket:
    lines: Annotated[list[Line], operator.add] = field(default_factory=list)
    total: Decimal = Decimal(0)


async def test_values_keep_their_types_and_usage_adds_up(temporal):
    def add(basket, ctx):
        ctx.report(input_tokens=5)
        return {"lines": [Line(Decimal("1.10"), date(2024, 1, 2))]}

    def total(basket, ctx):
        return {"total": sum(line.price for line in basket.lines) + ctx.usage.input_tokens}

    run = await both(temporal, build("S>a,b a+b>t", schema=Basket, nodes={"a": add, "b": add, "t": total}))
    assert run.state.total == Decimal("12.20")


class Once(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    title: Annotated[str, once]


def titled(state):
    return {"title": "t"}


FAILING = {
    "an exception": build("S>a a>b", nodes={"b": decline}),
    "an exception in a subgraph": build("S>a", nodes={"a": build("S>x", nodes={"x": decline}).compile()}),
    "a bad write": build("S>a", nodes={"a": lambda state: {"title": 1}}),
    "a bad route": build("S?a", {"S": lambda state: None}),
    "a conflict": build("S>a,b a+b>j", nodes={"a": titled, "b": titled}),
    "a field set twice": build("S>a a>b", schema=Once, nodes={"a": titled, "b": titled}),
    "max_visits": build("S>a a?a,E", {"a": ["a"]}, options={"a": {"max_visits": 2}}),
    "max_steps": build("S>a a>b b>c", max_steps=2),
}


@pytest.mark.parametrize("graph", FAILING.values(), ids=FAILING)
async def test_failure_is_the_same(temporal, graph, request):
    with pytest.raises(RunFailed) as local:
        await graph.compile(store=MemoryStore()).run({}, run_id=request.node.name)
    async with hosting(temporal, graph.compile()) as client:
        with pytest.raises(RunFailed) as hosted:
            await client.run({}, run_id=request.node.name)
    here, there = ((str(e), e.node, e.step_id, outline(e.run)) for e in (local.value, hosted.value))
    assert there == here
    assert isinstance(hosted.value.__cause__, type(local.value.__cause__))
