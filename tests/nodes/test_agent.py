import asyncio
import functools
import json
from datetime import date

import openai
import pytest

from fanin import BadInput, Retryable
from fanin.nodes import TurnLimit, agent
from kit.alone import AT_ONCE, alone, emitted, made
from kit.models import Status, Streamed, calls, delta, ending, says
from kit.runs import failure

DONE = says({"answer": "ok"})


def acting(model, tools, max_turns=10, **options):
    node = agent("Help.", tools=tools, output_fields={"answer": str}, model=model, max_turns=max_turns)
    return alone(node, **{"retry": AT_ONCE, **options})


class Till:
    def __init__(self, *faults):
        self.faults = list(faults)
        self.asked = []

    def refund(self, amount: int, day: date | None = None):
        """Pay money back."""
        self.asked.append((amount, day) if day else amount)
        if self.faults and (fault := self.faults.pop(0)):
            raise fault
        return {"paid": amount}


async def test_tools_are_offered_called_with_their_types_and_shown(llm):
    till = Till()
    run = await acting(llm.will(calls(("refund", {"amount": 5, "day": "2024-01-02"})), DONE), [till.refund]).run({})
    assert run.state == {"answer": "ok"}
    assert till.asked == [(5, date(2024, 1, 2))]
    offer = llm.requests[0]["tools"][0]["function"]
    assert (offer["description"], offer["parameters"]["required"]) == ("Pay money back.", ["amount"])
    asked, result = llm.requests[1]["messages"][2:]
    assert result == {"role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": '{"paid": 5}'}
    assert made(run) == [("chat m", "done"), ("refund", "done"), ("chat m", "done")]
    assert (run.usage.input_tokens, len(llm.connections)) == (20, 1)


async def test_the_calls_of_a_turn_run_in_parallel_and_are_shown_in_order(llm):
    second = asyncio.Event()

    async def meet(who: str, ctx):
        await second.wait() if who == "a" else second.set()
        return who + ctx.deps

    await acting(llm.will(calls(("meet", {"who": "a"}), ("meet", {"who": "b"})), DONE), [meet]).run({}, deps="!")
    assert llm.shown() == ["a!", "b!"]


async def test_calls_that_come_whole_with_no_index_or_id_stay_apart(llm):
    parts = [{"function": {"name": "refund", "arguments": f'{{"amount": {n}}}'}} for n in (1, 2)]
    await acting(llm.will(Streamed([delta(tool_calls=parts), *ending()]), DONE), [Till().refund]).run({})
    assert llm.shown() == ['{"paid": 1}', '{"paid": 2}']


@pytest.mark.parametrize(
    ("call", "shown", "asked"),
    [
        (("refund", {"amount": 1}), "ValueError: closed", [1]),
        (("refnud", {}), "no tool 'refnud'. There are: refund", []),
        (("refund", "{amount"), "not valid JSON", []),
        (("refund", {"amount": "1"}), "Expected `int`", []),
        (("refund", {"amount": 1, "dya": 2}), "no parameter 'dya'", []),
    ],
)
async def test_a_failed_call_is_shown_to_the_model(llm, call, shown, asked):
    till = Till(ValueError("closed"))
    run = await acting(llm.will(calls(call), DONE), [till.refund]).run({})
    assert shown in llm.shown()[0]
    assert isinstance(json.loads(llm.requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"]), dict)
    assert (till.asked, run.steps[0].attempts) == (asked, 1)


async def test_the_model_cannot_replace_what_a_partial_has_fixed(llm):
    till = Till()
    model = llm.will(calls(("pay", {"amount": 999}), ("pay", "")), DONE)
    await acting(model, {"pay": functools.partial(till.refund, amount=1)}).run({})
    assert till.asked == [1]


async def test_a_retry_and_a_resume_repeat_no_turn_and_no_call(llm, store):
    till, same = Till(), calls(("refund", {"amount": 1}))
    app = acting(llm.will(same, Status(500), same, Status(400)), [till.refund], store=store)
    await failure(app, openai.BadRequestError, run_id="r")
    llm.will(DONE)
    run = await app.resume("r")
    assert (till.asked, len(llm.requests), run.usage.input_tokens) == ([1, 1], 5, 30)
    assert llm.requests[-1] == llm.requests[-2]


async def test_a_failure_that_the_model_has_acted_on_is_not_tried_again(llm):
    till, same = Till(ValueError("busy")), calls(("refund", {"amount": 1}))
    run = await acting(llm.will(same, same, Status(500), DONE), [till.refund]).run({})
    assert till.asked == [1, 1]
    assert llm.requests[-1] == llm.requests[-2]
    assert [status for name, status in made(run) if name == "refund"] == ["failed", "done"]


@pytest.mark.parametrize("again", ['{"amount": 1}', '{"amount":1}'])
async def test_a_call_after_a_turn_that_was_read_back_is_not_taken_for_one_in_it(llm, again):
    till = Till()
    model = llm.will(calls(("refund", '{"amount": 1}'), ("unknown", {})), Status(500), calls(("refund", again)), DONE)
    await acting(model, [till.refund]).run({})
    assert till.asked == [1, 1]


async def test_a_retryable_failure_is_retried_while_attempts_remain_and_then_shown(llm):
    till, other = Till(*[Retryable("later")] * 3), Till()
    model = llm.will(calls(("a", {"amount": 1}), ("b", {"amount": 2})), DONE)
    await acting(model, {"a": till.refund, "b": other.refund}).run({})
    assert (till.asked, other.asked) == ([1, 1, 1], [2])
    assert llm.shown() == ["The call failed with Retryable: later", '{"paid": 2}']


async def test_a_tool_can_ask_a_person(llm, store):
    async def approve(amount: int, ctx):
        return ctx.ask(f"Pay {amount}?")

    till = Till()
    model = llm.will(calls(("approve", {"amount": 1}), ("refund", {"amount": 2})), DONE)
    app = acting(model, [approve, till.refund], store=store)
    assert (await app.run({}, run_id="r")).questions[0].value == "Pay 1?"
    await app.resume("r", answer="yes")
    assert (llm.shown(), till.asked) == (["yes", '{"paid": 2}'], [2])


async def test_the_last_attempt_emits_the_text_of_turns_that_it_read_back(llm):
    first = Streamed([delta(content="Wait. "), *calls(("refund", {"amount": 1})).chunks])
    pieces = await emitted(acting(llm.will(first, Status(500), DONE), [Till().refund]), {})
    assert "".join(pieces[2]) == 'Wait. {"answer": "ok"}'


async def test_an_invalid_answer_costs_a_turn(llm):
    await acting(llm.will(says("Done!"), DONE), [Till().refund], retry=None).run({})
    assert "not valid JSON" in llm.requests[1]["messages"][-1]["content"]


async def test_the_last_turn_must_answer(llm):
    till = Till()
    await failure(acting(llm.will(*[calls(("refund", {"amount": 1}))] * 9), [till.refund], max_turns=3), TurnLimit)
    assert [request.get("tool_choice") for request in llm.requests] == [None, None, "none"]
    assert till.asked == [1, 1]


async def test_a_timeout_cancels_the_calls(llm, no_task_left):
    async def stall():
        await asyncio.Event().wait()

    app = acting(llm.will(calls(("stall", {}), ("stall", {}))), [stall], timeout=1, retry=None)
    assert made((await failure(app, TimeoutError)).run)[1:] == [("stall", "cancelled")] * 2
    no_task_left()


@pytest.mark.parametrize(
    "options", [{"tools": []}, {"tools": ["refund"]}, {"tools": [Till().refund, Till().refund]}, {"max_turns": 0}]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(BadInput):
        agent("p", **{"tools": [Till().refund], "output_fields": ["a"], **options})
