"""Each limit of docs/sizes.md holds at its size and refuses just past it."""

import itertools

import pytest

from fanin import END, START, BadInput, BadRoute, BadWrite, GraphError, SQLiteStore, StateGraph, StoreError, recorder
from kit.graphs import build
from kit.runs import failure, returns


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"a": x}, lambda x: (x,), lambda x: {1: x}])
async def test_a_value_may_be_nested_100_deep(wrap, store):
    app = build("S>a", schema=dict, nodes={"a": returns(None)}).compile(store=store)
    run = await app.run({"x": nested(100, wrap)})
    assert (await app.get(run.id)).record()["final_state"] == run.record()["final_state"]
    with pytest.raises(BadInput, match="nested over 100 deep"):
        await app.run({"x": nested(101, wrap)})


async def test_a_step_that_is_too_large_is_refused_and_the_run_stays_readable(store, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_ENTRY_BYTES", 1000)
    app = build("S>a a>b", nodes={"b": returns({"title": "x" * 1000})}).compile(store=store)
    assert "a step may store 1,000" in str(await failure(app, BadWrite, run_id="r"))
    assert (await app.get("r")).path == ["a"]


async def test_endless_items_are_refused():
    options = {"m": {"each": lambda state: itertools.repeat(0)}}
    app = build("S>m", nodes={"m": lambda state, item: None}, options=options).compile()
    assert "more than 5,000,000 items" in str(await failure(app, BadRoute))


def test_too_many_nodes_are_refused():
    graph = StateGraph(dict)
    for number in range(100_001):
        graph.add_node(str(number), print)
    with pytest.raises(GraphError, match="100,000 nodes"):
        graph.compile()


def test_loops_that_are_nested_too_deep_are_refused(monkeypatch):
    def ladder(rungs):
        graph, names = StateGraph(dict), [END, *map(str, range(rungs)), END]
        for below, name, above in zip(names, names[1:], names[2:], strict=False):
            graph.add_node(name, print).add_conditional_edges(name, print, [below, above])
        return graph.add_edge(START, "0")

    monkeypatch.setattr("fanin.loops.MAX_LOOPED", sum(range(2, 11)))
    assert len(ladder(10).compile().plan.by_name["9"].gates) == 9
    with pytest.raises(GraphError, match="Loops may hold 54 nodes"):
        ladder(11).compile()


def test_subgraphs_may_be_nested_250_deep():
    app = build("S>leaf").compile()
    for _ in range(250):
        app = build("S>sub", nodes={"sub": app}).compile()
    assert app.run_sync({}).record()["final_state"] == {"log": ["leaf"]}
    with pytest.raises(GraphError, match="nested 250 deep"):
        build("S>sub", nodes={"sub": app}).compile()


@pytest.mark.parametrize("what", ["run_id", "thread"])
async def test_a_name_may_have_512_characters(what, store):
    app = build("S>a").compile(store=store)
    run = await app.run({}, **{what: "é" * 512})
    assert (await app.get(run.id)).path == ["a"]
    with pytest.raises(BadInput, match="1 to 512 characters"):
        await app.run({}, **{what: "é" * 513})


async def test_a_page_may_have_10000_runs(store):
    assert not await store.runs(limit=10_000)
    with pytest.raises(BadInput, match="10,000"):
        await store.runs(limit=10_001)


async def test_a_log_that_is_full_takes_no_more_and_the_run_stays_readable(monkeypatch, tmp_path):
    monkeypatch.setattr("fanin.stores.sql.POSITION_BITS", 2)
    async with SQLiteStore(tmp_path / "runs.db") as store:
        app = build("S>a a>b b>c c>d").compile(store=store)
        assert "more than 3 entries" in str(await failure(app, StoreError, run_id="r"))
        assert (await app.get("r")).path == ["a", "b"]
