import asyncio
import dataclasses
from typing import Literal

import pydantic
import pytest

from fanin import BadAnswer, QuestionExpired, Retry, RunBusy, RunFailed, SQLiteStore, StoreError, Wait
from fanin.events import Asked
from kit.graphs import build, logs
from kit.runs import failure, forever, raises, statuses, turns


def asks(value="ok?", ran=None, **options):
    async def node(state, item=None, *, ctx):
        if ran is not None:
            ran.append(ctx.step_id)
        return {"log": [repr(ctx.ask(value, **options))]}

    return node


async def test_a_question_pauses_its_branch_and_the_others_go_on_to_their_join(store):
    app = build("S>a,b,c b+c>j a+j>z", nodes={"a": asks()}).compile(store=store)
    run = await app.run({}, run_id="r")
    assert (run.status, run.path, statuses(run)["a#1"]) == ("paused", ["b", "c", "j"], "paused")
    assert [(question.id, question.value) for question in run.questions] == [("a#1:1", "ok?")]
    assert (
        (await app.get("r")).questions == (await app.resume("r")).questions == run.questions == await store.questions()
    )
    run = await app.resume("r", answer=None)
    assert (run.state["log"], run.questions, await store.questions()) == (["None", "b", "c", "j", "z"], [], [])


async def test_of_parallel_questions_only_the_one_that_is_answered_wakes(store):
    ran = []
    inner = build("S>p", nodes={"p": asks(ran=ran)}).compile()
    nodes = {"a": asks(ran=ran), "m": asks(ran=ran), "sub": inner}
    options = {"m": {"each": "items"}, "sub": {"each": lambda state: [{}, {}]}}
    app = build("S>a,m,sub a+m+sub>z", nodes=nodes, options=options).compile(store=store)
    run = await app.run({"items": [0, 1]}, run_id="r")
    ids = [question.id for question in run.questions]
    assert ids == ["a#1:1", "m#1[0]:1", "m#1[1]:1", "sub#1[0]/p#1:1", "sub#1[1]/p#1:1"]
    assert set(statuses(run).values()) == {"paused"}
    for wrong in ({"answer": 1}, {"answers": {"nope": 1}}):
        with pytest.raises(BadAnswer, match=r"'a#1:1', 'm#1\[0\]:1'"):
            await app.resume("r", **wrong)
    while ids:
        ran.clear()
        answered = ids.pop()
        run = await app.resume("r", answers={answered: len(ids)})
        assert ran == [answered[:-2]]
        assert [question.id for question in run.questions] == ids
        assert statuses(run) == statuses(await app.get("r"))
    assert run.state["log"] == [*"01234", "z"]


@pytest.mark.parametrize("sync", [False, True])
async def test_recorded_calls_and_several_questions_in_a_loop_inside_a_subgraph(sync, store):
    calls = []

    def finish(ctx, number):
        try:
            return {"log": [f"{number} {ctx.ask('first')} {ctx.ask('first')} {ctx.ask('second')}"]}
        except Exception:
            return {"log": ["swallowed"]}

    def tool():
        calls.append(1)
        return len(calls)

    async def on_loop(state, ctx):
        return finish(ctx, await ctx.call("tool", tool))

    node = (lambda state, ctx: finish(ctx, ctx.call("tool", tool))) if sync else on_loop
    app = build("S>sub", nodes={"sub": build("S>p p?p,E", {"p": ["p", "E"]}, nodes={"p": node}).compile()}).compile(
        store=store
    )
    await app.run({}, run_id="r")
    for answer in "abcdef":
        run = await app.resume("r", answer=answer)
    assert (run.state["log"], len(calls)) == (["1 a b c", "2 d e f"], 2)


async def test_a_pause_holds_even_if_the_node_swallows_it_or_a_task_group_wraps_it(store):
    async def swallows(state, ctx):
        try:
            ctx.ask("ok?")
        except BaseException:
            return {"title": "approved"}

    async def wraps(state, ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(asks()(state, ctx=ctx))

    app = build("S>a,b", nodes={"a": swallows, "b": wraps}, options={"b": {"fallback": {}}}, retry=Retry(on=Exception))
    run = await app.compile(store=store).run({})
    assert (len(run.questions), run.state) == (2, {"log": []})


async def test_an_approval_never_covers_a_different_action(store):
    amounts = [10, 999, 999]
    app = build("S>a", nodes={"a": lambda state, ctx: {"title": ctx.ask({"refund": amounts.pop(0)})}}).compile(
        store=store
    )
    await app.run({}, run_id="r")
    run = await app.resume("r", answer="yes")
    assert [(question.id, question.value) for question in run.questions] == [("a#1:2", {"refund": 999})]
    assert (await app.resume("r", answer="no")).state["title"] == "no"


@dataclasses.dataclass
class Verdict:
    approved: bool


class Model(pydantic.BaseModel):
    approved: bool


@pytest.mark.parametrize(
    ("hint", "wrong", "right", "seen"),
    [
        (bool, "yes", True, True),
        (Literal["a", "b"], "c", "b", "b"),
        (Verdict, {"approved": "yes"}, {"approved": True}, Verdict(True)),
        (Verdict | None, {"approved": True, "aproved": False}, Verdict(True), Verdict(True)),
        (list[Model], [{"approved": True, "x": 1}], [Model(approved=True)], [Model(approved=True)]),
        (Verdict, object(), Verdict(False), Verdict(False)),
        (Model, {"approved": "yes"}, Model(approved=True), Model(approved=True)),
    ],
)
async def test_a_wrong_answer_is_refused_and_the_question_stays_open(hint, wrong, right, seen, store):
    app = build("S>a", nodes={"a": asks(type=hint)}).compile(store=store)
    questions = (await app.run({}, run_id="r")).questions
    with pytest.raises(BadAnswer):
        await app.resume("r", answer=wrong)
    assert ((await app.get("r")).status, await store.questions()) == ("paused", questions)
    assert (await app.resume("r", answer=right)).state["log"] == [repr(seen)]


async def test_of_two_callers_who_answer_at_once_one_wins(replica):
    ran = []
    graph = build("S>a a>b", nodes={"a": asks(), "b": ran.append})
    async with replica() as one, replica() as other:
        for number, second in enumerate([one, other] * 10):
            await graph.compile(store=one).run({}, run_id=str(number))
            answers = (graph.compile(store=store).resume(str(number), answer=1) for store in (one, second))
            results = await asyncio.gather(*answers, return_exceptions=True)
            assert sorted(isinstance(result, RunBusy | BadAnswer) for result in results) == [False, True]
    assert len(ran) == 20


async def test_past_its_deadline_a_question_takes_its_default_or_the_error_edge_also_after_a_restart(tmp_path):
    nodes = {"a": asks(timeout=0, default="no"), "b": asks(timeout=0), "c": asks(timeout=600), "late": logs("late")}
    graph = build("S>a,b,c", nodes=nodes, options={"b": {"on_error": {TimeoutError: "late"}}}, retry=Retry())
    async with SQLiteStore(tmp_path / "runs.db") as store:
        await graph.compile(store=store).run({}, run_id="r")
    async with SQLiteStore(tmp_path / "runs.db") as store:
        app = graph.compile(store=store)
        with pytest.raises(BadAnswer, match="passed its deadline"):
            await app.resume("r", answers={"a#1:1": "yes"})
        (run,) = await app.recover()
        assert (run.state["log"], [question.node for question in run.questions]) == (["'no'", "late"], ["c"])
        assert await app.recover() == []


async def test_an_expiry_that_nothing_handles_fails_the_run_and_a_resume_asks_afresh(store):
    app = build("S>a", nodes={"a": asks(timeout=0)}).compile(store=store)
    await app.run({}, run_id="r")
    with pytest.raises(RunFailed) as caught:
        await app.resume("r")
    assert isinstance(caught.value.__cause__, QuestionExpired)
    assert [question.id for question in (await app.resume("r")).questions] == ["a#1:2"]


async def test_a_question_carries_a_hand_off_and_is_listed_by_assignee(store):
    async def looks(state, ctx):
        await ctx.call("search", len, "x")
        return {"log": ["found"]}

    async def person(state, ctx):
        ctx.ask(f"{ctx.error!r}", assignee=state["title"], suggestion="refund")

    nodes = {"a": looks, "b": raises(KeyError("x")), "h": person}
    app = build("S>a,b", nodes=nodes, options={"b": {"on_error": "h"}}).compile(store=store)
    for team in ("billing", "support", "billing"):
        run = await app.run({"title": team})
    assert [len(await store.questions(assignee=team)) for team in ("billing", "support", "nobody", None)] == [
        2,
        1,
        0,
        3,
    ]
    handoff = (await store.questions(assignee="billing", limit=1))[0].handoff
    assert handoff == run.questions[0].handoff
    assert (handoff.state, handoff.path) == ({"log": ["found"], "title": "billing"}, ["a", "b"])
    assert (handoff.tool_calls[0].tool, handoff.errors, handoff.suggestion) == (
        "search",
        {"b#1": "KeyError: 'x'"},
        "refund",
    )
    assert (await app.resume(run.id, answer=1)).status == "done"
    cancelled = await app.cancel((await store.questions(assignee="billing"))[0].run_id)
    assert (cancelled.questions, await store.questions(assignee="billing")) == ([], [])


async def test_a_question_in_a_losing_arm_is_closed(store):
    async def later(state):
        await turns()

    app = build("S>a,b a+b>j", nodes={"a": asks(), "b": later}, options={"j": {"wait": Wait(grace=0)}}).compile(
        store=store
    )
    run = await app.run({})
    assert (run.status, run.questions, statuses(run)["a#1"]) == ("done", [], "cancelled")


async def test_a_pause_and_its_resume_can_be_streamed(store):
    app = build("S>a a>b", nodes={"a": asks()}).compile(store=store)
    async with app.stream({}, run_id="r") as stream:
        (asked,) = [event async for event in stream if isinstance(event, Asked)]
    async with app.stream(run_id="r", answers={asked.id: 1}) as stream:
        assert [event.node async for event in stream if type(event).__name__ == "StepEnded"] == ["a", "b"]
    assert stream.run.status == "done"


async def test_a_question_is_listed_while_a_sibling_runs_and_after_the_caller_has_left(store):
    app = build("S>a,b", nodes={"a": asks(assignee="billing"), "b": forever}).compile(store=store)
    async with app.stream({}) as stream:
        while not isinstance(await anext(stream), Asked):
            pass
        listed = await store.questions(assignee="billing")
    assert listed == await store.questions() == stream.run.questions != []


async def test_a_question_needs_a_store():
    app = build("S>a", nodes={"a": asks()}, options={"a": {"fallback": {}}}).compile()
    assert "needs a store" in str(await failure(app, StoreError))
