"""Microsoft Agent Framework: `WorkflowBuilder`, with the state as the message. It has no SQLite store."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from agent_framework import (
    Executor,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    handler,
    step,
    workflow,
)

from benchmarks import nodes
from benchmarks.cases import Case, Run, Setup, Table
from benchmarks.nodes import Node, Writes


class Step(Executor):
    """Sends on the state with its node's writes, or ends the run with it if `last(state)`."""

    def __init__(self, name: str, node: Node, last: Callable[[Writes], bool] = lambda state: False) -> None:
        super().__init__(id=name)
        self.node, self.last = node, last

    @handler
    async def one(self, state: dict, ctx: WorkflowContext[dict, dict]) -> None:
        writes = await self.node(state)
        if "items" in writes:
            writes["items"] = state["items"] + writes["items"]
        state = state | writes
        await (ctx.yield_output(state) if self.last(state) else ctx.send_message(state))

    @handler
    async def many(self, states: list[dict], ctx: WorkflowContext[dict, dict]) -> None:
        await self.one(states[0] | {"items": [item for state in states for item in state["items"]]}, ctx)


def always(state: Writes) -> bool:
    return True


def line(graph: WorkflowBuilder, steps: Sequence[Executor]) -> WorkflowBuilder:
    for source, target in pairwise(steps):
        graph.add_edge(source, target)
    return graph


def new_graph(first: Executor) -> WorkflowBuilder:
    return WorkflowBuilder(start_executor=first, max_iterations=1_000_000)


def chained(steps: dict[str, Node]) -> Workflow:
    *others, last = steps
    executors = [*(Step(name, steps[name]) for name in others), Step(last, steps[last], always)]
    return line(new_graph(executors[0]), executors).build()


def forked(arms: Sequence[Sequence[Executor]], latency: float) -> Workflow:
    source, join = Step("fork", nodes.step(lambda state: {}, 0)), Step("join", nodes.join(latency), always)
    graph = new_graph(source).add_fan_out_edges(source, [arm[0] for arm in arms])
    for arm in arms:
        line(graph, arm)
    return graph.add_fan_in_edges([arm[-1] for arm in arms], join).build()


def as_steps(arms: list[dict[str, Node]]) -> list[list[Step]]:
    return [[Step(name, node) for name, node in arm.items()] for arm in arms]


def runner(build: Callable[[], Any], case: Case, start: Callable[[int], Any]) -> Run:
    # A workflow does one run at a time, so each of the runs that go at once gets its own, built beforehand.
    pool = [build() for _ in range(case.runs)]

    async def run(number: int) -> Writes:
        (state,) = (await pool[number % case.runs].run(start(number))).get_outputs()
        return state

    return run


async def chain(case: Case, setup: Setup) -> Run:
    steps = {f"step{place}": nodes.count(case.latency) for place in range(case.size)}
    return runner(lambda: chained(steps), case, lambda number: {"count": 0})


async def loop(case: Case, setup: Setup) -> Run:
    lap = Step("lap", nodes.count(case.latency), lambda state: state["count"] == case.size)
    return runner(new_graph(lap).add_edge(lap, lap).build, case, lambda number: {"count": 0})


async def fan(case: Case, setup: Setup) -> Run:
    arms = nodes.fan_arms(case.size, case.latency)
    return runner(lambda: forked(as_steps(arms), case.latency), case, lambda number: {"items": []})


async def skew(case: Case, setup: Setup) -> Run:
    return runner(lambda: forked(as_steps(nodes.skew_arms()), 0), case, lambda number: {"items": []})


async def skew_nested(case: Case, setup: Setup) -> Run:
    """An arm that is a workflow of its own does not wait for the other arms after each node."""
    arms = [[WorkflowExecutor(chained(arm), id=f"arm{place}")] for place, arm in enumerate(nodes.skew_arms())]
    return runner(lambda: forked(arms, 0), case, lambda number: {"items": []})


async def map_items(case: Case, setup: Setup) -> Run:
    """The functional API, because a node of a graph takes one message at a time."""
    node, join = nodes.per_item(case.latency), nodes.join(case.latency)

    @step(replay_key=str)
    async def one(item: int) -> Writes:
        return await node(None, item)

    @step(replay_key=lambda items: "join")
    async def count(items: list[int]) -> Writes:
        return await join({"items": items})

    @workflow
    async def each(inputs: list[int]) -> Writes:
        items = [item for writes in await asyncio.gather(*map(one, inputs)) for item in writes["items"]]
        return {"items": items} | await count(items)

    return runner(each.build, case, lambda number: list(range(case.size)))


async def ticket(case: Case, setup: Setup) -> Run:
    def build() -> Workflow:
        steps = {name: Step(name, node) for name, node in nodes.ticket(case.latency).items()}
        steps["submit"].last = steps["human"].last = always
        lookups = [steps[name] for name in nodes.LOOKUPS]
        graph = new_graph(steps["classify"]).add_fan_out_edges(steps["classify"], lookups)
        graph.add_fan_in_edges(lookups, steps["join"]).add_edge(steps["join"], steps["verify"])
        graph.add_multi_selection_edge_group(
            steps["verify"], [steps["reply"], steps["human"]], lambda state, targets: [nodes.ticket_route(state)]
        )
        return graph.add_edge(steps["reply"], steps["submit"]).build()

    return runner(build, case, lambda number: nodes.ticket_input(number) | {"items": []})


WORKLOADS: Table = {
    "chain": chain,
    "loop": loop,
    "fan": fan,
    "map": map_items,
    "skew": {"one graph": skew, "sub-workflows": skew_nested},
    "ticket": ticket,
}
