"""LangGraph: `StateGraph` over a TypedDict, with async routers, since it sends sync ones to a thread."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict, get_type_hints

from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import RetryPolicy, Send

from benchmarks import nodes, postgres
from benchmarks.cases import Case, Run, Setup, Table
from benchmarks.libraries import ported
from benchmarks.libraries.starting import python
from benchmarks.nodes import Counter, Items, Node, Pages, Ticket, Writes
from benchmarks.programs import PROGRAMS, Program, program_of


def extend(items: list[str], writes: Sequence[list[str]]) -> list[str]:
    return items + [item for write in writes for item in write]


class DeltaPages(Counter):
    # No periodic full snapshot: the fastest and smallest setting for a run that is never read back.
    items: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=1_000_000)]


async def saving(graph: StateGraph, setup: Setup) -> Any:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    saver = await setup.stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(setup.database)))
    await saver.setup()
    await saver.conn.execute("PRAGMA synchronous=FULL")
    return graph.compile(checkpointer=saver)


async def saving_to_postgres(graph: StateGraph, setup: Setup, way: str) -> Any:
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg import AsyncConnection
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    schema = await postgres.new_schema()
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    options["options"] = f"-c search_path={schema} -c synchronous_commit=on"
    if way == "pool":
        opening = AsyncConnectionPool(postgres.url(), min_size=10, kwargs=options, open=False)
    else:
        opening = await AsyncConnection.connect(postgres.url(), **options)
    saver = AsyncPostgresSaver(await setup.stack.enter_async_context(opening))
    await saver.setup()
    return graph.compile(checkpointer=saver)


async def runner(graph: StateGraph, setup: Setup, start: Callable[[int], Writes], way: str = "") -> Run:
    config = {"recursion_limit": 1_000_000}
    if setup.database is None and not setup.postgres:
        app = graph.compile()
        return lambda number: app.ainvoke(start(number), config)
    app = await (saving_to_postgres(graph, setup, way) if setup.postgres else saving(graph, setup))
    # The default durability starts the next step before the last is saved, which is a weaker promise.
    return lambda number: app.ainvoke(
        start(number), config | {"configurable": {"thread_id": str(number)}}, durability="sync"
    )


def line(graph: StateGraph, steps: dict[str, Any]) -> str:
    """Add steps in a line from the start, and return the last one's name."""
    for name, node in steps.items():
        graph.add_node(name, node)
    for source, target in pairwise([START, *steps]):
        graph.add_edge(source, target)
    return list(steps)[-1]


def looped(schema: type, node: Node, laps: int) -> StateGraph:
    async def route(state: Any) -> str:
        return "lap" if state["count"] < laps else END

    graph = StateGraph(schema).add_node("lap", node).add_edge(START, "lap")
    return graph.add_conditional_edges("lap", route, ["lap", END])


def forked(arms: list[dict[str, Any]], join: Node) -> StateGraph:
    graph = StateGraph(Items)
    ends = [line(graph, arm) for arm in arms]
    return graph.add_node("join", join).add_edge(ends, "join")


def counting(case: Case) -> StateGraph:
    graph = StateGraph(Counter)
    line(graph, {f"step{place}": nodes.count(case.latency) for place in range(case.size)})
    return graph


async def chain(case: Case, setup: Setup) -> Run:
    return await runner(counting(case), setup, lambda number: {"count": 0})


async def loop(case: Case, setup: Setup) -> Run:
    return await runner(looped(Counter, nodes.count(case.latency), case.size), setup, lambda number: {"count": 0})


async def grow(schema: type, case: Case, setup: Setup) -> Run:
    return await runner(looped(schema, nodes.grow(case.latency), case.size), setup, lambda number: {"count": 0})


async def fan(case: Case, setup: Setup) -> Run:
    graph = forked(nodes.fan_arms(case.size, case.latency), nodes.join(case.latency))
    return await runner(graph, setup, lambda number: {"count": 0})


async def skew(case: Case, setup: Setup) -> Run:
    return await runner(forked(nodes.skew_arms(), nodes.join(0)), setup, lambda number: {"count": 0})


async def skew_nested(case: Case, setup: Setup) -> Run:
    """An arm that is a subgraph does not wait for the other arms after each node."""
    arms = []
    for arm in nodes.skew_arms():
        inner = StateGraph(Items)
        arms.append({line(inner, arm): inner.compile()})
    return await runner(forked(arms, nodes.join(0)), setup, lambda number: {})


async def map_items(case: Case, setup: Setup) -> Run:
    node = nodes.per_item(case.latency)

    async def spread(state: Any) -> list[Send]:
        return [Send("item", item) for item in state["inputs"]]

    async def one(item: Any) -> Writes:
        return await node(None, item)

    graph = StateGraph(Items).add_node("item", one).add_node("join", nodes.join(case.latency))
    graph.add_conditional_edges(START, spread, ["item"]).add_edge("item", "join")
    return await runner(graph, setup, lambda number: {"inputs": list(range(case.size))})


def triage(case: Case, **options: Any) -> StateGraph:
    async def route(state: Any) -> str:
        return nodes.ticket_route(state)

    graph = StateGraph(Ticket)
    for name, node in nodes.ticket(case.latency).items():
        graph.add_node(name, node, **options)
    graph.add_edge(START, "classify")
    for name in nodes.LOOKUPS:
        graph.add_edge("classify", name)
    graph.add_edge(list(nodes.LOOKUPS), "join").add_edge("join", "verify").add_edge("reply", "submit")
    return graph.add_conditional_edges("verify", route, ["reply", "human"])


async def ticket(case: Case, setup: Setup, way: str = "") -> Run:
    return await runner(triage(case), setup, nodes.ticket_input, way)


async def everything(case: Case, setup: Setup) -> Run:
    """LangGraph makes no spans, so it is spared those."""
    app = await saving(triage(case, timeout=60, retry_policy=RetryPolicy()), setup)

    async def run(number: int) -> Writes:
        state, heard, config = {"items": []}, 0, {"configurable": {"thread_id": str(number)}}
        async for updates in app.astream(nodes.ticket_input(number), config, stream_mode="updates", durability="sync"):
            for writes in updates.values():
                nodes.apply(state, writes)
                heard += 1
        return state | {"steps_heard": heard}

    return run


async def thread(schema: type, case: Case, setup: Setup) -> Run:
    graph = StateGraph(schema)
    line(graph, {"reply": nodes.reply})
    turn = await runner(graph, setup, lambda number: {"items": []})

    async def run(number: int) -> Writes:
        for _ in range(case.size):
            state = await turn(number)
        return state

    return run


def graph_of(program: Program) -> StateGraph:
    graph = StateGraph(program.schema)
    for name, node in program.nodes.items():
        graph.add_node(name, graph_of(node).compile() if isinstance(node, Program) else node)
    for name in program.nodes:
        sources = program.after.get(name, [START])
        graph.add_edge(sources if len(sources) > 1 else sources[0], name)
    return graph


async def programmed(case: Case, setup: Setup) -> Run:
    program = program_of(case.shape, case.size)
    return await runner(graph_of(program), setup, lambda number: program.input)


async def compiling(case: Case, setup: Setup) -> Run:
    async def run(number: int) -> Writes:
        return {"nodes": len(counting(case).compile().nodes.keys() - {START})}

    return run


async def service(case: Case, setup: Setup) -> Any:
    """The example's own nodes, routers and edges. It is spared their timeouts, retries, error edges and records."""
    from fanin.examples import support_ticket
    from fanin.examples.support_ticket import nodes as steps
    from fanin.examples.support_ticket import people, sending
    from fanin.examples.support_ticket.graph import LOOKUPS, by_category, by_verdict

    def with_context(node: Callable[..., Any]) -> Any:
        async def step(state: Any, runtime: Runtime) -> Writes:
            return await node(state, runtime.context)

        return step

    def on_the_loop(function: Callable[[Any], Any]) -> Any:
        async def route(state: Any) -> Any:
            return function(state)

        return route

    async def call(name: str, tool: Callable[..., Any], *args: Any) -> Any:
        return await tool(*args)

    def sent_directly(key_of: Callable[[Any], str], arguments_of: Callable[[Any], Any], send: Any) -> Any:
        async def node(state: Any, context: Any) -> Writes:
            key = key_of(state)
            receipt = await send(arguments_of(state), key, context)
            return {"idempotency_key": key, "write_status": "confirmed", "external_operation_id": receipt}

        return node

    lists = dict.fromkeys(("checked", "concerns"), Annotated[list[str], operator.add])
    schema = TypedDict("schema", get_type_hints(support_ticket.Ticket) | lists, total=False)
    graph = StateGraph(schema)
    plain = {
        "classify": steps.classify,
        "join": steps.join_evidence,
        "verify": steps.verify,
        "reply": steps.prepare_reply,
        "finish": steps.finish,
    }
    calling = {
        "order": steps.check_order,
        "faq": steps.search_faq,
        "outages": steps.read_outages,
        "device": steps.read_device,
        "refund": sent_directly(sending.refund_key, sending.refund_arguments, sending.pay_refund),
        "submit": sent_directly(sending.reply_key, lambda state: state, sending.send_reply),
        "escalate": people.escalate,
    }
    for name, node in (plain | {name: with_context(node) for name, node in calling.items()}).items():
        graph.add_node(name, node, input_schema=schema)
    graph.add_edge(START, "classify")
    graph.add_conditional_edges("classify", on_the_loop(by_category), ["order", *LOOKUPS, "escalate"])
    graph.add_edge(LOOKUPS, "join").add_edge("join", "verify").add_edge("order", "verify")
    graph.add_conditional_edges("verify", on_the_loop(by_verdict), ["refund", "reply", "escalate"])
    graph.add_edge("refund", "reply").add_edge("reply", "submit").add_edge("submit", "finish")
    app = await saving(graph, setup)

    async def run(input: Writes, *, run_id: str, deps: Any, timeout: float) -> Any:
        context = SimpleNamespace(deps=deps, call=call, error=None, errors={})
        state = await app.ainvoke(input, {"configurable": {"thread_id": run_id}}, context=context, durability="sync")
        return SimpleNamespace(id=run_id, status="done", state=state)

    return SimpleNamespace(run=run)


def names() -> Any:
    """What the ported programs import."""
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import add_messages

    return SimpleNamespace(
        START=START,
        END=END,
        StateGraph=StateGraph,
        Send=Send,
        add_messages=add_messages,
        AsyncSqliteSaver=AsyncSqliteSaver,
    )


WORKLOADS: Table = {
    **ported.workloads(names),
    **dict.fromkeys(PROGRAMS, programmed),
    "everything_sqlite": everything,
    "thread_sqlite": {"plain reducer": partial(thread, Pages), "DeltaChannel": partial(thread, DeltaPages)},
    "compile": compiling,
    "import": python("import langgraph.graph"),
    "chain": chain,
    "loop": loop,
    "fan": fan,
    "map": map_items,
    "skew": {"one graph": skew, "subgraphs": skew_nested},
    "ticket": ticket,
    "chain_sqlite": chain,
    "map_sqlite": map_items,
    "ticket_sqlite": ticket,
    "ticket_postgres": {way: partial(ticket, way=way) for way in ("one connection", "pool")},
    "service_sqlite": service,
    "grow_sqlite": {"plain reducer": partial(grow, Pages), "DeltaChannel": partial(grow, DeltaPages)},
}
