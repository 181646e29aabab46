"""pydantic-graph: `GraphBuilder` over one mutable dict. It has no store."""

from collections.abc import Callable
from itertools import groupby, pairwise
from typing import Any

from pydantic_graph import GraphBuilder, Step, StepContext, reduce_null

from benchmarks import nodes
from benchmarks.cases import Case, Run, Setup, Table
from benchmarks.libraries.starting import python
from benchmarks.nodes import Node, Writes, apply
from benchmarks.programs import program_of


def new_graph() -> GraphBuilder:
    return GraphBuilder(name="bench", state_type=dict, auto_instrument=False)


def add(graph: GraphBuilder, name: str, node: Node) -> Step:
    """Add a step that writes to the shared state, and hands the state to whatever routes after it."""

    async def step(ctx: StepContext) -> Writes:
        return apply(ctx.state, await node(ctx.state))

    return graph.step(step, node_id=name)


def link(graph: GraphBuilder, *steps: Any) -> None:
    for source, target in pairwise(steps):
        graph.add_edge(source, target)


def fork(graph: GraphBuilder, source: Any, arms: list[list[Step]], join: Step) -> None:
    barrier = graph.join(reduce_null, initial=None)
    graph.add(graph.edge_from(source).to(*(arm[0] for arm in arms)))
    for arm in arms:
        link(graph, *arm, barrier)
    link(graph, barrier, join)


def runner(graph: GraphBuilder, start: Callable[[int], Writes], inputs: Any = None) -> Run:
    app = graph.build()

    async def run(number: int) -> Writes:
        state = start(number)
        await app.run(state=state, inputs=inputs, infer_name=False)
        return state

    return run


def forked(arms: list[dict[str, Node]], latency: float) -> Run:
    graph = new_graph()
    join = add(graph, "join", nodes.join(latency))
    fork(graph, graph.start_node, [[add(graph, name, node) for name, node in arm.items()] for arm in arms], join)
    link(graph, join, graph.end_node)
    return runner(graph, lambda number: {"items": []})


async def chain(case: Case, setup: Setup) -> Run:
    graph = new_graph()
    steps = [add(graph, f"step{place}", nodes.count(case.latency)) for place in range(case.size)]
    link(graph, graph.start_node, *steps, graph.end_node)
    return runner(graph, lambda number: {"count": 0})


async def loop(case: Case, setup: Setup) -> Run:
    graph = new_graph()
    lap = add(graph, "lap", nodes.count(case.latency))
    again = graph.match(dict, matches=lambda state: state["count"] < case.size).to(lap)
    link(graph, graph.start_node, lap, graph.decision().branch(again).branch(graph.match(dict).to(graph.end_node)))
    return runner(graph, lambda number: {"count": 0})


async def fan(case: Case, setup: Setup) -> Run:
    return forked(nodes.fan_arms(case.size, case.latency), case.latency)


async def skew(case: Case, setup: Setup) -> Run:
    return forked(nodes.skew_arms(), 0)


async def map_items(case: Case, setup: Setup) -> Run:
    graph, node = new_graph(), nodes.per_item(case.latency)

    @graph.step
    async def item(ctx: StepContext) -> None:
        apply(ctx.state, await node(ctx.state, ctx.inputs))

    graph.add_mapping_edge(graph.start_node, item)
    join = add(graph, "join", nodes.join(case.latency))
    link(graph, item, graph.join(reduce_null, initial=None), join, graph.end_node)
    return runner(graph, lambda number: {"items": []}, inputs=list(range(case.size)))


async def ticket(case: Case, setup: Setup) -> Run:
    graph = new_graph()
    steps = {name: add(graph, name, node) for name, node in nodes.ticket(case.latency).items()}
    link(graph, graph.start_node, steps["classify"])
    fork(graph, steps["classify"], [[steps[name]] for name in nodes.LOOKUPS], steps["join"])
    reply = graph.match(dict, matches=lambda state: nodes.ticket_route(state) == "reply").to(steps["reply"])
    route = graph.decision().branch(reply).branch(graph.match(dict).to(steps["human"]))
    link(graph, steps["join"], steps["verify"], route)
    link(graph, steps["reply"], steps["submit"], graph.end_node)
    link(graph, steps["human"], graph.end_node)
    return runner(graph, lambda number: nodes.ticket_input(number) | {"items": []})


async def mesh(case: Case, setup: Setup) -> Run:
    program, graph = program_of(case.shape, case.size), new_graph()
    source = graph.start_node
    for _, layer in groupby(program.nodes, program.after.get):
        arms = [[add(graph, name, program.nodes[name])] for name in layer]
        barrier = add(graph, f"after {arms[0][0].id}", nodes.step(lambda state: {}, 0))
        fork(graph, source, arms, barrier)
        source = barrier
    link(graph, source, graph.end_node)
    return runner(graph, lambda number: {"items": []})


async def on_class(case: Case, setup: Setup) -> Run:
    program, graph = program_of(case.shape, case.size), new_graph()

    def setting(name: str, node: Node) -> Step:
        async def step(ctx: StepContext) -> None:
            ctx.state.count = (await node(ctx.state))["count"]

        return graph.step(step, node_id=name)

    link(graph, graph.start_node, *(setting(name, node) for name, node in program.nodes.items()), graph.end_node)
    return runner(graph, lambda number: program.schema(**program.input))


WORKLOADS: Table = {
    "mesh": mesh,
    "dataclass": on_class,
    "pydantic": on_class,
    "import": python("import pydantic_graph"),
    "chain": chain,
    "loop": loop,
    "fan": fan,
    "map": map_items,
    "skew": skew,
    "ticket": ticket,
}
