"""The check, human and filter nodes."""

import dataclasses
import operator
from typing import Annotated, TypedDict

import pydantic
import pytest

from fanin import BadAnswer, BadInput, BadWrite, GraphError, NodeSpec, QuestionExpired, RunFailed, append, once
from fanin.nodes import check, filter, human
from kit.alone import alone
from kit.graphs import build
from kit.runs import failure, returns


def one(node, store=None, schema=dict, name="a"):
    return build(f"S>{name}", schema=schema, nodes={name: node}).compile(store=store)


async def in_stock(state, ctx):
    return state["item"] in ctx.deps


def rules(review=None):
    return check(
        format={"has_amount": lambda state: "amount" in state},
        evidence={"has_source": lambda state: bool(state["sources"])},
        facts={"in_stock": in_stock},
        risk={"large": lambda state: state["amount"] > 100},
        review=review,
    )


GOOD = {"amount": 5, "sources": ["faq"], "item": "pen"}


@pytest.mark.parametrize(
    ("given", "review", "errors", "flags"),
    [
        (GOOD, None, [], []),
        ({}, None, ["has_amount"], []),
        (GOOD | {"sources": [], "item": "gone", "amount": 500}, None, ["has_source"], ["large"]),
        (GOOD | {"item": "gone"}, None, ["in_stock"], []),
        (GOOD | {"amount": 500}, None, [], ["large"]),
        (GOOD, lambda state: ["rude"], ["review: rude"], []),
        (GOOD, NodeSpec(returns({"objections": []})), [], []),
        (GOOD | {"item": "gone"}, NodeSpec(returns({"objections": [], "verified": True})), ["in_stock"], []),
    ],
)
async def test_a_check_goes_by_its_layers_and_a_review_can_only_object(given, review, errors, flags):
    passed = not errors and not flags
    found = {"verified": passed, "needs_human": not passed, "verification_errors": errors, "risk_flags": flags}
    assert (await one(rules(review)).run(given, deps=["pen"])).state == given | found


async def test_a_check_never_passes_by_accident():
    await failure(one(check(format={"vague": lambda state: "no"})), BadWrite)
    await failure(one(check(risk={"broken": lambda state: state["missing"]})), KeyError)
    await failure(one(rules(lambda state: {"ok": False})), BadWrite, GOOD, deps=["pen"])
    with pytest.raises(BadInput, match="at least one rule"):
        check(review=lambda state: [])


async def test_a_check_cannot_erase_the_verdict_of_the_one_before():
    nodes = {"a": check(format={"never": lambda state: False}), "b": check(format={"always": lambda state: True})}
    for options in ({}, {"a": {"namespace": "both"}, "b": {"namespace": "both"}}):
        with pytest.raises(GraphError, match="'b' would replace the verdict of 'a'"):
            build("S>a a>b", schema=dict, nodes=nodes, options=options).compile()
    run = await build("S>a a>b", schema=dict, nodes=nodes, options={"a": {"namespace": "first"}}).compile().run({})
    assert (run.state["first"]["verified"], run.state["verified"]) == (False, True)


async def test_checks_may_follow_each_other_if_reducers_gather_their_verdicts():
    class State(TypedDict, total=False):
        verified: Annotated[bool, operator.and_]
        needs_human: Annotated[bool, operator.or_]
        verification_errors: Annotated[list[str], append]
        risk_flags: Annotated[list[str], append]

    nodes = {"a": check(format={"never": lambda state: False}), "b": check(format={"always": lambda state: True})}
    state = (await build("S>a a>b", schema=State, nodes=nodes).compile().run({})).state
    assert (state["verified"], state["verification_errors"]) == (False, ["never"])


async def test_a_persons_answer_goes_under_the_nodes_name(store):
    node = human(lambda state: f"Refund {state['amount']}?", assignee="billing", type=bool, timeout_seconds=600)
    app = one(node, store, name="approval")
    await app.run({"amount": "{amount}"}, run_id="r")
    assert [question.value for question in await store.questions(assignee="billing")] == ["Refund {amount}?"]
    with pytest.raises(BadAnswer):
        await app.resume("r", answer="yes")
    assert (await app.resume("r", answer=True)).state["approval"] is True
    with pytest.raises(GraphError, match="names 'approval', which is not a field"):
        build("S>approval", nodes={"approval": node}).compile()


async def test_an_expiry_takes_the_default_or_fails_the_run(store):
    app = one(human("ok?", timeout_seconds=0, default=None), store)
    assert (await app.resume((await app.run({})).id)).state == {"a": None}
    app = one(human("ok?", timeout_seconds=0), store)
    with pytest.raises(RunFailed) as caught:
        await app.resume((await app.run({})).id)
    assert isinstance(caught.value.__cause__, QuestionExpired)


@dataclasses.dataclass(frozen=True)
class Note:
    text: str


class Message(pydantic.BaseModel):
    text: str


async def test_a_filter_masks_text_at_any_depth_and_replaces_whatever_the_reducer():
    class State(TypedDict, total=False):
        text: Annotated[str, once]
        log: Annotated[list[object], append]
        other: str
        absent: str

    def given(mail):
        return {"text": f"from {mail}", "log": [Note(mail), Message(text=mail), {"to": (mail, 1)}]}

    run = await one(filter(["text", "log", "absent"]), schema=State).run(
        given("a@example.com") | {"other": "b@example.com"}
    )
    assert run.state == given("[email]") | {"other": "b@example.com"}
    await failure(one(filter(["text"])), BadWrite, {"text": b"a@example.com"})


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("I will ＳＵＥ you", ["sue"]),
        ("an issue", []),
        ("legal\n  act\u200bion", ["legal action"]),
        ("我要投诉你们", ["投诉"]),
    ],
)
async def test_a_filter_flags_phrases_however_they_are_typed(text, flags):
    run = await one(filter(["text"], phrases=["sue", "legal action", "投诉"])).run({"text": text})
    assert run.state == {"text": text, "filter_flags": flags}


async def test_a_run_keeps_the_version_that_it_began_with(store):
    def app(version):
        return build("S>a", schema=dict, nodes={"a": human("ok?")}, version=version).compile().using(store=store)

    assert (await app(1).run({}, run_id="r")).version == "1"
    assert (await app(2).resume("r", answer=1)).version == (await store.get("r")).record()["version"] == "1"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (["txet"], "Did you mean 'text'?"),
        (["c", "txet"], "Did you mean 'text'?"),
        (["text", "c.email"], "name 'c'"),
        (["body"], "nothing to mask"),
    ],
)
async def test_a_filter_fails_rather_than_miss_its_field(fields, words):
    given = {"text": "a@example.com", "c": {"email": "a@example.com"}}
    assert words in str(await failure(one(filter(fields)), BadWrite, given))


@pytest.mark.parametrize(("reads", "hidden"), [(["text", "filter_flags"], "note"), (["text", "note"], "filter_flags")])
async def test_reads_cannot_hide_a_field_or_the_earlier_flags_from_a_filter(reads, hidden):
    app = alone(filter(["text", "note"], phrases=["sue"]), reads=reads)
    assert f"cannot see {hidden!r}" in str(await failure(app, BadWrite, {"text": "", "note": "a@example.com"}))


async def test_a_filter_under_a_namespace_fails_rather_than_leave_its_field():
    await failure(alone(filter(["text"]), namespace="n"), BadWrite, {"text": "a@example.com"})


class Flagged(TypedDict, total=False):
    text: str
    filter_flags: Annotated[list[str], append]


@pytest.mark.parametrize("schema", [dict, Flagged])
async def test_filters_add_to_the_flags_of_earlier_ones(schema):
    phrases = {"a": ["sue"], "b": ["lawyer", "sue"], "c": ["secret"]}
    nodes = {name: filter(["text"], phrases=listed) for name, listed in phrases.items()}
    run = await build("S>a a>b b>c", schema=schema, nodes=nodes).compile().run({"text": "My lawyer will sue"})
    assert run.state["filter_flags"] == ["sue", "lawyer"]
