import json
import re
import traceback
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, TypedDict

import openai
import pydantic
import pytest

from fanin import END, START, BadInput, Send, StateGraph, append
from fanin.events import Emitted, StepRetrying
from fanin.nodes import BrokenStream, InvalidAnswer, Model, ModelError, Refused, agent, task
from kit.alone import AT_ONCE, alone, emitted, made
from kit.models import Status, Streamed, completion, delta, ending, says
from kit.runs import failure

GOOD = {"amount": 12}


def asking(model, **options):
    return alone(task("Find the amount.", output_fields={"amount": int}, model=model), **{"retry": AT_ONCE, **options})


async def test_a_task_sends_its_prompt_and_the_state_and_writes_only_its_fields(llm):
    run = await asking(llm.will(says({"amount": 12, "admin": True}))).run({"text": "12 €"})
    assert run.state == {"text": "12 €", "amount": 12}
    [request] = llm.requests
    system, user = request["messages"]
    assert system["content"].startswith("Find the amount.")
    assert user == {"role": "user", "content": '{"text": "12 €"}'}
    assert request["response_format"]["json_schema"]["schema"]["properties"] == {"amount": {"type": "integer"}}
    assert made(run) == [("chat m", "done")]


def test_a_task_has_a_minute_and_two_retries():
    options = task("p", output_fields=["a"]).options
    assert (options["timeout"], options["retry"].attempts, options["writes"]) == (60, 3, ("a",))


@dataclass
class AsClass:
    text: str = ""
    secret: str = ""
    amount: int = 0


class AsModel(pydantic.BaseModel):
    text: str = ""
    secret: str = ""
    amount: int = 0


@pytest.mark.parametrize("schema", [dict, AsClass, AsModel])
async def test_reads_narrows_what_is_sent(llm, schema):
    await asking(llm.will(says(GOOD)), schema=schema, reads=["text"]).run({"text": "a", "secret": "b"})
    assert json.loads(llm.requests[0]["messages"][1]["content"]) == {"text": "a"}


async def test_neither_the_state_nor_the_prompt_is_a_template(llm):
    text = "{secret} {{ 7*7 }} ${secret} %(secret)s {0.__class__}"
    await alone(task(text, output_fields=["amount"], model=llm.will(says(GOOD)))).run({"text": text, "secret": "s"})
    system, user = llm.requests[0]["messages"]
    assert system["content"].startswith(text + "\n")
    assert json.loads(user["content"])["text"] == text


async def test_each_item_is_sent_beside_the_state(llm):
    class State(TypedDict):
        texts: list[str]
        found: Annotated[list[int], append]

    node = task("p", output_fields={"found": list[int]}, model=llm.will(*[says({"found": [1]})] * 2))
    run = await alone(node, State, each="texts").run({"texts": ["a", "b"]})
    assert run.state["found"] == [1, 1]
    assert sorted(json.loads(request["messages"][1]["content"])["item"] for request in llm.requests) == ["a", "b"]


class Line(TypedDict):
    sku: str


class Street(pydantic.BaseModel):
    number: int


class Home(pydantic.BaseModel):
    street: Street


async def test_answers_arrive_in_their_types(llm):
    fields = {"day": date, "lines": list[Line], "home": Home, "free": Any, "by_id": dict[int, str]}
    answer = {"day": "2024-02-29", "lines": [{"sku": "a"}], "home": {"street": {"number": 1}}, "free": [None]}
    answer["by_id"] = {1: "a"}
    model = llm.will(says({**answer, "home": {"street": {"number": "1"}}}), says(f"```json\n{json.dumps(answer)}\n```"))
    run = await alone(task("p", output_fields=fields, model=model), retry=AT_ONCE).run({})
    assert run.state == {**answer, "day": date(2024, 2, 29), "home": Home(street=Street(number=1))}
    assert run.steps[0].attempts == 2
    assert {"Line", "Street"} <= llm.requests[0]["response_format"]["json_schema"]["schema"]["$defs"].keys()


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (says("Twelve."), "not valid JSON"),
        (says(""), "not valid JSON"),
        (says('{"amount": NaN}'), "not valid JSON"),
        (says("[12]"), "not a JSON object"),
        (says('Here: [{"amount": 1}]'), "not valid JSON"),
        (says('{"amount": 1} or {"amount": 2}'), "not valid JSON"),
        (says('<think>Perhaps {"amount": 1}'), "not valid JSON"),
        (says('<think>Perhaps {"amount": 1}</think>No idea.'), "not valid JSON"),
        (says('Perhaps {"amount": 1}, but', finish="length"), "cut off"),
        (says({}), "'amount' is missing"),
        (says({"amount": "12"}), "Expected `int`, got `str`"),
        (says({"amount": True}), "got `bool`"),
        (says('{"amount": 1', finish="length"), "cut off"),
    ],
)
async def test_an_invalid_answer_is_asked_for_again_with_the_error(llm, reply, error):
    run = await asking(llm.will(reply, says(GOOD))).run({})
    assert run.state == GOOD
    assert [message["role"] for message in llm.requests[1]["messages"]] == ["system", "user", "assistant", "user"]
    assert error in llm.requests[1]["messages"][-1]["content"]
    assert run.usage.input_tokens == 20


@pytest.mark.parametrize("depth", [100, 5000])
async def test_an_answer_that_is_nested_too_deep_is_asked_for_again(llm, depth):
    model = llm.will(says(f'{{"a": {"[" * depth}{"]" * depth}}}'), says(f'{{"a": {"[" * 99}{"]" * 99}}}'))
    await alone(task("p", output_fields={"a": list}, model=model), retry=AT_ONCE).run({})
    assert "nested over 100 deep" in llm.requests[1]["messages"][-1]["content"]


async def test_attempts_bound_the_requests_and_a_resume_asks_anew(llm, store):
    node = task("p", output_fields={"kind": Literal["a"]}, model=llm.will(*[says({"kind": "b"})] * 3))
    app = alone(node, store=store, retry=AT_ONCE)
    await failure(app, InvalidAnswer, {"z": 1, "a": 2}, run_id="r")
    assert len(llm.requests) == 3
    llm.will(says({"kind": "a"}))
    run = await app.resume("r")
    assert run.state["kind"] == "a"
    assert len(llm.requests[3]["messages"]) == 8
    assert run.usage.input_tokens == 40


async def test_the_last_attempt_emits_the_answer_and_nothing_else(llm):
    pieces = await emitted(asking(llm.will(says("No."), says(GOOD))), {})
    assert pieces == {1: ["No."], 2: ['{"amount', '": 12}']}


async def test_text_is_emitted_before_the_reply_ends(llm):
    async with asking(llm.will(Streamed([delta(content="{")], end="hang"))).stream({}) as events:
        first = await anext(event async for event in events if isinstance(event, Emitted))
    assert first.data == "{"


async def test_a_character_that_is_split_between_chunks_is_joined(llm):
    reply = Streamed([delta(content='{"face": "\ud83d'), delta(content='\ude00"}'), *ending()])
    assert (await alone(task("p", output_fields=["face"], model=llm.will(reply))).run({})).state == {"face": "😀"}


async def test_retry_after_is_honoured(llm):
    async with asking(llm.will(Status(429, {"Retry-After": "7"}))).stream({}) as events:
        retrying = await anext(event async for event in events if isinstance(event, StepRetrying))
    assert retrying.delay == 7


async def test_the_sdk_makes_no_retries_of_its_own(llm):
    failed = await failure(asking(llm.will(*[Status(500)] * 9)), openai.InternalServerError)
    assert len(llm.requests) == 3
    assert failed.run.usage.input_tokens == 0


@pytest.mark.parametrize(
    "broken",
    [
        Streamed([delta(content='{"amount": 1}')], end="cut"),
        Streamed([delta(content='{"amount": 1}')]),
        Streamed(["{not json"]),
        Streamed(["[1]"]),
        Streamed([delta(content=[1]), *ending()]),
        Streamed([{"error": {"message": "overloaded"}}]),
    ],
)
async def test_a_broken_stream_is_sent_again_as_it_was(llm, broken):
    run = await asking(llm.will(broken, says(GOOD))).run({})
    assert run.state == GOOD
    assert llm.requests[0] == llm.requests[1]
    assert run.steps[0].retries[0].error.startswith(BrokenStream.__name__)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Streamed([delta(refusal="I cannot."), *ending()]), Refused),
        (says("", finish="content_filter"), Refused),
        (Status(401), openai.AuthenticationError),
    ],
)
async def test_a_refusal_is_not_retried(llm, reply, error):
    await failure(asking(llm.will(reply, says(GOOD))), error)
    assert len(llm.requests) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"prompt": " "},
        {"model": 3},
        {"conditions": "a"},
        {"conditions": ["a >"]},
        {"conditions": ["a > 1", "a == 'x'"]},
        *({"output_fields": bad} for bad in ("a", [], [1], {"a": pytest.Item}, {"a": Literal[10**30]})),
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(BadInput):
        task(**{"prompt": "p", "output_fields": ["a"], **options})


@pytest.mark.parametrize(
    "form",
    [
        "Sure: %s",
        "Sure, as {asked}:\n```json\n%s\n```\nAnything else?",
        '<think>Not {"amount": 1}.</think>%s',
        'Not {"amount": 1}.\n</think>\n```\n%s\n```',
    ],
)
async def test_an_answer_may_follow_words_or_thoughts(llm, form):
    assert (await asking(llm.will(says(form % json.dumps(GOOD))), retry=None).run({})).state == GOOD


async def test_conditions_type_the_fields_that_they_read_and_their_literals_are_shown(llm):
    model = llm.will(says({"amount": "20000", "urgency": "low"}), says({"amount": 20000, "urgency": None}))
    conditions = ["amount > 10000 or exists(urgency) and urgency == 'high'", "other == 1"]
    node = task("p", output_fields=["amount", "urgency"], model=model, conditions=conditions)
    assert (await alone(node, retry=AT_ONCE).run({})).state == {"amount": 20000, "urgency": None}
    assert 'compare "urgency" with "high"' in llm.requests[0]["messages"][0]["content"]


async def test_nothing_is_sent_if_all_that_a_task_reads_is_absent(llm):
    app = alone(task("p", output_fields=["amount"], model=llm.will(says(GOOD))), reads=["text", "note"])
    assert "'note', 'text'" in str(await failure(app, ModelError, {"txt": "a"}))
    await app.run({"text": "a", "secret": "b"})
    assert [request["messages"][1]["content"] for request in llm.requests] == ['{"text": "a"}']


async def test_reads_also_narrows_the_argument_of_a_send(llm):
    graph = StateGraph(dict).add_node("n", task("p", output_fields=["amount"], model=llm.will(says(GOOD))), reads=["a"])
    graph.add_conditional_edges(START, lambda state: Send("n", {"a": 1, "secret": 2}), ["n"]).add_edge("n", END)
    await graph.compile().run({})
    assert llm.requests[0]["messages"][1]["content"] == '{"a": 1}'


async def test_a_server_may_ignore_stream(llm):
    def twelve() -> int:
        return 12

    call = {"id": "c", "type": "function", "function": {"name": "twelve", "arguments": "{}"}}
    model = llm.will(completion(content=None, tool_calls=[call]), completion(content=json.dumps(GOOD)))
    run = await alone(agent("p", tools=[twelve], output_fields=["amount"], model=model)).run({})
    assert (run.state, llm.shown(), run.usage.input_tokens, run.usage.output_tokens) == (GOOD, ["12"], 20, 10)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Status(200, {"Content-Type": "text/html; charset=utf-8"}, b"<html>"), "is text/html"),
        (Status(200), "is application/json.*scripted"),
        (Status(200, body=[]), "is application/json"),
    ],
)
async def test_a_reply_of_another_kind_is_named(llm, reply, words):
    assert re.search(words, str(await failure(asking(llm.will(reply), retry=None), BrokenStream)))


KEY = "plain0secret"
ECHO = {"error": {"message": f"Wrong key: {KEY}"}}


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Status(401, body=ECHO), openai.AuthenticationError),
        (Status(200, body=ECHO), BrokenStream),
        (Streamed([ECHO]), BrokenStream),
        (Streamed([delta(refusal=f"Wrong key: {KEY}"), *ending()]), Refused),
    ],
)
async def test_a_key_that_the_server_echoes_is_in_no_error(llm, reply, error):
    llm.will(reply)
    failed = await failure(asking(Model("m", base_url=llm.url, api_key=KEY), retry=None), error)
    shown = f"{traceback.format_exception(failed)} {failed.run.record()} {vars(failed.__cause__)}"
    assert "Wrong key: [key]" in shown
    assert KEY not in shown
