"""The tools for a user's own tests: a node alone, a router alone, and many finishing orders."""

import asyncio
import dataclasses
from typing import Annotated, TypedDict

import pytest

from fanin import END, START, BadInput, BadRoute, Command, Retry, RunFailed, Send, StateGraph, Wait, append
from fanin.evals import run_in_orders, run_node, run_router
from fanin.evals.errors import Mismatch
from kit.grading import LARGE, SMALL, Bank, shop


async def test_a_node_runs_alone_on_the_state_that_it_is_given():
    bank = Bank()
    ran = await run_node(shop(), "stock", {**SMALL, "evidence": ["old"]}, deps=bank)
    assert (ran.step.writes, ran.goto) == ({"evidence": ["stock of O-1"]}, [])
    assert ran.state["evidence"] == ["old", "stock of O-1"]
    ran = await run_node(shop(), "pay", SMALL, deps=bank)
    assert ([write.key for write in ran.sent], bank.paid) == (["pay-O-1"], [])
    assert (await run_node(shop(), "ask", {}, answers=[True])).step.writes == {"ask": True}
    with pytest.raises(BadInput, match="Did you mean 'verify'"):
        await run_node(shop(), "verfy", {})


async def test_a_node_alone_keeps_its_retries_and_error_edges_and_raises_its_own_errors():
    async def down(sale):
        raise ConnectionError

    ran = await run_node(shop(stock=down), "stock", SMALL)
    assert (ran.step.attempts, ran.goto) == (2, ["ask"])
    with pytest.raises(KeyError, match="amount"):
        await run_node(shop(), "verify", {})


async def test_loops_items_subgraphs_and_dataclasses_alone():
    @dataclasses.dataclass
    class Count:
        n: int
        items: list[int] = dataclasses.field(default_factory=list)
        seen: Annotated[list[int], append] = dataclasses.field(default_factory=list)

    inner = StateGraph(Count).add_node("map", lambda count, item: {"seen": [item + count.n]}, each="items")
    inner.add_edge(START, "map").add_conditional_edges("map", lambda count: "map" if count.n else END, ["map", END])
    graph = StateGraph(Count).add_node("sub", inner.compile()).add_edge("sub", END)
    graph.add_node("lap", lambda count: Command(update={"n": count.n + 1}, goto="lap"), destinations=["lap", "sub"])
    graph.add_conditional_edges(START, lambda count: [Send("sub", {"n": 1})] if count.n else "lap", ["lap", "sub"])
    ran = await run_node(graph, "lap", {"n": 1})
    assert (ran.state.n, ran.goto) == (2, ["lap"])
    assert (await run_node(graph, "sub/map", {"n": 1, "items": [1, 2]})).state.seen == [2, 3]
    assert (await run_node(graph, "sub", {"n": 0, "items": [5]})).state.seen == [5]
    assert [await run_router(graph, "sub/map", {"n": n}) for n in (0, 1)] == [[END], ["map"]]
    assert [await run_router(graph, START, {"n": n}) for n in (0, 1)] == [["lap"], ["sub"]]


async def test_a_router_runs_without_its_node():
    assert await run_router(shop(), "verify", {**LARGE, "verified": True}) == ["pay"]
    with pytest.raises(BadInput, match="has no router"):
        await run_router(shop(), "price", {})
    graph = StateGraph(dict).add_node("a", lambda state: None).add_edge(START, "a")
    with pytest.raises(BadRoute):
        await run_router(graph.add_conditional_edges("a", lambda state: "b", [END]), "a", {})


class Log(TypedDict):
    log: Annotated[list[str], append]


def fan(node, names="abc", join=None, **options):
    graph = StateGraph(Log).add_node("join", lambda state: None, **join or {}).add_edge("join", END)
    for name in names:
        graph.add_node(name, node, **options).add_edge(START, name).add_edge(name, "join")
    return graph


def sign(state, ctx):
    return {"log": [ctx.node]}


async def test_every_order_is_tried_once_and_a_seed_repeats_them(no_task_left):
    runs = await run_in_orders(fan(sign), {})
    assert len({tuple(each.order) for each in runs}) == len(runs) == 6
    some, again = [[each.order for each in await run_in_orders(fan(sign, "abcde"), {}, orders=4)] for _ in range(2)]
    assert (some, len(some)) == (again, 4)
    assert len(await run_in_orders(shop(), LARGE, make_deps=Bank, answers=[True])) == 2
    no_task_left()


async def test_a_result_that_depends_on_the_order_is_found():
    async def race(state, ctx):
        ctx.deps.append(ctx.node)
        return {"log": [ctx.deps[0]]}

    with pytest.raises(Mismatch, match="The field 'log' depends on the finishing order"):
        await run_in_orders(fan(race), {}, make_deps=list)
    runs = await run_in_orders(fan(sign, join={"wait": Wait(first=1)}), {}, must_agree=False)
    assert {tuple(each.run.state["log"]) for each in runs} == {("a",), ("b",), ("c",)}


async def test_orders_skip_backoff_and_raise_a_failure_that_all_share():
    async def down(state):
        raise ConnectionError

    with pytest.raises(RunFailed, match="ConnectionError"):
        await run_in_orders(fan(down, "ab", retry=Retry(attempts=2, initial=3600, max_wait=3600)), {})


async def test_nodes_that_wait_for_each_other_do_not_hang():
    async def meet(state, ctx):
        await ctx.deps[0].wait()

    [only] = await run_in_orders(fan(meet, "ab"), {}, orders=1, make_deps=lambda: [asyncio.Barrier(2)])
    assert only.run.path == ["a", "b", "join"]
