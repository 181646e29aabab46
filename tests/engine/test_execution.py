"""Edges, routers, commands, items, joins and loops in real runs."""

import asyncio
import json

import pytest

from fanin import (
    END,
    START,
    BadInput,
    BadRoute,
    Command,
    Conflict,
    LoopLimit,
    MissingArrival,
    Retry,
    Retryable,
    Send,
    StateGraph,
)
from kit.graphs import Log, build, logs
from kit.runs import failure, raises, returns, statuses, turns


async def log_item(state, item):
    return {"log": [f"item{item}"]}


async def test_next_starts_when_fast_ends_while_slow_still_runs():
    released = asyncio.Event()

    async def slow(state):
        await released.wait()

    async def following(state):
        released.set()

    run = await build("S>slow,fast fast>next", nodes={"slow": slow, "next": following}).compile().run({})
    assert run.path == ["fast", "next", "slow"]


async def test_a_map_over_no_items_runs_its_join_once():
    app = build("S>m m>j", nodes={"m": log_item}, options={"m": {"each": "items"}}).compile()
    assert (await app.run({"items": []})).path == ["m", "j"]


async def test_an_outer_join_waits_for_a_map_and_its_join():
    async def late(state, item):
        await turns()
        return await log_item(state, item)

    app = build("S>m,p m>mj mj>z p>z", nodes={"m": late}, options={"m": {"each": "items"}}).compile()
    assert (await app.run({"items": [1, 2]})).state["log"] == ["item1", "item2", "mj", "p", "z"]


async def test_items_that_finish_in_reverse_merge_in_item_order(store):
    done = [asyncio.Event() for _ in range(701)]
    done[700].set()

    async def reverse(state, item):
        await done[item + 1].wait()
        done[item].set()
        return await log_item(state, item)

    app = build("S>m", nodes={"m": reverse}, options={"m": {"each": lambda state: range(700)}}).compile(store=store)
    run = await app.run({})
    assert run.state["log"] == [f"item{item}" for item in range(700)]
    assert [step.id for step in run.steps] == [*(f"m#1[{item}]" for item in range(700)), "m#1"]
    assert (await app.get(run.id)).steps == run.steps
    assert (await app.state_at(run.id, "m#1[7]"))["log"] == ["item7"]


@pytest.mark.parametrize("items", ["text", {1, 2}, None, 3])
async def test_each_refuses_what_is_not_items_in_order(items):
    app = build("S>m", nodes={"m": log_item}, options={"m": {"each": lambda state: items}}).compile()
    assert "each= of 'm'" in str(await failure(app, BadRoute))


async def test_items_that_set_one_plain_field_conflict():
    app = build("S>m", nodes={"m": lambda state, item: {"title": "x"}}, options={"m": {"each": "items"}}).compile()
    assert "'m#1[0]' and 'm#1[1]'" in str(await failure(app, Conflict, {"items": [1, 2]}))


async def test_all_sends_to_a_node_are_one_node(store):
    async def worker(arg):
        await turns(10 - arg.get("n", 0))
        return {"log": [f"w{arg.get('n', '')}"]}

    routes = {
        "a": lambda state: [Send("w", {"n": 1}), Send("w", {"n": 2})],
        "b": lambda state: [Send("w", {"n": 3}), "w"],
    }
    app = build("S>a,b a?w b?w w>j", routes, nodes={"w": worker}).compile(store=store)
    run = await app.run({})
    assert run.state["log"] == ["a", "b", "w", "w1", "w2", "w3", "j"]
    assert run.path == ["a", "b", "w", "j"]
    assert (await app.get(run.id)).state == run.state


async def test_a_router_sees_its_steps_writes_and_may_use_labels_or_be_async():
    async def route(state):
        return state["log"] == ["a"]

    graph = StateGraph(Log).add_node("a", logs("a")).add_node("b", logs("b")).add_edge(START, "a").add_edge("b", END)
    run = await graph.add_conditional_edges("a", route, {True: "b", False: END}).compile().run({})
    assert [(step.id, step.after, step.next) for step in run.steps] == [("a#1", [], ["b"]), ("b#1", ["a#1"], [END])]


async def test_start_may_have_a_router(store):
    app = build("S?a,b", {"S": lambda state: state["title"]}).compile(store=store)
    assert (await app.run({"title": "b"}, run_id="r")).path == (await app.get("r")).path == ["b"]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("replyy", "Did you mean 'reply'?"), (None, "returned None"), ({}, "a dict"), (Send(END, 1), "cannot Send")],
)
async def test_a_wrong_target_names_the_node_and_the_fix(choice, expected):
    error = await failure(build("S>a a?reply,E", {"a": lambda state: choice}).compile(), BadRoute)
    assert error.node == "a"
    assert expected in str(error)


async def test_goto_replaces_the_nodes_own_edges():
    def graph(result):
        return build("S>a a>b", nodes={"a": returns(result), "c": logs("c")}, options={"a": {"destinations": ["c"]}})

    assert (await graph(Command(update={"log": ["x"]}, goto="c")).compile().run({})).state["log"] == ["x", "c"]
    assert (await graph(Command(update={})).compile().run({})).path == ["a", "b"]
    assert (await graph(Command(goto=[])).compile().run({})).path == ["a"]
    await failure(graph(Command(goto="b")).compile(), BadRoute)


async def test_goto_needs_destinations_and_a_node_with_only_destinations_needs_goto():
    assert "destinations=" in str(
        await failure(build("S>a", nodes={"a": returns(Command(goto=END))}).compile(), BadRoute)
    )
    graph = StateGraph(Log).add_node("a", returns(None), destinations=[END]).add_edge(START, "a")
    assert "must return a Command" in str(await failure(graph.compile(), BadRoute))


@pytest.mark.parametrize(("items", "path"), [([1, 1], ["m", "c"]), ([1, 0], ["m", "b", "c"]), ([], ["m", "b"])])
async def test_the_gotos_of_items_add_up(items, path):
    nodes = {"m": lambda state, item: Command(goto="c" if item else None), "c": logs("c")}
    app = build("S>m m>b", nodes=nodes, options={"m": {"each": "items", "destinations": ["c"]}}).compile()
    assert (await app.run({"items": items})).path == path


async def test_a_join_that_needs_all_fails_naming_the_rest():
    error = await failure(build("S>r r?a,b a+b>j", {"r": ["a"]}).compile(), MissingArrival)
    assert error.node == "j"
    assert "'b' did not arrive" in str(error)
    assert (await build("S>r r?a,b,E a+b>j", {"r": ["E"]}).compile().run({})).path == ["r"]


@pytest.mark.parametrize("text", ["S>a,b a+b>j", "S>a,b b>b2 a+b2>j", "S>a,b,c a+b>j c+j>k"])
async def test_a_join_is_skipped_when_what_it_needs_took_an_error_edge(text, store):
    nodes = {"b": raises(ValueError()), "h": logs("h")}
    app = build(text, nodes=nodes, options={"b": {"on_error": "h"}}).compile(store=store)
    run = await app.run({})
    assert "j" not in run.path
    assert {"a", "h"} <= set(run.state["log"])
    assert statuses(run)["j#1"] == "skipped"
    assert (await app.get(run.id)).steps == run.steps


async def test_an_error_edge_skips_every_join_that_needs_its_node_but_only_in_its_own_lap():
    nodes, options = {"a": raises(ValueError()), "h": logs("h")}, {"a": {"on_error": "h"}}
    run = await build("S>a,b,c a+b>j a+c>k", nodes=nodes, options=options).compile().run({})
    assert statuses(run)["j#1"] == statuses(run)["k#1"] == "skipped"

    nodes = {"x": lambda state, ctx: None if ctx.error else 1 / 0}
    app = build("S>x x?a,b a+b>j", {"x": ["b"]}, nodes=nodes, options={"x": {"on_error": "x"}}).compile()
    await failure(app, MissingArrival)


async def test_an_error_edge_excuses_nothing_that_lies_only_behind_the_join():
    nodes, options = {"x": raises(ValueError()), "h": logs("h")}, {"x": {"on_error": "h"}}
    app = build("S>b,x a+b+x>j j?a,E", {"j": ["E"]}, nodes=nodes, options=options).compile()
    assert "'a' did not arrive" in str(await failure(app, MissingArrival))


async def test_a_loop_that_never_exits_stops_at_max_visits_naming_the_loop():
    app = build("S>a a>b b?a,E", {"b": ["a"]}, options={"a": {"max_visits": 3, "fallback": {}}}).compile()
    error = await failure(app, LoopLimit)
    assert "more than 3 times in the loop of 'a', 'b'" in str(error)
    assert error.run.path == ["a", "b"] * 3


async def test_on_error_can_route_a_loop_limit():
    async def handler(state, ctx):
        return {"title": type(ctx.error).__name__}

    options = {"a": {"max_visits": 2, "on_error": {LoopLimit: "h"}}}
    run = await build("S>a a>a", nodes={"h": handler}, options=options).compile().run({})
    assert run.state == {"log": ["a", "a"], "title": "LoopLimit"}


async def test_a_loop_limit_routed_to_itself_still_ends():
    await failure(build("S>a a?a,E", {"a": ["a"]}, options={"a": {"on_error": "a"}}).compile(), LoopLimit)


async def test_ctx_tells_a_step_where_it_is():
    seen = []

    def node(ctx, state):
        seen.append((ctx.run_id, ctx.step_id, ctx.attempt, ctx.deps, ctx.error, ctx.key))
        if ctx.attempt == 1:
            raise Retryable

    app = build("S>a a?a,E", {"a": ["a", "E"]}, nodes={"a": node}, retry=Retry(initial=0)).compile()
    await app.run({}, run_id="r", deps="deps")
    assert [row[:5] for row in seen] == [("r", step, n, "deps", None) for step in ("a#1", "a#2") for n in (1, 2)]
    assert seen[0][5] == seen[1][5] != seen[2][5] == seen[3][5]


async def test_one_compiled_graph_serves_many_runs_at_once(store):
    async def echo(state):
        await turns(3)
        return {"log": [state["title"]]}

    app = build("S>a,b a>j b>j", nodes={"a": echo}).compile(store=store)
    runs = await asyncio.gather(*(app.run({"title": str(n)}) for n in range(300)))
    assert [run.state["log"] for run in runs] == [[str(n), "b", "j"] for n in range(300)]
    assert [(await app.get(run.id)).state for run in runs] == [run.state for run in runs]


async def test_a_record_is_strict_json():
    value = {"nan": float("nan"), (1, 2): {b"x"}, "text": "\ud800"}
    run = await build("S>a", schema=dict, nodes={"a": returns({"x": value})}).compile().run({}, run_id="r")
    record = json.loads(json.dumps(run.record(), allow_nan=False, ensure_ascii=False).encode())
    assert (record["run_id"], record["status"], record["path"]) == ("r", "done", ["a"])
    assert record["state_diffs"] == [{"node": "a", "diff": record["final_state"]}]


@pytest.mark.parametrize("run_id", ["", 3, "x" * 513, "a\nb"])
async def test_a_bad_run_id_is_refused(run_id):
    with pytest.raises(BadInput, match="run_id"):
        await build("S>a").compile().run({}, run_id=run_id)
