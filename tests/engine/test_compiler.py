import functools
from datetime import timedelta
from typing import Annotated, Literal, TypedDict

import pytest

from fanin import END, START, Command, GraphError, MemoryStore, Retry, StateGraph, append
from kit.graphs import Log, build, logs


def problems(graph, **options):
    with pytest.raises(GraphError) as caught:
        graph.compile(**options)
    return caught.value.problems


def test_every_problem_is_reported_at_once():
    graph = StateGraph(Log)
    for name in ("classify", "island", "dead_end", "ping", "pong"):
        graph.add_node(name, logs(name))
    graph.add_node("slow", logs("slow"), timeout=-1)
    graph.add_edge(START, "classify").add_edge("classify", "dead_end").add_edge("classify", "ping")
    graph.add_edge("ping", "pong").add_edge("pong", "ping").add_edge("island", END)
    graph.add_edge("classify", "slow").add_edge("slow", "clasify")
    graph.add_conditional_edges("classify", lambda state: "slow")
    found = problems(graph)
    for expected in (
        "timeout=-1 of 'slow'",
        "names 'clasify', which is not a node. Did you mean 'classify'?",
        "The router of 'classify' declares no targets",
        "'island' is unreachable",
        "'dead_end' has no way out",
        "The loop of 'ping', 'pong' has no exit",
    ):
        assert sum(expected in problem for problem in found) == 1, expected
    assert len(found) == 6


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"timout": 1}, "Did you mean 'timeout'?"),
        ({"timeout": 0}, "seconds above 0"),
        ({"timeout": float("nan")}, "seconds above 0"),
        ({"timeout": "2"}, "seconds above 0"),
        ({"retry": 3}, "Retry(attempts=3)"),
        ({"retry": Retry(attempts=0)}, "attempts"),
        ({"retry": Retry(initial=-1)}, "initial"),
        ({"retry": Retry(on=KeyboardInterrupt)}, "Exception type"),
        ({"fallback": {"titel": "x"}}, "Did you mean 'title'?"),
        ({"fallback": {"title": 1}}, "wrong value to 'title'"),
        ({"fallback": lambda state: {}}, "must take (state, error)"),
        ({"fallback": 3}, "a dict of writes or a function"),
        ({"on_error": "nobody"}, "not a node"),
        ({"on_error": {"ValueError": END}}, "Exception type"),
        ({"each": "itemz"}, "Did you mean 'items'"),
        ({"each": "items"}, "must take (state, item)"),
        ({"max_visits": 0}, "whole number"),
        ({"destinations": "a"}, "declares no targets"),
    ],
)
def test_a_bad_option_is_named(options, expected):
    assert any(expected in problem for problem in problems(build("S>a", options={"a": options})))


def generator(state):
    yield {}


@pytest.mark.parametrize(
    ("fn", "expected"), [(3, "not a function"), (generator, "generator"), (lambda: 1, "must take")]
)
def test_a_node_must_be_a_function_of_the_state(fn, expected):
    assert expected in problems(build("S>a", nodes={"a": fn}))[0]


@pytest.mark.parametrize("name", ["", "a#1", "two\nlines", END, START, 3])
def test_a_bad_name_is_refused(name):
    assert "cannot name a node" in problems(build("S>a").add_node(name, logs("x")))[0]


def test_other_mistakes_are_named():
    assert "added twice" in problems(build("S>a").add_node("a", logs("a")))[0]
    assert "Nothing leaves START" in problems(StateGraph(Log))[0]
    assert "leaves END" in problems(build("S>a").add_edge(END, "a"))[0]
    assert "leads to START" in problems(build("S>a").add_edge("a", START))[0]
    assert "A schema is" in problems(build("S>a", schema=int))[0]
    assert "store= takes" in problems(build("S>a"), store="runs.db")[0]
    assert "types= takes" in problems(build("S>a"), store=MemoryStore(), types=[object])[0]


def test_a_loop_of_plain_edges_has_no_exit_even_with_a_branch_off_it():
    assert "has no exit" in problems(build("S>a a>b b>a,E"))[0]


def test_a_reducer_must_fit_its_field():
    class State(TypedDict):
        one: Annotated[str, append]
        two: Annotated[int, lambda value: value]

    assert len(problems(build("S>a", schema=State))) == 2


async def test_targets_are_read_from_return_types():
    def route(state: "NotImported") -> "list[Literal['b']] | Literal['__end__']":  # noqa: F821, UP037
        return ["b"]

    async def hop(extra, state) -> Command[Literal["c"]]:
        return Command(update={"log": [extra]}, goto="c")

    graph = StateGraph(Log).add_node("a", logs("a")).add_node("b", functools.partial(hop, "b")).add_node("c", logs("c"))
    graph.add_edge(START, "a").add_conditional_edges("a", route).add_edge("c", END)
    assert (await graph.compile().run({})).state["log"] == ["a", "b", "c"]


async def test_a_compiled_graph_is_not_changed_by_later_building():
    graph = build("S>a", timeout=timedelta(seconds=5))
    app = graph.compile()
    graph.add_node("b", logs("b")).add_edge("a", "b").add_edge("b", END)
    assert (await app.run({})).path == ["a"]
    assert (await graph.compile().run({})).path == ["a", "b"]


async def test_a_chain_of_5000_nodes_compiles_runs_and_reads_back():
    text = "S>n0 " + " ".join(f"n{i}>n{i + 1}" for i in range(4999))
    app = build(text).compile(store=MemoryStore())
    run = await app.run({})
    assert run.path == (await app.get(run.id)).state["log"] == [f"n{i}" for i in range(5000)]


def test_a_router_may_list_a_target_twice():
    graph = StateGraph(Log).add_node("a", logs("a")).add_edge("a", END)
    graph.add_conditional_edges(START, lambda state: "a", ["a", END, "a"])
    assert graph.compile().run_sync({}).path == ["a"]
