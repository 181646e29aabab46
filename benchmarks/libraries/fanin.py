"""fanin on its defaults, with every check on."""

import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import nodes, postgres
from benchmarks.cases import Case, Run, Setup, Table
from benchmarks.libraries import fanin_grading, fanin_history, ported
from benchmarks.libraries.starting import python
from benchmarks.nodes import Counter, Items, Node, Pages, Ticket, Writes
from benchmarks.programs import PROGRAMS, Program, program_of
from fanin import END, START, App, Limit, PostgresStore, Retry, SQLiteStore, StateGraph
from fanin.events import StepEnded


async def runner(
    graph: StateGraph, setup: Setup, start: Callable[[int], Writes], streamed: bool = False, **options: Any
) -> Run:
    if setup.database:
        options["store"] = await setup.stack.enter_async_context(SQLiteStore(setup.database))
    if setup.postgres:
        store = PostgresStore(postgres.url(), schema=await postgres.new_schema())
        options["store"] = await setup.stack.enter_async_context(store)
    app = graph.compile(**options)

    async def run(number: int) -> Writes:
        return (await app.run(start(number))).state

    async def stream(number: int) -> Writes:
        heard = 0
        async with app.stream(start(number)) as events:
            async for event in events:
                heard += type(event) is StepEnded
        return {**events.run.state, "steps_heard": heard}

    return stream if streamed else run


def line(graph: StateGraph, steps: dict[str, Node]) -> str:
    """Add steps in a line from the start, and return the last one's name."""
    for name, node in steps.items():
        graph.add_node(name, node)
    for source, target in pairwise([START, *steps]):
        graph.add_edge(source, target)
    return list(steps)[-1]


def looped(schema: type, node: Node, laps: int) -> StateGraph:
    graph = StateGraph(schema).add_node("lap", node, max_visits=laps).add_edge(START, "lap")
    return graph.add_conditional_edges("lap", lambda state: "lap" if state["count"] < laps else END, ["lap", END])


def forked(arms: list[dict[str, Node]], join: Node) -> StateGraph:
    graph = StateGraph(Items)
    ends = [line(graph, arm) for arm in arms]
    return graph.add_node("join", join).add_edge(ends, "join").add_edge("join", END)


def chained(steps: dict[str, Any]) -> StateGraph:
    graph = StateGraph(Counter)
    return graph.add_edge(line(graph, steps), END)


def counting(case: Case) -> StateGraph:
    return chained({f"step{place}": nodes.count(case.latency) for place in range(case.size)})


async def chain(case: Case, setup: Setup, **options: Any) -> Run:
    return await runner(counting(case), setup, lambda number: {"count": 0}, **options)


async def chain_nested(case: Case, setup: Setup) -> Run:
    return await runner(chained({"inner": counting(case).compile()}), setup, lambda number: {"count": 0})


async def chain_traced(case: Case, setup: Setup) -> Run:
    from benchmarks.spans import Recorder

    recorder = Recorder()
    traced = await chain(case, setup, tracer_provider=recorder.provider)

    async def run(number: int) -> Writes:
        # One span is the run's own.
        return {**await traced(number), "step_spans": recorder.take() - 1}

    return run


async def loop(case: Case, setup: Setup) -> Run:
    return await runner(looped(Counter, nodes.count(case.latency), case.size), setup, lambda number: {"count": 0})


async def decide(case: Case, setup: Setup) -> Run:
    async def more(state: Counter) -> None:
        return None

    laps = case.size
    graph = StateGraph(Counter).add_node("lap", nodes.count(case.latency), max_visits=laps)
    graph.add_node("more", more, max_visits=laps).add_edge(START, "lap").add_edge("lap", "more")
    graph.add_conditional_edges("more", lambda state: "lap" if state["count"] < laps else END, ["lap", END])
    return await runner(graph, setup, lambda number: {"count": 0})


async def from_file(case: Case, setup: Setup, steps: dict[str, Any], end: list[str]) -> Run:
    from fanin.nodes import load

    with TemporaryDirectory() as folder:
        file = Path(folder, "graph.json")
        file.write_text(
            json.dumps({"state": {"count": "integer"}, "start": next(iter(steps)), "nodes": steps, "end": end})
        )
        graph = load(file, functions={"count": nodes.count(case.latency)})
    return await runner(graph, setup, lambda number: {"count": 0})


async def chain_file(case: Case, setup: Setup) -> Run:
    steps = {f"step{place}": {"type": "function", "function": "count"} for place in range(case.size)}
    return await from_file(case, setup, steps, list(steps)[-1:])


async def decide_file(case: Case, setup: Setup) -> Run:
    ways = {"condition": f"count < {case.size}", "true_next": "lap", "false_next": "END"}
    steps = {
        "lap": {"type": "function", "function": "count", "max_visits": case.size},
        "more": {"type": "decision", **ways, "max_visits": case.size},
    }
    return await from_file(case, setup, steps, [])


async def grow(case: Case, setup: Setup) -> Run:
    return await runner(looped(Pages, nodes.grow(case.latency), case.size), setup, lambda number: {"count": 0})


async def fan(case: Case, setup: Setup) -> Run:
    graph = forked(nodes.fan_arms(case.size, case.latency), nodes.join(case.latency))
    return await runner(graph, setup, lambda number: {})


async def skew(case: Case, setup: Setup) -> Run:
    return await runner(forked(nodes.skew_arms(), nodes.join(0)), setup, lambda number: {})


async def map_items(case: Case, setup: Setup, **options: Any) -> Run:
    graph = StateGraph(Items)
    graph.add_node("item", nodes.per_item(case.latency), each="inputs").add_node("join", nodes.join(case.latency))
    graph.add_edge(START, "item").add_edge("item", "join").add_edge("join", END)
    return await runner(graph, setup, lambda number: {"inputs": list(range(case.size))}, **options)


def triage(case: Case, **defaults: Any) -> StateGraph:
    graph = StateGraph(Ticket, **defaults)
    for name, node in nodes.ticket(case.latency).items():
        graph.add_node(name, node)
    graph.add_edge(START, "classify")
    for name in nodes.LOOKUPS:
        graph.add_edge("classify", name)
    graph.add_edge(list(nodes.LOOKUPS), "join").add_edge("join", "verify")
    graph.add_conditional_edges("verify", nodes.ticket_route, ["reply", "human"])
    return graph.add_edge("reply", "submit").add_edge("submit", END).add_edge("human", END)


async def ticket(case: Case, setup: Setup, **options: Any) -> Run:
    return await runner(triage(case), setup, nodes.ticket_input, **options)


async def everything(case: Case, setup: Setup) -> Run:
    from benchmarks.spans import Recorder

    graph = triage(case, timeout=60, retry=Retry())
    return await runner(graph, setup, nodes.ticket_input, streamed=True, tracer_provider=Recorder().provider)


def graph_of(program: Program) -> StateGraph:
    graph = StateGraph(program.schema)
    for name, node in program.nodes.items():
        graph.add_node(name, graph_of(node).compile() if isinstance(node, Program) else node)
        graph.add_edge(program.after.get(name, START), name)
    return graph.add_edge(name, END)


async def programmed(case: Case, setup: Setup) -> Run:
    program = program_of(case.shape, case.size)
    return await runner(graph_of(program), setup, lambda number: program.input)


async def compiling(case: Case, setup: Setup) -> Run:
    async def run(number: int) -> Writes:
        return {"nodes": len(counting(case).compile().plan.by_name.keys() - {START, END})}

    return run


async def service(case: Case, setup: Setup) -> App:
    from fanin.examples.support_ticket import build_graph

    store = await setup.stack.enter_async_context(SQLiteStore(setup.database))
    # The entry limit is paid for, as in the example, but refuses nobody.
    return build_graph().compile(store=store, limit=Limit(concurrency=case.runs, max_wait=0))


WORKLOADS: Table = {
    **ported.workloads(lambda: import_module("fanin.langgraph")),
    **dict.fromkeys(PROGRAMS, programmed),
    "everything_sqlite": everything,
    "compile": compiling,
    "import": python("import fanin"),
    "command": python("from fanin.cli.main import app; app(['--help'])"),
    "chain": chain,
    "loop": loop,
    "decide": decide,
    "fan": fan,
    "map": map_items,
    "skew": skew,
    "ticket": ticket,
    "chain_sqlite": chain,
    "map_sqlite": map_items,
    "ticket_sqlite": ticket,
    "ticket_postgres": ticket,
    "grow_sqlite": grow,
    "chain_traced": chain_traced,
    "chain_nested": chain_nested,
    "chain_file": chain_file,
    "decide_file": decide_file,
    "chain_streamed": partial(chain, streamed=True),
    "map_streamed": partial(map_items, streamed=True),
    "ticket_streamed": partial(ticket, streamed=True),
    "service_sqlite": service,
    "resume_sqlite": fanin_history.resume,
    "get_sqlite": fanin_history.get,
    "list_sqlite": fanin_history.listing,
    "runs_sqlite": fanin_history.runs_command,
    "show_sqlite": fanin_history.show_command,
    "thread_sqlite": fanin_history.thread,
    "grade": fanin_grading.grade,
}
