"""Tool calls and usage."""

import asyncio
import io
import threading

import pytest

from fanin import BadWrite, Retry, Retryable, Usage
from kit.graphs import build
from kit.runs import failure, forever, turns


def one(node, store=None, **options):
    return build("S>a", nodes={"a": node}, options={"a": options}, retry=Retry(initial=0)).compile(store=store)


class Tools:
    def __init__(self):
        self.made = []

    def plain(self, *args, **kwargs):
        self.made.append(args)
        return [len(self.made)]

    async def coroutine(self, *args, **kwargs):
        return self.plain(*args)


@pytest.mark.parametrize("tool", ["plain", "coroutine"])
@pytest.mark.parametrize("in_thread", [False, True])
async def test_a_call_that_succeeded_is_known_by_its_arguments_and_count_not_its_position(tool, in_thread, store):
    def wanted(ctx):
        order = ["x", "y", "x"] if ctx.attempt == 1 else ["y", "new", "x", "x", "x"]
        return (ctx.call("look", getattr(ctx.deps, tool), query, ctx.deps, name={"b": 1, "a": 2}) for query in order)

    def finish(ctx, results):
        results[0].append("changed")
        if ctx.attempt == 1:
            raise Retryable
        return {"items": [result[0] for result in results], "log": [str(len(results[2]))]}

    async def on_loop(state, ctx):
        return finish(ctx, [await call for call in wanted(ctx)])

    app = one((lambda state, ctx: finish(ctx, list(wanted(ctx)))) if in_thread else on_loop, store)
    run = await app.run({}, deps=Tools())
    assert run.state == {"items": [2, 4, 1, 3, 5], "log": ["1"]}
    assert [(call["node"], call["tool"], call["status"]) for call in run.record()["tool_calls"]] == [
        ("a", "look", "done")
    ] * 5
    assert (await app.get(run.id)).steps == run.steps


async def test_a_call_that_raised_or_was_cut_off_is_made_again():
    tries = []

    async def tool():
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError
        if len(tries) == 2:
            await forever(None)

    async def node(state, ctx):
        await ctx.call("tool", tool)

    run = await one(node, timeout=0.05).run({})
    assert [call.status for call in run.steps[0].tool_calls] == ["failed", "cancelled", "done"]


async def test_a_sync_tool_runs_in_a_sync_nodes_own_thread_and_off_the_loop_otherwise():
    async def on_loop(state, ctx):
        assert await ctx.call("where", threading.get_ident) != threading.get_ident()

    def in_thread(state, ctx):
        assert ctx.call("where", threading.get_ident) == threading.get_ident()

    run = await build("S>a,b", nodes={"a": on_loop, "b": in_thread}).compile().run({})
    assert [len(step.tool_calls) for step in run.steps] == [1, 1]


async def test_a_thread_that_was_left_behind_can_call_nothing_and_leaves_no_task(no_task_left):
    stopped, tools = threading.Event(), Tools()

    def node(state, ctx):
        try:
            try:
                ctx.call("hang", forever, None)
            finally:
                ctx.call("late", tools.plain)
        finally:
            stopped.set()

    await one(node, timeout=0.05, retry=None, fallback={}).run({})
    no_task_left()
    assert await asyncio.to_thread(stopped.wait, 10)
    assert not tools.made


async def test_a_result_that_cannot_be_stored_is_refused(store):
    async def node(state, ctx):
        await ctx.call("make", object)

    assert "the result of make" in str(await failure(one(node, store), BadWrite))


async def test_the_run_totals_what_all_attempts_of_all_steps_report(store):
    def spends(state, ctx):
        ctx.report(input_tokens=10, output_tokens=1, cost=0.25)
        if ctx.attempt == 1:
            raise Retryable

    async def reads(state, ctx):
        await turns()
        return {"items": [ctx.usage.input_tokens]}

    app = build("S>a,sub a+sub>z", nodes={"a": spends, "sub": one(spends), "z": reads}, retry=Retry(initial=0)).compile(
        store=store
    )
    run = await app.run({})
    assert run.usage == (await app.get(run.id)).usage == Usage(40, 4, 1.0)
    assert (run.steps[0].usage, run.state["items"]) == (Usage(20, 2, 0.5), [40])


class Query:
    __slots__ = ("_text",)

    def __init__(self, text):
        self._text = text


@pytest.mark.parametrize(("wrap", "made"), [(Query, 2), (lambda text: Query(Query(text)), 2), (io.StringIO, 3)])
async def test_a_call_never_gets_the_result_of_one_with_other_arguments(wrap, made):
    async def node(state, ctx):
        await ctx.call("look", ctx.deps.coroutine, wrap("a" if ctx.attempt == 1 else "b"))
        if ctx.attempt < 3:
            raise Retryable

    assert len((await one(node).run({}, deps=Tools())).steps[0].tool_calls) == made


@pytest.mark.parametrize(("options", "reads"), [({}, None), ({"reads": ["log"]}, {"log"})])
async def test_a_node_knows_which_fields_it_was_given(options, reads):
    told = []
    await one(lambda state, ctx: told.append(ctx.reads), **options).run({})
    assert told == [reads]
