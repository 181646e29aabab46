import json
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, TypedDict

import openai
import pydantic
import pytest

from fanin import BadInput, append
from fanin.events import Emitted, StepRetrying
from fanin.nodes import BrokenStream, InvalidAnswer, Refused, task
from kit.alone import AT_ONCE, alone, emitted, made
from kit.models import Status, Streamed, delta, ending, says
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
    fields = {"day": date, "lines": list[Line], "home": Home, "free": Any}
    answer = {"day": "2024-02-29", "lines": [{"sku": "a"}], "home": {"street": {"number": 1}}, "free": [None]}
    model = llm.will(says({**answer, "home": {"street": {"number": "1"}}}), says(f"```json\n{json.dumps(answer)}\n```"))
    run = await alone(task("p", output_fields=fields, model=model), retry=AT_ONCE).run({})
    assert run.state == {**answer, "day": date(2024, 2, 29), "home": Home(street=Street(number=1))}
    assert run.steps[0].attempts == 2
    assert {"Line", "Street"} <= llm.requests[0]["response_format"]["json_schema"]["schema"]["$defs"].keys()


async def test_literals_are_shown_and_type_an_untyped_field_without_limiting_it(llm):
    model = llm.will(says({"amount": "10000", "urgency": "low"}), says({"amount": 2.5, "urgency": "low"}))
    node = task("p", output_fields=["amount", "urgency"], model=model, literals={"amount": [1000], "urgency": ["high"]})
    run = await alone(node, retry=AT_ONCE).run({})
    assert run.state == {"amount": 2.5, "urgency": "low"}
    assert 'compare "urgency" with "high"' in llm.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (says("Twelve."), "not valid JSON"),
        (says(""), "not valid JSON"),
        (says('{"amount": NaN}'), "not valid JSON"),
        (says("[12]"), "not a JSON object"),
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
    [{"prompt": " "}, {"model": 3}, *({"output_fields": bad} for bad in ("a", [], [1], {"a": pytest.Item}))],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(BadInput):
        task(**{"prompt": "p", "output_fields": ["a"], **options})
