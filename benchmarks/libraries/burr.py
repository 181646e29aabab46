"""Burr: a graph built once, an application for each run, and `MapActionsAndStates` for parallel work."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any

from burr.core import Action, ApplicationBuilder, Condition, GraphBuilder, State, action
from burr.core.parallelism import MapActionsAndStates, RunnableGraph
from burr.core.persistence import SQLitePersister

from benchmarks import nodes
from benchmarks.cases import Builder, Case, Run, Setup, Table
from benchmarks.libraries.starting import python
from benchmarks.nodes import Node, Writes
from benchmarks.programs import program_of

PRAGMAS = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
Plan = tuple[RunnableGraph, Callable[[int], Writes]]
"""A graph, and the starting state for a run's number."""

# With the sync persister, every branch would log a warning.
logging.getLogger("burr.core.parallelism").setLevel(logging.ERROR)


class SharedPersister(SQLitePersister):
    def copy(self) -> SharedPersister:
        # Burr would open a connection for every branch.
        return self


class Parallel(MapActionsAndStates):
    """Runs every arm on every starting state, and collects their items."""

    def __init__(self, arms: list[RunnableGraph], starts: Callable[[State], Iterable[Writes]]) -> None:
        super().__init__()
        self.arms, self.starts = arms, starts

    def is_async(self) -> bool:
        return True

    def actions(self, state: State, context: Any, inputs: Any) -> Iterable[RunnableGraph]:
        yield from self.arms

    def states(self, state: State, context: Any, inputs: Any) -> Iterable[State]:
        yield from map(State, self.starts(state))

    async def reduce(self, state: State, states: AsyncIterator[State]) -> State:
        return state.update(items=[item async for ended in states for item in ended["items"]])

    @property
    def reads(self) -> list[str]:
        return []

    @property
    def writes(self) -> list[str]:
        return ["items"]


def as_action(node: Node, reads: Sequence[str], writes: Sequence[str]) -> Any:
    @action(reads=list(reads), writes=list(writes))
    async def run(state: State) -> State:
        update = await node(state)
        if "items" in update:
            update["items"] = state.get("items") + update["items"]
        # `append`, `extend` and `update` all deep-copy the field's old value first.
        return state.merge(State(update))

    return run


def line(steps: dict[str, Action]) -> RunnableGraph:
    names = list(steps)
    graph = GraphBuilder().with_actions(**steps).with_transitions(*pairwise(names)).build()
    return RunnableGraph(graph, names[0], [names[-1]])


def looped(lap: Action, laps: int) -> RunnableGraph:
    more = Condition.lmda(lambda state: state["count"] < laps, ["count"])
    graph = GraphBuilder().with_actions(lap=lap, end=as_action(nodes.step(lambda state: {}, 0), [], []))
    return RunnableGraph(graph.with_transitions(("lap", "lap", more), ("lap", "end")).build(), "lap", ["end"])


def forked(arms: list[dict[str, Node]]) -> Parallel:
    lines = [line({name: as_action(node, ["items"], ["items"]) for name, node in arm.items()}) for arm in arms]
    return Parallel(lines, lambda state: [{"items": []}])


def joined(parallel: Parallel, latency: float) -> RunnableGraph:
    return line({"parallel": parallel, "join": as_action(nodes.join(latency), ["items"], ["count"])})


def chain(case: Case) -> Plan:
    steps = {f"step{place}": as_action(nodes.count(case.latency), ["count"], ["count"]) for place in range(case.size)}
    return line(steps), lambda number: {"count": 0}


def loop(case: Case) -> Plan:
    return looped(as_action(nodes.count(case.latency), ["count"], ["count"]), case.size), lambda number: {"count": 0}


def grow(case: Case) -> Plan:
    lap = as_action(nodes.grow(case.latency), ["count", "items"], ["count", "items"])
    return looped(lap, case.size), lambda number: {"count": 0, "items": []}


def fan(case: Case) -> Plan:
    return joined(forked(nodes.fan_arms(case.size, case.latency)), case.latency), lambda number: {}


def skew(case: Case) -> Plan:
    return joined(forked(nodes.skew_arms()), 0), lambda number: {}


def map_items(case: Case) -> Plan:
    node = nodes.per_item(case.latency)
    arm = line({"item": as_action(lambda state: node(state, state["item"]), ["item", "items"], ["items"])})
    parallel = Parallel([arm], lambda state: ({"item": item, "items": []} for item in state["inputs"]))
    return joined(parallel, case.latency), lambda number: {"inputs": list(range(case.size))}


def ticket(case: Case) -> Plan:
    steps = nodes.ticket(case.latency)
    graph = GraphBuilder().with_actions(
        classify=as_action(steps["classify"], ["text"], ["category"]),
        lookups=forked([{name: steps[name]} for name in nodes.LOOKUPS]),
        join=as_action(steps["join"], ["items"], ["count"]),
        verify=as_action(steps["verify"], ["count"], ["verified"]),
        reply=as_action(steps["reply"], ["category", "text"], ["draft"]),
        submit=as_action(steps["submit"], ["draft"], ["sent"]),
        human=as_action(steps["human"], [], ["sent"]),
    )
    graph.with_transitions(
        *pairwise(["classify", "lookups", "join", "verify"]),
        ("verify", "reply", Condition.when(verified=True)),
        ("verify", "human"),
        ("reply", "submit"),
    )
    runnable = RunnableGraph(graph.build(), "classify", ["submit", "human"])
    return runnable, nodes.ticket_input


def programmed(field: str, case: Case) -> Plan:
    """A line of steps that write `field`, of which the last may count it instead."""
    program = program_of(case.shape, case.size)
    *others, last = program.nodes
    steps = {name: as_action(program.nodes[name], [field], [field]) for name in others}
    return line(steps | {last: as_action(program.nodes[last], [field], ["count"])}), lambda number: program.input


async def runner(plan: Callable[[Case], Plan], case: Case, setup: Setup, *, on_thread: bool = False) -> Run:
    runnable, start = plan(case)
    persister = None
    if setup.database and on_thread:
        from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister

        persister = await setup.stack.enter_async_context(AsyncSQLitePersister.from_values(str(setup.database)))
        await persister.connection.executescript(PRAGMAS)
        await persister.initialize()
    elif setup.database:
        persister = SharedPersister(str(setup.database))
        setup.stack.enter_context(closing(persister.connection)).executescript(PRAGMAS)
        persister.initialize()

    async def run(number: int) -> State:
        builder = ApplicationBuilder().with_graph(runnable.graph).with_entrypoint(runnable.entrypoint)
        builder.with_state(State(start(number))).with_identifiers(app_id=str(number))
        if persister:
            builder.with_state_persister(persister)
        app = await builder.abuild() if on_thread else builder.build()
        _, _, state = await app.arun(halt_after=runnable.halt_after)
        return state

    return run


def saved(plan: Callable[[Case], Plan]) -> dict[str, Builder]:
    return {"sync persister": partial(runner, plan), "async persister": partial(runner, plan, on_thread=True)}


WORKLOADS: Table = {
    "fields": partial(runner, partial(programmed, "count")),
    **dict.fromkeys(["edit", "rewrite"], partial(runner, partial(programmed, "sections"))),
    **dict.fromkeys(["history", "reducer"], partial(runner, partial(programmed, "items"))),
    "import": python("import burr.core"),
    "chain": partial(runner, chain),
    "loop": partial(runner, loop),
    "fan": partial(runner, fan),
    "map": partial(runner, map_items),
    "skew": partial(runner, skew),
    "ticket": partial(runner, ticket),
    "chain_sqlite": saved(chain),
    "map_sqlite": saved(map_items),
    "ticket_sqlite": saved(ticket),
    "grow_sqlite": saved(grow),
}
