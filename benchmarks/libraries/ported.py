"""LangGraph programs that run unchanged on LangGraph and on `fanin.langgraph`. `lg` is the module that they import."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from benchmarks import nodes
from benchmarks.cases import Case, Run, Setup, Table
from benchmarks.nodes import Writes

Step = Callable[[Callable[[Any], Any]], Any]
"""Makes a node or a router of a plain function."""


class State(TypedDict, total=False):
    items: Annotated[list[int], operator.add]
    count: int


def count(state: State) -> Writes:
    return {"count": state["count"] + 1}


def join(state: State) -> Writes:
    return {"count": len(state["items"])}


def chain(lg: Any, size: int, node: Step, router: Step) -> Any:
    graph, names = lg.StateGraph(State), [f"step{place}" for place in range(size)]
    for source, name in pairwise([lg.START, *names]):
        graph.add_node(name, node(count)).add_edge(source, name)
    return graph


def loop(lg: Any, size: int, node: Step, router: Step) -> Any:
    graph = lg.StateGraph(State).add_node("lap", node(count)).add_edge(lg.START, "lap")
    return graph.add_conditional_edges("lap", router(lambda state: "lap" if state["count"] < size else lg.END))


def fan(lg: Any, size: int, node: Step, router: Step) -> Any:
    graph, names = lg.StateGraph(State), [f"branch{item}" for item in range(size)]
    for item, name in enumerate(names):
        graph.add_node(name, node(lambda state, item=item: {"items": [item]})).add_edge(lg.START, name)
    return graph.add_node("join", node(join)).add_edge(names, "join")


def map_items(lg: Any, size: int, node: Step, router: Step) -> Any:
    graph = lg.StateGraph(State).add_node("item", node(lambda item: {"items": [item]})).add_node("join", node(join))
    spread = router(lambda state: [lg.Send("item", item) for item in range(size)])
    return graph.add_conditional_edges(lg.START, spread, ["item"]).add_edge("item", "join")


def agent(lg: Any, size: int, node: Step, router: Step) -> Any:
    from langchain_core.messages import AIMessage, ToolMessage

    class Chat(TypedDict):
        messages: Annotated[list[Any], lg.add_messages]
        count: int

    def model(state: Chat) -> Writes:
        done = len(state["messages"]) // 2
        calls = [{"name": "search", "args": {"page": done}, "id": f"call{done}"}] if done < size else []
        return {"messages": [AIMessage("" if calls else "Found it.", tool_calls=calls)], "count": done}

    def tools(state: Chat) -> Writes:
        return {"messages": [ToolMessage("a page", tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}

    graph = lg.StateGraph(Chat).add_node("model", node(model)).add_node("tools", node(tools))
    graph.add_edge(lg.START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges(
        "model", router(lambda state: "tools" if state["messages"][-1].tool_calls else lg.END)
    )


async def build(imported: Callable[[], Any], program: Any, sync: bool, case: Case, setup: Setup) -> Run:
    def plain(fn: Any) -> Any:
        return fn

    lg, saver = imported(), None
    steps = (plain, plain) if sync else (partial(nodes.step, latency=case.latency), partial(nodes.step, latency=0))
    if setup.database is not None:
        saver = await setup.stack.enter_async_context(lg.AsyncSqliteSaver.from_conn_string(str(setup.database)))
        if hasattr(saver, "conn"):  # LangGraph's. fanin's store has this setting already.
            await saver.setup()
            await saver.conn.execute("PRAGMA synchronous=FULL")
    app = program(lg, case.size, *steps).compile(checkpointer=saver)
    given = {"messages": [("user", "Find it.")]} if program is agent else {"count": 0}

    async def run(number: int) -> Any:
        config = {"recursion_limit": 1_000_000, "configurable": {"thread_id": str(number)}}
        if sync:
            return app.invoke(given, config)
        return await app.ainvoke(given, config, durability="sync" if saver else None)

    return run


def workloads(imported: Callable[[], Any]) -> Table:
    programs = {"chain": chain, "loop": loop, "fan": fan, "map": map_items, "agent": agent}
    return {
        f"ported_{shape}{mode}": partial(build, imported, program, mode == "_sync")
        for shape, program in programs.items()
        for mode in ("", "_sqlite", "_sync")
    }
