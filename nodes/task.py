"""The task node: one model call with typed output.

An attempt sends at most one request. It first reads back the invalid answers that earlier attempts recorded, so its
request carries each of them with its error, and the node's `retry` bounds all that is sent.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fanin import Context, NodeSpec, Retry

from .answers import Answer, InvalidAnswer, correction
from .chat import chat, model_of, opening
from .json_fields import Misfit
from .model import Model


def task(
    prompt: str,
    *,
    output_fields: Sequence[str] | Mapping[str, Any],
    model: str | Model | None = None,
    literals: Mapping[str, Iterable[Any]] | None = None,
) -> NodeSpec:
    """A node that sends `prompt` and the state that it sees to a model, and writes `output_fields` from the answer.

    `output_fields` are names, or a mapping of name to type. `literals` maps a field to the values that conditions
    compare it with: the model is shown them, and an untyped field takes their type. The answer's text is emitted as it
    arrives. Unless `add_node` says otherwise, the node has 60 s for each of three attempts.
    """
    chosen = model_of(model, "A task")
    answer = Answer("A task", prompt, output_fields, literals)

    async def run(state: Any, *items: Any, ctx: Context) -> dict[str, Any]:
        messages = opening(answer.instructions, state, items)
        while True:
            reply, new = await chat(ctx, chosen, messages, response_format=answer.format)
            try:
                writes = answer.read(reply)
            except Misfit as misfit:
                if new:
                    raise InvalidAnswer(f"The model's answer to {ctx.node!r} is invalid: {misfit}.") from None
                messages = [*messages, *correction(reply, misfit)]
            else:
                if not new:
                    await ctx.emit(reply["text"])
                return writes

    return NodeSpec(run, writes=answer.names, timeout=60, retry=Retry(attempts=3))
