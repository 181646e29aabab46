import asyncio
import dataclasses
from typing import Annotated, TypedDict

import pydantic
import pytest

from fanin import BadWrite, Conflict, GraphError, LoopLimit, Retry, Retryable, Send, StepLimit, append
from kit.graphs import build, logs
from kit.runs import failure, forever, raises, returns, statuses, turns


def around(inner, text="S>a a>sub sub>z", store=None, **options):
    return build(text, nodes={"sub": inner.compile()}, options={"sub": options}).compile(store=store)


async def test_a_subgraph_hands_back_only_its_own_writes(store):
    app = around(build("S>p,q p>j q>j"), "S>a a>sub,b sub>z b>z", store)
    run = await app.run({"log": ["in"]})
    assert run.state["log"] == ["in", "a", "b", "p", "q", "j", "z"]
    assert run.path == ["a", "b", "sub", "z"]
    assert list(statuses(run)) == ["a#1", "b#1", "sub#1/p#1", "sub#1/q#1", "sub#1/j#1", "sub#1", "z#1"]
    assert run.steps[5].writes == {"log": ["p", "q", "j"]}
    assert (await app.get(run.id)).steps == run.steps
    assert await app.state_at(run.id, "sub#1/q#1") == {"log": ["in", "a", "q"]}


@dataclasses.dataclass
class InnerClass:
    title: str
    log: Annotated[list[str], append]
    private: int = 7


class InnerModel(pydantic.BaseModel):
    title: str
    log: Annotated[list[str], append]
    private: int = 7


@pytest.mark.parametrize("schema", [InnerClass, InnerModel])
async def test_another_schema_shares_fields_by_name(schema, store):
    nodes = {"p": lambda state: {"log": [f"{state.title}{state.private}"], "private": 8, "title": "new"}}
    app = around(build("S>p", schema=schema, nodes=nodes), store=store)
    run = await app.run({"title": "t", "items": [1]})
    assert run.state == {"title": "new", "items": [1], "log": ["a", "t7", "z"]}
    assert await app.state_at(run.id, "sub#1/p#1") == schema(title="new", log=["a", "t7"], private=8)
    assert "'sub' cannot start: its input lacks 'title'" in str(await failure(app, BadWrite))


async def test_what_crosses_between_schemas_is_type_checked():
    class Other(TypedDict):
        title: int

    await failure(around(build("S>p", schema=Other, nodes={"p": returns(None)})), BadWrite, {"title": "text"})
    await failure(around(build("S>p", schema=Other, nodes={"p": returns({"title": 1})})), BadWrite)


async def test_items_are_laid_over_the_state_and_move_independently(store):
    second_is_through = asyncio.Event()

    async def first(state):
        if state["title"] == "0":
            await second_is_through.wait()
        return {"log": [f"p{state['title']}"]}

    async def second(state):
        second_is_through.set()
        return {"log": [f"q{state['title']}"]}

    inner = build("S>p p>q", nodes={"p": first, "q": second})
    app = around(inner, store=store, each=lambda state: [{"title": "0"}, {"title": "1"}])
    run = await app.run({"title": "outer"})
    assert run.state == {"title": "outer", "log": ["a", "p0", "q0", "p1", "q1", "z"]}
    assert (await app.get(run.id)).steps == run.steps
    assert await app.state_at(run.id, "sub#1[1]/p#1") == {"title": "1", "log": ["a", "p1"]}
    assert "needs a dict of fields" in str(await failure(around(inner, each="items"), BadWrite, {"items": [1]}))


async def test_a_send_is_a_subgraphs_whole_state(store):
    inner = build("S>p", nodes={"p": lambda state: {"log": [repr(state)]}}).compile()
    app = build("S>a a?sub", {"a": lambda state: Send("sub", {"title": "x"})}, nodes={"sub": inner}).compile(
        store=store
    )
    run = await app.run({"items": [1]})
    assert run.state["log"] == (await app.state_at(run.id, "sub#1"))["log"] == ["a", "{'log': [], 'title': 'x'}"]
    assert "items" not in await app.state_at(run.id, "sub#1[0]/p#1")


async def test_subgraphs_nest_deeply(store):
    graph = build("S>leaf")
    for _ in range(200):
        graph = build("S>sub", nodes={"sub": graph.compile()})
    app = graph.compile(store=store)
    run = await app.run({})
    assert run.state == (await app.get(run.id)).state == {"log": ["leaf"]}
    assert await app.state_at(run.id, run.steps[0].id) == run.state
    assert run.steps[0].id == "sub#1/" * 200 + "leaf#1"


async def test_a_retried_subgraph_goes_on_from_its_failed_step_with_the_same_ids_and_keys(store):
    calls = []

    def counted(fails):
        async def node(state, item=None, *, ctx):
            calls.append((ctx.step_id, ctx.key))
            await turns(3 * (item or 0))
            if (ctx.step_id, calls.count((ctx.step_id, ctx.key))) == (fails, 1):
                raise Retryable
            return {"log": [ctx.step_id]}

        return node

    nodes = {"p": counted(None), "m": counted("sub#1/m#1[1]"), "r": counted("sub#1/r#1")}
    inner = build("S>p p>m m>r", nodes=nodes, options={"m": {"each": lambda state: [0, 1]}})
    app = around(inner, store=store, retry=Retry(initial=0))
    run = await app.run({})
    ids = [f"sub#1/{name}" for name in ("p#1", "m#1[0]", "m#1[1]", "m#1[1]", "r#1", "r#1")]
    assert [step_id for step_id, _ in calls] == ids
    assert len(set(calls)) == 4
    assert run.state["log"] == ["a", *dict.fromkeys(ids), "z"]
    assert (await app.get(run.id)).steps == run.steps


@pytest.mark.parametrize("text", ["S>p p>q", "S>p,q,r"])
async def test_a_subgraph_takes_a_timeout_and_a_fallback(text, no_task_left):
    inner = build(text, nodes={"q": forever}, options={"q": {"timeout": 60, "fallback": {"log": ["inner"]}}})
    run = await around(inner, timeout=0.02, fallback={"log": ["late"]}).run({})
    no_task_left()
    assert run.state["log"] == ["a", "late", "z"]
    assert (statuses(run)["sub#1/q#1"], run.degraded) == ("cancelled", ["sub#1"])


async def test_a_failure_inside_names_the_inner_step():
    error = await failure(around(build("S>p", nodes={"p": raises(KeyError())})), KeyError)
    assert (error.node, error.step_id) == ("p", "sub#1/p#1")
    assert "failed at 'sub#1/p#1'" in str(error)


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        (build("S>p", nodes={"p": returns({"titel": ""})}), BadWrite),
        (build("S>p,q", nodes={"p": returns({"title": ""}), "q": returns({"title": ""})}), Conflict),
        (build("S>p p?p,E", {"p": ["p"]}), LoopLimit),
    ],
)
async def test_a_subgraphs_fallback_hides_no_mistake(inner, cause):
    await failure(around(inner, fallback={}, retry=Retry(on=Exception)), cause)


async def test_the_graphs_defaults_are_not_for_subgraphs():
    async def slow(state):
        await asyncio.sleep(0.05)

    assert (
        await build("S>sub", nodes={"sub": build("S>p", nodes={"p": slow}).compile()}, timeout=0.01).compile().run({})
    ).path


async def test_a_cancel_during_a_subgraph_ends_every_task(store, no_task_left):
    started = asyncio.Event()

    async def hangs(state):
        started.set()
        await forever(state)

    app = around(build("S>sub", nodes={"sub": build("S>p,q", nodes={"p": hangs}).compile()}), store=store)
    task = asyncio.create_task(app.run({}, run_id="r"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    no_task_left()
    assert statuses(await app.get("r"))["sub#1/sub#1/p#1"] == "cancelled"


async def test_max_steps_counts_items_and_the_steps_of_subgraphs():
    def app(most):
        nodes = {"sub": build("S>p p>q").compile(), "m": lambda state, item: None}
        return build(
            "S>sub sub>m", nodes=nodes, options={"m": {"each": "items", "fallback": {}}}, max_steps=most
        ).compile()

    assert (await app(5).run({"items": [1, 2]})).status == "done"
    assert "max_steps of 4" in str(await failure(app(4), StepLimit, {"items": [1, 2]}))


def test_a_graph_that_was_not_compiled_is_named():
    with pytest.raises(GraphError, match="Compile it first"):
        build("S>sub", nodes={"sub": build("S>p"), "x": logs("x")}).compile()


async def test_a_retry_that_fails_before_a_step_restarts_loses_nothing_of_that_step():
    paid, tries = [], []

    async def fails_twice(state):
        tries.append(1)
        if len(tries) == 1:
            await turns(50)
        if len(tries) < 3:
            raise Retryable

    async def pays(state, item=None, *, ctx):
        async def pay():
            paid.append(item)

        await ctx.call("pay", pay)
        if len(tries) < 3:
            await forever(state)

    inner = build("S>a,b,m", nodes={"a": fails_twice, "b": pays, "m": pays}, options={"m": {"each": "items"}})
    await around(inner, retry=Retry(initial=0)).run({"items": [1]})
    assert paid == [None, 1]


async def test_a_field_with_a_reducer_only_in_the_parent_hands_back_its_last_value():
    class Plain(TypedDict):
        log: list[str]

    nodes = {"p": returns({"log": ["draft"]}), "q": returns({"log": ["final"]})}
    assert (await around(build("S>p p>q", schema=Plain, nodes=nodes)).run({})).state["log"] == ["a", "final", "z"]
    inner = build("S>p", schema=Plain, nodes={"p": lambda state: {"log": [*state["log"], "p"]}})
    assert "items that it inherited" in str(await failure(around(inner), BadWrite))
