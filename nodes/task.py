"""The task node: one model call with typed output.

An attempt sends at most one request. It first reads back the invalid answers that earlier attempts recorded, so its
request carries each of them with its error, and the node's `retry` bounds all that is sent.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from fanin import Context, NodeSpec, Retry

from .answers import Answer, InvalidAnswer, answer_for, correction
from .chat import chat, opening
from .json_fields import Misfit
from .model import Model, model_of


def task(
    prompt: str,
    *,
    output_fields: Sequence[str] | Mapping[str, Any],
    model: str | Model | None = None,
    conditions: Sequence[str] = (),
) -> NodeSpec:
    """A node that sends `prompt` and the state that it sees to a model, and writes `output_fields` from the answer.

    `output_fields` are names, or a mapping of name to type. `conditions` are the texts of the decisions that read them:
    an untyped field takes its type from those, and the model is shown the values that they compare it with.

    The answer's text is emitted as it arrives. Unless `add_node` says otherwise, the node has 60 s for each of three
    attempts.
    """
    return task_for(answer_for("A task", prompt, output_fields, conditions), model)


def task_for(answer: Answer, model: str | Model | None) -> NodeSpec:
    chosen = model_of(model, "A task")

    async def run(state: Any, *items: Any, ctx: Context) -> dict[str, Any]:
        messages = opening(ctx, answer.instructions, state, items)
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
