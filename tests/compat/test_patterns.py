"""Programs in LangGraph's usual patterns. Each runs on both libraries, and what it reports must be equal."""

import asyncio
import inspect
import operator
import sqlite3
import tempfile
import threading
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.graph.message import add_messages as their_add_messages
from pydantic import BaseModel

PROGRAMS = []
T = {"configurable": {"thread_id": "t"}}


def program(fn):
    PROGRAMS.append(fn)
    return fn


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    n: int
    text: str


def says(name):
    return lambda state: {"log": [name]}


def sees(name):
    return lambda state: {"log": [f"{name} saw {'+'.join(state['log'])}"]}


def build(lg, edges, schema=Log, **nodes):
    """Makes a graph from paths such as "S>a>b b>E". A node that isn't given logs its name."""
    graph = lg.StateGraph(schema)
    paths = [[{"S": lg.START, "E": lg.END}.get(n, n) for n in path.split(">")] for path in edges.split()]
    for name in sorted({n for path in paths for n in path}.union(nodes) - {lg.START, lg.END}):
        fn = nodes.get(name, says(name))
        fn, options = fn if isinstance(fn, tuple) else (fn, {})
        graph.add_node(name, fn, **options)
    for path in paths:
        for source, target in pairwise(path):
            graph.add_edge(source, target)
    return graph


def saved(lg, edges, schema=Log, **nodes):
    return build(lg, edges, schema, **nodes).compile(checkpointer=lg.InMemorySaver())


def plain(value):
    """Drops what is random: the ids of messages and interrupts."""
    if isinstance(value, dict):
        return {k: plain(v) for k, v in value.items()}
    if type(value).__name__ == "StateSnapshot":
        tasks = [(task.name, plain(task.interrupts)) for task in value.tasks]
        return plain(value.values), value.next, plain(value.interrupts), tasks
    if isinstance(value, list | tuple):
        return type(value)(plain(v) for v in value)
    if type(value).__name__ == "Interrupt":
        return "interrupt", value.value
    if type(value).__name__.endswith("Message"):
        return type(value).__name__, value.content, getattr(value, "tool_calls", None), value.id is not None
    return value


def watch(app, input, config=None, **options):
    """The result and the chunks of both state modes, from three runs."""
    streams = [list(app.stream(input, config, stream_mode=mode, **options)) for mode in ("values", "updates")]
    return [app.invoke(input, config, **options), *streams]


def turns(app, *inputs, config=T):
    """The result and the snapshot after each call on one thread."""
    return [(app.invoke(input, config, durability="sync"), app.get_state(config)) for input in inputs]


def raised(call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def asks(lg, question):
    return lambda state: {"log": [f"{question} {lg.interrupt(question)}"]}


def fails(times, error=ConnectionError):
    calls = []

    def node(state):
        calls.append(1)
        if len(calls) <= times:
            raise error("down")
        return {"n": len(calls)}

    return node


# Building and routing


@program
def chain(lg):
    return watch(build(lg, "S>a>b>c>E").compile(), {"log": ["in"], "n": 1})


@program
def last_node_needs_no_edge_and_may_write_nothing(lg):
    return watch(build(lg, "S>a>b>c>d", b=lambda s: None, c=lambda s: {}).compile(), {"n": 1})


@program
def builder_shorthands(lg):
    def first(state):
        return {"n": 1}

    def second(state):
        return {"n": state["n"] + 1}

    def third(state):
        return {"text": str(state["n"])}

    graph = lg.StateGraph(Log).add_sequence([first, ("two", second)]).add_node(third).add_edge("two", "third")
    return watch(graph.set_entry_point("first").set_finish_point("third").compile(name="steps"), {"n": 0})


@program
def routers_in_each_form(lg):
    def typed(state) -> Literal["b", "c"]:
        return "b" if state["n"] else "c"

    forms = [(typed,), (lambda s: typed(s),), (typed, ["b", "c"]), (lambda s: bool(s["n"]), {True: "b", False: "c"})]
    apps = [build(lg, "S>a b>E c>E").add_conditional_edges("a", *form).compile() for form in forms]
    return [watch(app, {"n": n}) for app in apps for n in (0, 1)]


@program
def conditional_entry(lg):
    app = build(lg, "b>E c>E").set_conditional_entry_point(lambda s: s["text"]).compile()
    return [watch(app, {"text": text}) for text in ("b", "c", lg.END)]


@program
def router_picks_several(lg):
    graph = build(lg, "S>a b>e c>e d>e", e=sees("e"))
    return graph.add_conditional_edges("a", lambda s: ["b", "d"]).compile().invoke({})


@program
def router_beside_an_edge_and_another_router(lg):
    graph = build(lg, "S>a>b c d").add_conditional_edges("a", lambda s: "c", ["c"])

    def other(state):
        return "d"

    return graph.add_conditional_edges("a", other, ["d"]).compile().invoke({})


@program
async def async_router_that_takes_config(lg):
    async def route(state, config):
        return config["configurable"]["way"]

    app = build(lg, "S>a b c").add_conditional_edges("a", route).compile()
    return [await app.ainvoke({}, {"configurable": {"way": way}}) for way in "bc"]


@program
def evaluator_loop(lg):
    graph = build(lg, "S>write>judge", write=lambda s: {"n": s["n"] + 1, "log": ["draft"]})
    graph.add_conditional_edges("judge", lambda s: "write" if s["n"] < 3 else lg.END)
    return watch(graph.compile(), {"n": 0})


@program
def loop_with_a_fan_inside(lg):
    graph = build(lg, "S>a>b>d a>c>d", d=lambda s: {"n": len(s["log"])})
    return graph.add_conditional_edges("d", lambda s: "a" if s["n"] < 9 else lg.END).compile().invoke({})


@program
def recursion_limit(lg):
    def ends(laps, limit):
        graph = build(lg, "S>a", a=lambda s: {"n": s["n"] + 1})
        graph.add_conditional_edges("a", lambda s: "a" if s["n"] < laps else lg.END)
        try:
            return graph.compile().invoke({"n": 0}, {"recursion_limit": limit} if limit else None)
        except lg.GraphRecursionError:
            return "too deep"

    return [ends(5, limit) for limit in (3, 4, 6, 7)], ends(150, None)


@program
def endless_loop_of_plain_edges(lg):
    error = raised(build(lg, "S>a>b>a").compile().invoke, {}, {"recursion_limit": 6})
    return isinstance(error, lg.GraphRecursionError), isinstance(error, RecursionError)


@program
def command_routes(lg):
    def typed(state) -> lg.Command[Literal["b", "c"]]:
        return lg.Command(update={"log": ["a"]}, goto="c")

    def bare(state):
        return typed(state)

    nodes = [typed, bare, (bare, {"destinations": ("b", "c")}), (bare, {"destinations": {"b": "no", "c": "yes"}})]
    return [watch(build(lg, "S>a b c", a=a).compile(), {"n": 0}) for a in nodes]


@program
def goto_adds_to_edges(lg):
    return build(lg, "S>a>b c", a=lambda s: lg.Command(goto="c")).compile().invoke({})


@program
def destinations_are_only_a_hint(lg):
    return build(lg, "S>a b c", a=(lambda s: lg.Command(goto="c"), {"destinations": ("b",)})).compile().invoke({})


@program
def node_returns_several_commands(lg):
    def a(state):
        return [lg.Command(update={"log": ["x"]}), lg.Command(update={"log": ["y"], "n": 1}, goto="b")]

    return build(lg, "S>a b", a=a).compile().invoke({})


@program
def supervisor(lg):
    def boss(state):
        return lg.Command(goto=["web", "math", "web", lg.END][len(state["log"])])

    def worker(name):
        return lambda s: lg.Command(update={"log": [name]}, goto="boss")

    return watch(build(lg, "S>boss", boss=boss, web=worker("web"), math=worker("math")).compile(), {"log": []})


@program
def bad_graphs_are_value_errors(lg):
    calls = [
        lambda: build(lg, "S>a").add_edge("a", "nowhere").compile(),
        lambda: build(lg, "a>b").compile(),
        lambda: build(lg, "S>a").add_node("a", says("a")),
        lambda: build(lg, "S>a").add_node(lg.END, says("a")),
    ]
    return [isinstance(raised(call), ValueError) for call in calls]


# Parallel work


@program
def diamond(lg):
    return build(lg, "S>a>b>d a>c>d", b=sees("b"), c=sees("c"), d=sees("d")).compile().invoke({})


@program
def parallel_writes_merge_in_name_order(lg):
    graph = lg.StateGraph(Log)
    for name in ("z", "m", "a"):
        graph.add_node(name, says(name)).add_edge(lg.START, name)
    return graph.compile().invoke({})


@program
def parallel_streams(lg):
    _, values, updates = watch(build(lg, "S>a>b>d a>c>d").compile(), {"n": 0})
    return values, sorted(updates, key=str)


@program
def join_of_a_list(lg):
    return build(lg, "S>a>b S>c d", d=sees("d")).add_edge(["b", "c"], "d").compile().invoke({})["log"][-1].count("+")


@program
def deferred_join(lg):
    return sorted(build(lg, "S>a>b>b2>d a>c>d", d=(says("d"), {"defer": True})).compile().invoke({})["log"])


@program
def deferred_node_waits_for_unrelated_work(lg):
    graph = build(lg, "S>a>z S>b>c>d", z=(lambda s: {"n": len(s["log"])}, {"defer": True}))
    return graph.compile().invoke({})["n"]


@program
def map_reduce(lg):
    def run(targets, count):
        graph = build(lg, "S>a work>sum", work=lambda s: {"log": [f"w{s['item']}"]}, sum=sees("sum"))
        graph.add_conditional_edges("a", lambda s: [lg.Send("work", {"item": i}) for i in range(s["n"])], targets)
        return graph.compile().invoke({"n": count})

    return [run(targets, count) for targets in (None, ["work"]) for count in (0, 1, 12)]


@program
def sends_stream_one_update_each(lg):
    graph = build(lg, "work", work=lambda item: {"log": [item]})
    graph.add_conditional_edges(lg.START, lambda s: [lg.Send("work", item) for item in "xyz"])
    result, values, updates = watch(graph.compile(), {"n": 0})
    return result, values, sorted(updates, key=str)


@program
def sends_from_a_command(lg):
    def a(state):
        return lg.Command(goto=[lg.Send("b", {"log": [x]}) for x in "xy"])

    return build(lg, "S>a b>c", a=a, b=sees("b")).compile().invoke({})


@program
def sent_steps_route_on(lg):
    graph = build(lg, "S>a b c d", b=lambda item: lg.Command(update={"log": [item]}, goto="c" if item < "z" else "d"))
    return graph.add_conditional_edges("a", lambda s: [lg.Send("b", x) for x in "xyz"]).compile().invoke({})


@program
def conflict_is_an_invalid_update(lg):
    app = build(lg, "S>a S>b", a=lambda s: {"n": 1}, b=lambda s: {"n": 2}).compile()
    return isinstance(raised(app.invoke, {}), lg.InvalidUpdateError)


@program
def node_that_returns_no_dict_is_an_invalid_update(lg):
    return isinstance(raised(build(lg, "S>a", a=lambda s: "text").compile().invoke, {}), lg.InvalidUpdateError)


@program
async def max_concurrency(lg):
    live, peaks = [], []

    async def work(item):
        live.append(item)
        for _ in range(20):
            await asyncio.sleep(0)
        peaks.append(len(live))
        live.remove(item)
        return {"log": [item]}

    graph = build(lg, "work", work=work).add_conditional_edges(
        lg.START, lambda s: [lg.Send("work", i) for i in "abcde"]
    )
    return await graph.compile().ainvoke({}, {"max_concurrency": 2}), max(peaks)


@program
def sync_branches_run_at_once(lg):
    barrier = threading.Barrier(2, timeout=10)

    def meet(state):
        return {"log": [barrier.wait() >= 0]}

    return build(lg, "S>a S>b", a=meet, b=meet).compile().invoke({})


@program
def batch(lg):
    app = build(lg, "S>a", a=lambda s, config: {"n": 6 // s["n"], "text": config["configurable"].get("k")}).compile()
    configs = [{"configurable": {"k": k}} for k in "xy"]
    mixed = app.batch([{"n": 0}, {"n": 2}], return_exceptions=True)
    failure = raised(app.batch, [{"n": 1}, {"n": 0}])
    return app.batch([{"n": 1}, {"n": 2}], configs), type(mixed[0]), mixed[1], type(failure), app.batch([])


@program
async def async_calls(lg):
    async def a(state):
        return {"n": state["n"] * 2}

    app = build(lg, "S>a>b", a=a).compile()
    chunks = [chunk async for chunk in app.astream({"n": 2})]
    return await app.ainvoke({"n": 1}), await app.abatch([{"n": 3}, {"n": 4}], {"max_concurrency": 1}), chunks


@program
async def invoke_inside_a_running_loop(lg):
    return watch(build(lg, "S>a").compile(), {"n": 1})


# State


@program
def values_are_not_type_checked(lg):
    return build(lg, "S>a", a=lambda s: {"n": "three", "text": None}).compile().invoke({"n": 1.5})


@program
def overwrite(lg):
    return build(lg, "S>a>b>c", b=lambda s: {"log": lg.Overwrite(["fresh"])}).compile().invoke({"log": ["in"]})


@program
def custom_reducers(lg):
    def extend(old, new):
        old.extend(new)
        return old

    class State(TypedDict):
        best: Annotated[int, lambda old, new: max(old, new)]
        seen: Annotated[set, operator.or_]
        words: Annotated[str, operator.add]
        items: Annotated[list, extend]
        maybe: Annotated[list | None, lambda old, new: (old or []) + [new]]
        unused: Annotated[dict, operator.or_]

    def node(n):
        return lambda s: {"best": n, "seen": {n}, "words": str(n), "items": [n]}

    return build(lg, "S>a>b>c", State, a=node(5), b=node(2), c=lambda s: {"maybe": 1}).compile().invoke({"maybe": [0]})


@program
def node_returns_the_state_that_it_changed(lg):
    def a(state):
        state["n"] += 1
        return state

    return watch(build(lg, "S>a>b", a=a).compile(), {"n": 1, "log": ["in"]})


@program
def input_output_and_private_schemas(lg):
    class In(TypedDict):
        question: str

    class Out(TypedDict):
        answer: str

    class Whole(In, Out):
        notes: str

    class Private(TypedDict):
        secret: str

    def think(state: In):
        return {"secret": f"{sorted(state)}", "notes": "n"}

    def tell(state: Private):
        return {"answer": f"{state}"}

    graph = lg.StateGraph(Whole, input_schema=In, output_schema=Out).add_sequence([think, tell])
    graph.add_node("peek", lambda s: {"notes": f"{s}"}, input_schema=Out).add_edge("tell", "peek")
    return watch(graph.add_edge(lg.START, "think").compile(), {"question": "q"})


@program
def dataclass_state(lg):
    @dataclass
    class State:
        n: int
        text: str = "default"
        log: Annotated[list, operator.add] = field(default_factory=list)

    app = build(lg, "S>a>b", State, a=lambda s: {"log": [s.text], "n": s.n + 1}).compile()
    return watch(app, {"n": 1}), app.invoke(State(2, "given"))


@program
def pydantic_state(lg):
    class State(BaseModel):
        n: int
        text: str = "default"

    app = build(lg, "S>a>b", State, a=lambda s: {"n": s.n + 1}, b=lambda s: State(n=s.n, text=s.text * 2)).compile()
    return app.invoke({"n": 1}), app.invoke(State(n=5)), app.invoke({"n": "7"}), type(raised(app.invoke, {"n": "x"}))


@program
def config_and_runtime(lg):
    @dataclass
    class Context:
        user: str

    def a(state, config: RunnableConfig):
        return {"log": [config["configurable"]["model"], config["metadata"]["langgraph_node"]]}

    def b(state, runtime: lg.Runtime[Context]):
        return {"log": [runtime.context.user]}

    app = lg.StateGraph(Log, context_schema=Context).add_sequence([a, b]).add_edge(lg.START, "a").compile()
    return [app.invoke({}, {"configurable": {"model": "m"}}, context=c) for c in (Context("ann"), {"user": "bo"})]


@program
def custom_stream(lg):
    def a(state):
        lg.get_stream_writer()({"progress": 1})
        return {"n": 1}

    def b(state, writer):
        writer("from the parameter")

    def c(state, runtime):
        runtime.stream_writer("from the runtime")

    app = build(lg, "S>a>b>c", a=a, b=b, c=c).compile()
    modes = ["custom", ["custom"], ["updates", "custom", "values"]]
    return app.invoke({}), [list(app.stream({"n": 0}, stream_mode=mode)) for mode in modes]


@program
async def runnables_as_nodes_and_routers(lg):
    pipeline = RunnableLambda(lambda s: s["n"] + 1) | RunnableLambda(
        lambda n, config: {"n": n * config["configurable"]["by"]}
    )
    app = (
        build(lg, "S>a b", a=pipeline).add_conditional_edges("a", RunnableLambda(lambda s: "b", name="route")).compile()
    )
    config = {"configurable": {"by": 10}}
    return app.invoke({"n": 1}, config), await app.ainvoke({"n": 2}, config)


# Failures


@program
def node_error_reaches_the_caller(lg):
    app = build(lg, "S>a>b", b=fails(9, KeyError)).compile()
    chunks = []
    return repr(raised(app.invoke, {})), repr(raised(chunks.extend, app.stream({}))), chunks


@program
def retry_policy(lg):
    def run(node, **options):
        policy = lg.RetryPolicy(initial_interval=0.001, jitter=False, **options)
        try:
            return build(lg, "S>a", a=(node, {"retry_policy": policy})).compile().invoke({})
        except Exception as error:
            return type(error)

    class Odd(Exception):
        pass

    return [
        run(fails(2)),
        run(fails(3)),
        run(fails(3), max_attempts=4),
        run(fails(1, ValueError)),
        run(fails(1, Odd)),
        run(fails(1, ValueError), retry_on=ValueError),
        run(fails(1, KeyError), retry_on=[ValueError, KeyError]),
        run(fails(1), retry_on=lambda error: "up" in str(error)),
    ]


@program
def several_retry_policies(lg):
    policies = [
        lg.RetryPolicy(0.001, max_attempts=n, jitter=False, retry_on=e) for n, e in [(2, KeyError), (4, OSError)]
    ]
    first, second = (
        build(lg, "S>a", a=(fails(3, e), {"retry_policy": policies})).compile() for e in (KeyError, OSError)
    )
    return type(raised(first.invoke, {})), second.invoke({})


@program
async def timeout(lg):
    async def hang(state):
        await asyncio.Event().wait()

    with pytest.raises(lg.NodeTimeoutError) as caught:
        await build(lg, "S>a", a=(hang, {"timeout": 0.01})).compile().ainvoke({})
    return caught.value.node


@program
def error_handler(lg):
    def recover(state, error: lg.NodeError):
        return {"log": [f"{error.node}: {error.error}"]}

    def reroute(state):
        return lg.Command(update={"text": "rerouted"}, goto="c")

    apps = [build(lg, "S>a>b c", a=(fails(9), {"error_handler": h})).compile() for h in (recover, reroute)]
    return [app.invoke({}) for app in apps]


@program
def failed_run_goes_on_from_the_failure(lg):
    app = saved(lg, "S>a>b>c", b=fails(1))
    raised(app.invoke, {"n": 0}, T)
    state = app.get_state(T)
    return state, "down" in str(state.tasks[0].error), turns(app, None)


@program
def new_input_after_a_failure_keeps_what_was_done(lg):
    app = saved(lg, "S>a>b>c", b=fails(1))
    raised(app.invoke, {"log": ["one"]}, T)
    return turns(app, {"log": ["two"]})


# Messages


def echo(state):
    return {"messages": [AIMessage(f"{len(state['messages'])}: {state['messages'][-1].content}")]}


@program
def tool_calling_agent(lg):
    def model(state):
        last = state["messages"][-1]
        if isinstance(last, ToolMessage):
            return {"messages": AIMessage(f"It is {last.content}")}
        return {"messages": [AIMessage("", tool_calls=[{"name": "add", "args": {"a": 2, "b": 3}, "id": "c1"}])]}

    def tools(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(str(sum(c["args"].values())), tool_call_id=c["id"]) for c in calls]}

    graph = build(lg, "S>model tools>model", lg.MessagesState, model=model, tools=tools)
    graph.add_conditional_edges("model", lambda s: "tools" if s["messages"][-1].tool_calls else lg.END)
    question = {"messages": [{"role": "user", "content": "2+3?"}]}
    return watch(graph.compile(), question)[:2], turns(graph.compile(checkpointer=lg.InMemorySaver()), question)


@program
def chat_memory(lg):
    app = saved(lg, "S>bot", lg.MessagesState, bot=echo)
    first = turns(app, {"messages": "hi"}, {"messages": [SystemMessage("be brief"), ("user", "more")]})
    return first, turns(app, {"messages": "other"}, config={"configurable": {"thread_id": 2}})


@program
def messages_are_replaced_and_removed_by_id(lg):
    def run(reducer):
        class State(TypedDict):
            messages: Annotated[list, reducer]

        def edit(state):
            first, second, *_ = state["messages"]
            return {"messages": [RemoveMessage(id=first.id), HumanMessage("edited", id=second.id), ("ai", "new")]}

        app = saved(lg, "S>edit", State, edit=edit)
        result = app.invoke({"messages": ["one", "two", "three"]}, T)
        stable = result == app.get_state(T).values
        app.update_state(T, {"messages": [RemoveMessage(id="__remove_all__"), HumanMessage("summary")]})
        return result, stable, app.get_state(T)

    return run(lg.add_messages), run(their_add_messages)


@program
def removing_an_unknown_message_fails(lg):
    app = build(lg, "S>a", lg.MessagesState, a=lambda s: {"messages": [RemoveMessage(id="nobody")]}).compile()
    return isinstance(raised(app.invoke, {"messages": "hi"}), ValueError)


@program
def add_messages_called_directly(lg):
    return lg.add_messages([HumanMessage("a", id="1"), ("ai", "b")], HumanMessage("c", id="1"))


@program
def messages_state_is_extended(lg):
    class State(lg.MessagesState):
        summary: str

    app = saved(lg, "S>bot>sum", State, bot=echo, sum=lambda s: {"summary": s.get("summary", "") + "x"})
    return turns(app, {"messages": "a"}, {"messages": "b"})


@program
def messages_in_a_plain_list_are_saved(lg):
    return turns(saved(lg, "S>a", a=lambda s: {"log": [AIMessage("hi")]}), {"log": [HumanMessage("a")]}, {"n": 1})


@program
def sqlite_saver_outlives_the_program(lg):
    graph = build(lg, "S>bot>ok", lg.MessagesState, bot=echo, ok=lambda s: {"messages": [lg.interrupt("ok?")]})
    seen = []
    with tempfile.TemporaryDirectory() as folder:
        for input in ({"messages": "hi"}, lg.Command(resume="yes"), {"messages": "again"}):
            with lg.SqliteSaver.from_conn_string(f"{folder}/chat.db") as saver:
                seen += turns(graph.compile(checkpointer=saver), input)
    return seen


@program
def sqlite_saver_takes_a_connection(lg):
    with tempfile.TemporaryDirectory() as folder:
        seen = []
        for path in (":memory:", f"{folder}/a.db", f"{folder}/a.db"):
            with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
                seen += turns(build(lg, "S>a").compile(checkpointer=lg.SqliteSaver(connection)), {"n": 1})
        return seen


@program
async def async_sqlite_saver(lg):
    graph = build(lg, "S>a>b>c", b=asks(lg, "ok?"))
    with tempfile.TemporaryDirectory() as folder:
        async with lg.AsyncSqliteSaver.from_conn_string(f"{folder}/a.db") as saver:
            first = await graph.compile(checkpointer=saver).ainvoke({"n": 0}, T, durability="sync")
        async with lg.AsyncSqliteSaver.from_conn_string(f"{folder}/a.db") as saver:
            app = graph.compile(checkpointer=saver)
            paused = await app.aget_state(T)
            chunks = [chunk async for chunk in app.astream(lg.Command(resume="yes"), T, durability="sync")]
            await app.aupdate_state(T, {"n": 5})
            return first, paused, chunks, [state async for state in app.aget_state_history(T)]


@program
def delete_thread(lg):
    saver = lg.InMemorySaver()
    app = build(lg, "S>a").compile(checkpointer=saver)
    turns(app, {"n": 1})
    saver.delete_thread("t")
    return app.get_state(T), list(app.get_state_history(T)), turns(app, {"n": 2})


@program
def checkpointer_and_thread_need_each_other(lg):
    errors = raised(saved(lg, "S>a").invoke, {}), raised(build(lg, "S>a").compile().get_state, T)
    return [isinstance(error, ValueError) for error in errors]


# People


@program
def approval(lg):
    def review(state):
        return lg.Command(goto="send" if lg.interrupt({"draft": state["log"]}) else "drop")

    apps = [(saved(lg, "S>draft>review send drop", review=review), answer) for answer in (True, False)]
    return [turns(app, {"n": 0}, lg.Command(resume=answer)) for app, answer in apps]


@program
def interrupt_in_streams(lg):
    def run(mode):
        app = saved(lg, "S>a>b>c", b=asks(lg, "ok?"))
        return [list(app.stream(input, T, stream_mode=mode)) for input in ({"n": 0}, lg.Command(resume="yes"))]

    return run("updates"), run("values"), run(["updates", "values"])


@program
def answers_match_by_position(lg):
    count = iter(range(99))

    def form(state):
        return {"log": [lg.interrupt(f"name {next(count)}"), lg.interrupt("age")]}

    app = saved(lg, "S>form", form=form)
    return [app.invoke(input, T) for input in ({}, lg.Command(resume="ann"), lg.Command(resume={"years": 7}))]


@program
def asks_until_valid(lg):
    def age(state):
        while not isinstance(answer := lg.interrupt("age?"), int):
            pass
        return {"n": answer}

    app = saved(lg, "S>age", age=age)
    return [app.invoke(input, T) for input in ({}, *(lg.Command(resume=a) for a in ("x", "y", 4)))]


@program
def interrupt_in_each_lap(lg):
    graph = build(lg, "S>a", a=asks(lg, "more?"))
    graph.add_conditional_edges("a", lambda s: "a" if "yes" in s["log"][-1] else lg.END)
    return turns(graph.compile(checkpointer=lg.InMemorySaver()), {}, *(lg.Command(resume=a) for a in ("yes", "no")))


@program
def parallel_interrupts_are_answered_by_id(lg):
    app = saved(lg, "S>a>c S>b>c", a=asks(lg, "a?"), b=asks(lg, "b?"))
    pending = app.invoke({}, T)["__interrupt__"]
    unclear = raised(app.invoke, lg.Command(resume="which"), T)
    answers = {one.id: one.value.upper() for one in pending}
    return app.get_state(T), isinstance(unclear, RuntimeError), turns(app, lg.Command(resume=answers))


@program
def interrupt_beside_a_finished_branch(lg):
    seen = turns(saved(lg, "S>a>c S>b>c", b=asks(lg, "b?")), {}, lg.Command(resume="yes"))
    return [(result, state.values, state.next, state.interrupts) for result, state in seen]


@program
def interrupts_in_sends(lg):
    graph = build(lg, "a>b", a=lambda item: {"log": [lg.interrupt(item)]})
    graph.add_conditional_edges(lg.START, lambda s: [lg.Send("a", x) for x in "xy"])
    app = graph.compile(checkpointer=lg.InMemorySaver())
    answers = {one.id: one.value * 2 for one in app.invoke({}, T)["__interrupt__"]}
    return app.get_state(T), turns(app, lg.Command(resume=answers))


@program
def resume_with_an_update(lg):
    app = saved(lg, "S>a>b", b=lambda s: {"log": [lg.interrupt("ok?"), s["n"]]})
    return turns(app, {"n": 0}, lg.Command(resume="yes", update={"n": 7}))


@program
def an_update_keeps_the_answers_given_so_far(lg):
    def ask(state):
        return {"log": [lg.interrupt("first"), lg.interrupt(f"second at {state['n']}"), state["n"]]}

    updates = lg.Command(update={"n": 1}), lg.Command(resume="y", update={"text": "t"})
    return turns(saved(lg, "S>z>a", a=ask), {"n": 0}, lg.Command(resume="x"), *updates)


@program
def an_update_repeats_no_item_that_has_ended(lg):
    def item(number):
        calls.append(number)
        return {"log": [lg.interrupt("?") if number == 1 else number]}

    calls, graph = [], build(lg, "S>z a", a=item)
    graph.add_conditional_edges("z", lambda state: [lg.Send("a", number) for number in range(3)], ["a"])
    app = graph.compile(checkpointer=lg.InMemorySaver())
    app.invoke({"n": 0}, T)
    return app.invoke(lg.Command(resume="yes", update={"n": 1}), T), sorted(calls)


@program
def an_update_goes_with_an_answer_by_id(lg):
    graph = build(lg, "S>a", a=asks(lg, "?")).add_conditional_edges("a", lambda s: lg.END if s["log"][1:] else "a")
    app = graph.compile(checkpointer=lg.InMemorySaver())
    app.invoke({"n": 0}, T)
    [second] = app.invoke(lg.Command(resume="x"), T)["__interrupt__"]
    return turns(app, lg.Command(resume={second.id: "y"}, update={"n": 1}))


@program
def an_update_mends_a_failed_run(lg):
    app = saved(lg, "S>z>a", a=lambda state: {"log": [1 / state["n"]]})
    return repr(raised(app.invoke, {"n": 0}, T)), turns(app, lg.Command(update={"n": 2}))


@program
def an_answer_by_id_reaches_no_later_interrupt(lg):
    app = saved(lg, "S>a>b", a=asks(lg, "read?"), b=asks(lg, "pay?"))
    approval = lg.Command(resume={app.invoke({"n": 0}, T)["__interrupt__"][0].id: "yes"})
    return turns(app, approval, approval, {"n": 1}, approval)


@program
def an_update_that_fails_changes_nothing(lg):
    graph = build(lg, "S>a b").add_conditional_edges("a", lambda state: "b" if 1 / state["n"] else lg.END)
    app = graph.compile(checkpointer=lg.InMemorySaver(), interrupt_before=["b"])
    app.invoke({"n": 1}, T)
    return repr(raised(app.update_state, T, {"n": 0})), app.get_state(T), turns(app, None)


@program
def new_input_drops_a_pause(lg):
    return turns(saved(lg, "S>a>b", b=asks(lg, "ok?")), {"log": ["one"]}, {"log": ["two"]}, lg.Command(resume="yes"))


@program
def none_asks_again_and_changes_nothing_at_the_end(lg):
    app = saved(lg, "S>a>b", b=asks(lg, "ok?"))
    return turns(app, {"n": 0}, None, lg.Command(resume="yes"), None, lg.Command(resume="late"))


@program
def none_on_an_empty_thread(lg):
    return isinstance(raised(saved(lg, "S>a").invoke, None, T), lg.EmptyInputError)


@program
def breakpoints_for_one_call(lg):
    app = saved(lg, "S>a>b>c")
    first = app.invoke({"n": 0}, T, interrupt_before=["b"], durability="sync")
    return first, app.invoke(None, T, interrupt_after=["b"]), turns(app, None)


@program
def breakpoints(lg):
    def run(**options):
        app = build(lg, "S>a>b>c").compile(checkpointer=lg.InMemorySaver(), **options)
        return turns(app, {"n": 0}, None, None, None)

    both = {"interrupt_before": ["b"], "interrupt_after": ["a"]}
    return [run(**{key: on}) for key in both for on in (["a"], ["b"], ["c"], "*")], run(**both)


@program
def breakpoints_in_streams(lg):
    def run(mode):
        app = build(lg, "S>a>b").compile(checkpointer=lg.InMemorySaver(), interrupt_before=["b"])
        return [list(app.stream(input, T, stream_mode=mode)) for input in ({"n": 0}, None)]

    return run("updates"), run("values")


@program
def breakpoint_in_each_lap(lg):
    graph = build(lg, "S>a b>a").add_conditional_edges("a", lambda s: "b" if len(s["log"]) < 4 else lg.END)
    return turns(graph.compile(checkpointer=lg.InMemorySaver(), interrupt_before=["b"]), {}, None, None)


@program
def breakpoint_before_a_node_that_asks(lg):
    app = build(lg, "S>a", a=asks(lg, "ok?")).compile(checkpointer=lg.InMemorySaver(), interrupt_before=["a"])
    return turns(app, {"n": 0}, None, lg.Command(resume="yes"))


@program
def edit_at_a_breakpoint(lg):
    def run(as_node):
        app = build(lg, "S>a>b>c", c=sees("c")).compile(checkpointer=lg.InMemorySaver(), interrupt_before=["b"])
        app.invoke({"n": 0}, T)
        app.update_state(T, {"log": ["edit"]}, as_node=as_node)
        return app.get_state(T), turns(app, None)

    return [run(as_node) for as_node in (None, "a", "b", "c")]


@program
def edit_changes_the_route(lg):
    graph = build(lg, "S>a b c").add_conditional_edges("a", lambda s: s["text"])
    app = graph.compile(checkpointer=lg.InMemorySaver(), interrupt_after=["a"])
    before = turns(app, {"text": "b"})
    app.update_state(T, {"text": "c"})
    return before, app.get_state(T), turns(app, None)


@program
def edit_during_an_interrupt(lg):
    app = saved(lg, "S>a>b", b=lambda s: {"log": [lg.interrupt("ok?"), s["n"]]})
    app.invoke({"n": 0}, T)
    app.update_state(T, {"n": 3})
    return app.get_state(T).next, turns(app, lg.Command(resume="yes"))


@program
def edit_a_finished_or_empty_thread(lg):
    def run(inputs, as_node):
        app = saved(lg, "S>a>b")
        turns(app, *inputs)
        app.update_state(T, {"log": ["edit"]}, as_node)
        return app.get_state(T), turns(app, None, {"n": 2})

    return [run(inputs, as_node) for inputs in ([{"n": 1}], []) for as_node in (None, "a", "b")]


@program
def edit_as_an_unknown_node(lg):
    return isinstance(raised(saved(lg, "S>a").update_state, T, {"n": 1}, "nobody"), lg.InvalidUpdateError)


# Time travel


def history(app, **options):
    return [(s.values, s.next, s.metadata["step"], s.metadata["source"]) for s in app.get_state_history(T, **options)]


@program
def history_of_two_turns(lg):
    app = saved(lg, "S>a>b")
    turns(app, {"n": 1}, {"n": 2})
    states = list(app.get_state_history(T))
    linked = [new.parent_config == old.config for new, old in pairwise(states)]
    read_back = [app.get_state(state.config).values for state in states]
    return history(app), history(app, limit=2), history(app, before=states[2].config), linked, read_back


@program
def history_of_parallel_steps(lg):
    app = saved(lg, "S>a>b>d a>c>d")
    turns(app, {"n": 1})
    return history(app)


@program
def replay_runs_only_what_follows(lg):
    calls = []
    app = saved(lg, "S>a>b>c", **{n: lambda s, n=n: calls.append(n) or {"log": [n]} for n in "abc"})
    turns(app, {"n": 1})
    past = next(state for state in app.get_state_history(T) if state.next == ("b",))
    return app.invoke(None, past.config), calls, app.get_state(T)


@program
def fork_from_the_past(lg):
    def run(node):
        app = saved(lg, "S>a>b>c", c=lambda s: {"text": f"n={s['n']}"})
        turns(app, {"n": 1})
        past = next(state for state in app.get_state_history(T) if state.next == (node,))
        fork = app.update_state(past.config, {"n": 9})
        return app.get_state(fork), app.invoke(None, fork), app.get_state(past.config).values, turns(app, {"n": 2})

    return [run(node) for node in "abc"]


@program
def new_input_from_an_earlier_turn(lg):
    app = saved(lg, "S>a")
    (_, first), _ = turns(app, {"log": ["one"]}, {"log": ["two"]})
    return app.invoke({"log": ["other"]}, first.config), app.get_state(T)


@program
def replay_asks_again(lg):
    app = saved(lg, "S>a>b", b=asks(lg, "ok?"))
    turns(app, {"n": 1}, lg.Command(resume="yes"))
    past = next(state for state in app.get_state_history(T) if state.next == ("b",))
    return app.invoke(None, past.config), app.invoke(lg.Command(resume="no"), T)


# Subgraphs


class Plain(TypedDict, total=False):
    n: int
    text: str


def bump(state):
    return {"n": state["n"] + 1}


@program
def subgraph_with_shared_and_private_fields(lg):
    class Inner(TypedDict):
        n: int
        mine: str

    inner = build(lg, "S>x>y", Inner, x=lambda s: {"mine": "abc"}, y=lambda s: {"n": s["n"] + len(s["mine"])})
    return watch(build(lg, "S>a>sub>b", Plain, a=bump, sub=inner.compile(), b=bump).compile(), {"n": 0, "text": "t"})


@program
def subgraph_with_messages(lg):
    inner = build(lg, "S>bot", lg.MessagesState, bot=echo).compile()
    return turns(saved(lg, "S>sub>bot", lg.MessagesState, sub=inner, bot=echo), {"messages": "a"}, {"messages": "b"})


@program
def subgraph_with_an_output_schema(lg):
    class Out(TypedDict):
        text: str

    inner = lg.StateGraph(Plain, output_schema=Out).add_node("x", lambda s: {"n": 99, "text": "x"})
    return build(lg, "S>sub", Plain, sub=inner.set_entry_point("x").compile()).compile().invoke({"n": 1})


@program
def subgraph_per_send(lg):
    inner = build(lg, "S>x>y", x=bump, y=lambda s: {"log": [s["n"]]})

    class Outer(TypedDict):
        log: Annotated[list, operator.add]

    graph = build(lg, "sub", Outer, sub=inner.compile())
    return (
        graph.add_conditional_edges(lg.START, lambda s: [lg.Send("sub", {"n": n}) for n in (1, 5)]).compile().invoke({})
    )


@program
def graph_invoked_by_a_node(lg):
    inner = build(
        lg, "S>x", Plain, x=lambda s, config: {"text": config["configurable"]["thread_id"] * s["n"]}
    ).compile()
    return turns(saved(lg, "S>a", a=lambda s: {"log": [inner.invoke({"n": 2})["text"]]}), {})


@program
def interrupt_in_a_subgraph(lg):
    calls = []
    inner = build(lg, "S>x>y", Plain, x=lambda s: calls.append("x") or bump(s), y=lambda s: {"text": lg.interrupt("?")})
    app = saved(lg, "S>a>sub>b", Plain, a=bump, sub=inner.compile(), b=bump)
    return turns(app, {"n": 0}, lg.Command(resume="yes")), calls


@program
def subgraph_hands_over_to_its_parent(lg):
    def x(state):
        return lg.Command(update={"log": ["x"]}, goto="c", graph=lg.Command.PARENT)

    inner = build(lg, "S>x>y", x=x).compile()
    nodes = [inner, (inner, {"destinations": ("b", "c")}), lambda s: inner.invoke(s)]
    return [watch(build(lg, "S>sub b c", sub=sub).compile(), {"n": 0}) for sub in nodes]


@program
def subgraphs_in_a_loop(lg):
    inner = build(lg, "S>deep", Plain, deep=build(lg, "S>x", Plain, x=bump).compile()).compile()
    graph = build(lg, "S>sub", Plain, sub=inner).add_conditional_edges("sub", lambda s: "sub" if s["n"] < 3 else lg.END)
    return watch(graph.compile(), {"n": 0})


@program
def subgraph_error_reaches_the_caller(lg):
    return repr(raised(build(lg, "S>sub", sub=build(lg, "S>x", x=fails(9, KeyError)).compile()).compile().invoke, {}))


@pytest.mark.parametrize("run", PROGRAMS, ids=lambda fn: fn.__name__)
def test_both_libraries_agree(agree, run):
    if inspect.iscoroutinefunction(run):

        async def report(lg):
            return plain(await run(lg))

        agree(report)
    else:
        agree(lambda lg: plain(run(lg)))
