"""Where the layer departs from LangGraph on purpose. Each is in docs/langgraph.md."""

import asyncio
import operator
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Annotated, TypedDict

import pytest

import fanin
import fanin.langgraph as ours

T = {"configurable": {"thread_id": "t"}}


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    n: int


def build(lg, edges, schema=Log, **nodes):
    """Makes a graph from paths such as "S>a>b a>c". A node that isn't given logs its name."""
    graph = lg.StateGraph(schema)
    paths = [[lg.START if name == "S" else name for name in path.split(">")] for path in edges.split()]
    for name in sorted({name for path in paths for name in path} - {lg.START}):
        graph.add_node(name, nodes.get(name, lambda state, name=name: {"log": [name]}))
    for path in paths:
        for source, target in pairwise(path):
            graph.add_edge(source, target)
    return graph


def test_a_join_runs_once(both):
    logs = both(lambda lg: build(lg, "S>a>b>j S>c>j").compile().invoke({})["log"])
    assert [log.count("j") for log in logs] == [2, 1]


def test_branches_merge_one_after_the_other_and_do_not_see_each_other(both):
    def program(lg):
        graph = build(lg, "S>a>a2>j S>b>b2>j", b2=lambda state: {"log": ["+".join(state["log"])]})
        return graph.compile().invoke({})["log"]

    assert both(program) == (["a", "b", "a2", "a+b", "j"], ["a", "a2", "b", "b", "j"])


def test_sends_merge_by_node(both):
    def program(lg):
        graph = build(lg, "a b", a=lambda item: {"log": [item]}, b=lambda item: {"log": [item]})
        graph.add_conditional_edges(lg.START, lambda state: [lg.Send(node, n) for n, node in enumerate("aba")])
        return graph.compile().invoke({})["log"]

    assert both(program) == ([0, 1, 2], [0, 2, 1])


@pytest.mark.parametrize(("given", "written"), [({"nn": 1, "n": 0}, {}), ({"n": 0}, {"nn": 1})])
def test_a_misspelt_field_is_an_error(real, given, written):
    assert "nn" not in build(real, "S>a", a=lambda state: written).compile().invoke(given)
    with pytest.raises(ours.InvalidUpdateError, match="'nn'"):
        build(ours, "S>a", a=lambda state: written).compile().invoke(given)


def test_a_misspelt_target_is_an_error(real):
    def run(lg):
        return build(lg, "S>a review").add_conditional_edges("a", lambda state: "reveiw").compile().invoke({})

    assert run(real) == {"log": ["a"]}
    with pytest.raises(fanin.BadRoute, match="Did you mean 'review'"):
        run(ours)


def test_parallel_writes_conflict_at_any_depth(real):
    def run(lg):
        return build(lg, "S>a>b S>c", b=lambda state: {"n": 1}, c=lambda state: {"n": 2}).compile().invoke({})

    assert run(real)["n"] == 1
    with pytest.raises(ours.InvalidUpdateError, match=r"'b#1' and 'c#1'.*'n'"):
        run(ours)


def test_a_change_in_place_is_an_error(real):
    def run(lg):
        return build(lg, "S>a", a=lambda state: state["log"].append("slipped in")).compile().invoke({"log": ["in"]})

    assert run(real) == {"log": ["in", "slipped in"]}
    with pytest.raises(ours.InvalidUpdateError, match="'log'"):
        run(ours)


def test_a_list_of_edges_fails_when_one_never_arrives(real):
    def run(lg):
        return build(lg, "S>a b j").add_edge(["a", "b"], "j").compile().invoke({})

    assert run(real) == {"log": ["a"]}
    with pytest.raises(fanin.FaninError, match="'b' did not arrive"):
        run(ours)


def test_a_dict_schema_merges_by_key(both):
    results = both(lambda lg: build(lg, "S>a", dict, a=lambda state: {"y": 2}).compile().invoke({"x": 1}))
    assert results == ({"y": 2}, {"x": 1, "y": 2})


def test_a_subgraph_hands_back_only_its_own_writes(both):
    logs = both(lambda lg: build(lg, "S>a>sub", sub=build(lg, "S>x").compile()).compile().invoke({})["log"])
    assert logs == (["a", "a", "x"], ["a", "x"])


def test_a_breakpoint_pauses_only_its_branch(both):
    def program(lg):
        app = build(lg, "S>a S>b>c").compile(checkpointer=lg.InMemorySaver(), interrupt_before=["a"])
        return app.invoke({"n": 0}, T)["log"], app.get_state(T).next

    assert both(program) == (([], ("a", "b")), (["b", "c"], ("a",)))


def test_a_run_may_end_at_its_recursion_limit(real):
    with pytest.raises(real.GraphRecursionError):
        build(real, "S>a>b").compile().invoke({}, {"recursion_limit": 2})
    assert build(ours, "S>a>b").compile().invoke({}, {"recursion_limit": 2}) == {"log": ["a", "b"]}


def test_an_interrupt_that_nobody_could_answer_is_an_error():
    inner = build(ours, "S>x", x=lambda state: ours.interrupt("?")).compile()
    outer = build(ours, "S>a", a=lambda state: inner.invoke({})).compile(checkpointer=ours.InMemorySaver())
    for app in inner, outer:
        with pytest.raises(ours.Unsupported, match="make the graph a node"):
            app.invoke({}, T)


@dataclass
class Point:
    x: int


def test_a_class_that_no_schema_names_must_be_listed():
    graph = build(ours, "S>a", a=lambda state: {"log": [Point(1)]})
    with pytest.raises(ours.InvalidUpdateError, match=r"types="):
        graph.compile(checkpointer=ours.InMemorySaver()).invoke({}, T)
    app = graph.compile(checkpointer=ours.InMemorySaver(), types=[Point])
    app.invoke({}, T)
    assert app.get_state(T).values == {"log": [Point(1)]}


def test_a_fork_with_an_undeclared_router_on_one_arm_is_refused_when_compiled():
    with pytest.raises(ValueError, match=r"add_conditional_edges\('a', router, \[targets\]\)"):
        build(ours, "S>a S>b>j").add_conditional_edges("a", lambda state: "j").compile()
    declared = build(ours, "S>a S>b>j").add_conditional_edges("a", lambda state: "j", ["j"])
    assert declared.compile().invoke({}) == {"log": ["a", "b", "j"]}


def test_such_a_fork_by_a_router_is_refused_before_its_arms_start():
    ran = []
    graph = build(ours, "S>fork a b>j", a=ran.append, b=ran.append)
    graph.add_conditional_edges("fork", lambda state: ["a", "b"]).add_conditional_edges("a", lambda state: "j")
    with pytest.raises(fanin.BadRoute, match=r"add_conditional_edges\('a'"):
        graph.compile().invoke({})
    assert not ran


def test_undeclared_targets_start_together_and_see_all_writes():
    graph = build(ours, "S>a S>b>c j", j=lambda state: {"log": ["+".join(state["log"])]})
    graph.add_conditional_edges("a", lambda state: "j").add_conditional_edges("c", lambda state: "j")
    assert graph.compile().invoke({})["log"] == ["a", "b", "c", "a+b+c"]


def test_an_undeclared_target_that_a_parallel_branch_has_run_fails_the_run():
    with pytest.raises(fanin.BadRoute, match=r"would run twice.*destinations="):
        build(ours, "S>a S>b>j", a=lambda state: ours.Command(goto="j")).compile().invoke({})


@pytest.mark.parametrize("given", [None, ours.Command(update={"n": 2})])
def test_an_update_that_the_store_does_not_take_leaves_the_thread_as_it_was(monkeypatch, given):
    async def full(store, changes):
        if store is await app.checkpointer.store():
            raise fanin.StoreError("The disk is full.")
        await commit(store, changes)

    commit = fanin.MemoryStore.commit
    app = build(ours, "S>a>b").compile(checkpointer=ours.InMemorySaver(), interrupt_before=["b"])
    app.invoke({"n": 1}, T)
    with monkeypatch.context() as patch, pytest.raises(fanin.StoreError, match="full"):
        patch.setattr(fanin.MemoryStore, "commit", full)
        app.invoke(given, T) if given else app.update_state(T, {"n": 2})
    assert app.invoke(None, T) == {"log": ["a", "b"], "n": 1}


def test_a_paused_subgraph_sees_the_update_that_comes_with_its_answer(both):
    def program(lg):
        calls = []
        inner = build(lg, "S>x>y", x=calls.append, y=lambda state: {"log": [lg.interrupt("?"), state["n"]]})
        app = build(lg, "S>sub", sub=inner.compile()).compile(checkpointer=lg.InMemorySaver())
        app.invoke({"n": 0}, T)
        return app.invoke(lg.Command(resume="yes", update={"n": 1}), T), len(calls)

    assert both(program) == (({"log": ["yes", 0], "n": 0}, 1), ({"log": ["yes", 1], "n": 1}, 1))


async def open_async(path):
    async with ours.AsyncSqliteSaver.from_conn_string(path):
        pass


@pytest.mark.parametrize("way", ["path", "connection", "async"])
def test_a_file_that_langgraph_wrote_is_refused_untouched(real, tmp_path, way):
    path = tmp_path / "theirs.db"
    with real.SqliteSaver.from_conn_string(str(path)) as saver:
        build(real, "S>a").compile(checkpointer=saver).invoke({}, T)
    before = path.read_bytes()
    with pytest.raises(fanin.StoreError, match="LangGraph"), closing(sqlite3.connect(path)) as connection:
        if way == "async":
            asyncio.run(open_async(path))
        else:
            ours.SqliteSaver(connection if way == "connection" else str(path))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def graph():
    return build(ours, "S>a")


def saved():
    return graph().compile(checkpointer=ours.InMemorySaver())


def returning(result):
    return build(ours, "S>a b", a=lambda state: result).compile().invoke({})


def with_field(reducer):
    return build(ours, "S>a", TypedDict("State", {"log": Annotated[list, reducer]})).compile()


def unsupported(real):
    from langgraph.channels import Topic
    from langgraph.prebuilt import ToolNode
    from langgraph.types import CachePolicy, TimeoutPolicy

    return [
        ("config_schema", lambda: ours.StateGraph(Log, config_schema=Log)),
        ("list", lambda: build(ours, "S>a", list).compile()),
        ("Topic", lambda: with_field(Topic(str))),
        ("format", lambda: with_field(partial(ours.add_messages, format="langchain-openai"))),
        ("cache_policy", lambda: graph().add_node("b", print, cache_policy=CachePolicy())),
        ("cache_policy", lambda: graph().set_node_defaults(cache_policy=CachePolicy())),
        ("metadata", lambda: graph().add_node("b", print, metadata={"a": 1})),
        ("input_schema", lambda: graph().add_node("b", graph().compile(), input_schema=Log)),
        ("timeout", lambda: graph().add_node("b", lambda s: s, timeout=TimeoutPolicy(idle_timeout=1)).compile()),
        ("store", lambda: graph().add_node("b", lambda state, store=None: None)),
        ("ToolNode", lambda: graph().add_node("b", ToolNode([]))),
        ("CompiledStateGraph", lambda: graph().add_node("b", build(real, "S>a").compile())),
        *((name, partial(graph().compile, **{name: True})) for name in ("store", "cache", "debug", "checkpointer")),
        ("checkpointer", lambda: graph().compile(real.InMemorySaver())),
        ("serde", lambda: ours.InMemorySaver(serde=object())),
        ("interrupt_before", lambda: graph().compile(interrupt_before=["a"]).invoke({})),
        *(
            (name, partial(saved().invoke, {}, T, **{name: value}))
            for name, value in {"output_keys": "n", "print_mode": "values", "version": "v2", "durability": "no"}.items()
        ),
        ("subgraphs", lambda: list(saved().stream({}, T, subgraphs=True))),
        *(
            (mode, lambda mode=mode: list(saved().stream({}, T, stream_mode=["values", mode])))
            for mode in ("messages", "debug", "tasks", "checkpoints")
        ),
        ("run_id", lambda: saved().invoke({}, {**T, "run_id": "r"})),
        ("checkpoint_ns", lambda: saved().get_state({"configurable": {"thread_id": "t", "checkpoint_ns": "sub"}})),
        ("subgraphs", lambda: saved().get_state(T, subgraphs=True)),
        ("filter", lambda: list(saved().get_state_history(T, filter={"step": 1}))),
        ("task_id", lambda: saved().update_state(T, {}, task_id="x")),
        ("xray", lambda: saved().get_graph(xray=True)),
        ("graph", lambda: saved().invoke(ours.Command(resume=1, graph=ours.Command.PARENT), T)),
        ("graph", lambda: returning(ours.Command(graph="other"))),
        ("resume", lambda: returning(ours.Command(resume=False))),
        ("timeout", lambda: returning(real.Command(goto=real.Send("b", {}, timeout=1)))),
    ]


def test_every_unsupported_option_raises_and_is_named(real):
    for name, call in unsupported(real):
        with pytest.raises(ours.Unsupported, match=name):
            call()


def test_arguments_that_cannot_be_honoured_are_not_dropped():
    with pytest.raises(ValueError, match="'nobody'"):
        saved().invoke({}, T, interrupt_before=["nobody"])
    with pytest.raises(ValueError, match="2 inputs and 1 configs"):
        saved().batch([{}, {}], [T])


def test_jitter_adds_up_to_a_second_to_the_interval_as_in_langgraph(monkeypatch):
    async def back_off(hooks, delay):
        delays.append(delay)

    delays = []
    monkeypatch.setattr(fanin.Hooks, "back_off", back_off)
    policy = ours.RetryPolicy(initial_interval=60, max_attempts=4, retry_on=KeyError)
    graph = ours.StateGraph(Log).add_node("a", lambda state: state["n"], retry_policy=policy)
    with pytest.raises(KeyError):
        graph.add_edge(ours.START, "a").compile().invoke({})
    assert [int(delay) for delay in delays] == [60, 120, 128]


def test_a_parameter_called_error_keeps_its_default():
    assert build(ours, "S>a", a=lambda state, error=7: {"n": error}).compile().invoke({})["n"] == 7


def test_langgraphs_own_values_work_as_results(real):
    result = real.Command(update={"log": real.Overwrite(["x"])}, goto=[real.Send("b", {})])
    assert returning(result) == {"log": ["x", "b"]}


CHAT = """
from fanin.langgraph import *

def bot(state):
    return {"messages": [("assistant", interrupt("say?"))]}

with SqliteSaver.from_conn_string("chat.db") as saver:
    app = StateGraph(MessagesState).add_node(bot).add_edge(START, "bot").compile(saver)
    config = {"configurable": {"thread_id": "t"}}
    app.invoke({"messages": "hi"}, config)
    for message in app.invoke(Command(resume="hello"), config)["messages"]:
        print(message.type, message.content)
"""


@pytest.mark.parametrize("blocked", [["langgraph", "langchain_core"], ["langgraph"]])
def test_the_layer_needs_neither_langgraph_nor_langchain(tmp_path, blocked):
    code = f"import sys\nsys.modules.update(dict.fromkeys({blocked}))\n{CHAT}"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.stdout == "human hi\nai hello\n", done.stderr
