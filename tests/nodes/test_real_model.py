"""The model is tiny and its answers are poor, so these assert shape and not sense."""

import json
from typing import Literal

import pytest

from fanin.events import Emitted
from fanin.nodes import Model, agent, task
from kit.alone import alone, made
from kit.llama import llama_server

pytestmark = [pytest.mark.llm, pytest.mark.timeout(1200)]

TICKET = {"text": "I was charged twice for my order. Please give me my money back today."}


@pytest.fixture(scope="module")
def model():
    with llama_server() as url:
        yield Model(
            "smollm2", base_url=url, api_key="none", output_price=1, options={"temperature": 0, "max_tokens": 80}
        )


async def test_a_task_streams_a_typed_answer_and_reports_its_usage(model):
    fields = {"topic": Literal["billing", "login", "other"], "urgent": bool}
    app = alone(task("Classify the support ticket.", output_fields=fields, model=model))
    async with app.stream(TICKET) as events:
        pieces = [event async for event in events if isinstance(event, Emitted)]
    [step] = events.run.steps
    print(step.writes, step.usage, f"{len(pieces)} pieces, {step.attempts} attempts, {step.duration:.1f} s")
    assert step.writes["topic"] in ("billing", "login", "other")
    assert type(step.writes["urgent"]) is bool
    assert json.loads("".join(piece.data for piece in pieces if piece.attempt == step.attempts)) == step.writes
    assert step.usage.output_tokens >= len(pieces) > 1
    assert step.usage.cost == pytest.approx(step.usage.output_tokens / 1e6)


async def test_an_agent_answers_by_its_last_turn(model):
    def charges(order: str) -> int:
        """How often an order was charged."""
        return 2

    node = agent("Is a refund due?", tools=[charges], output_fields={"refund": bool}, model=model, max_turns=2)
    run = await alone(node).run(TICKET)
    print(run.steps[0].writes, run.usage, made(run))
    assert type(run.state["refund"]) is bool
