"""The agent node: a bounded loop of model and tools.

Each attempt starts from the first turn. Replies and tool results are recorded, so it builds the same conversation
again without a request or a call, and goes on from where the last attempt stopped.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from fanin import BadInput, Context, NodeSpec, Retry

from .answers import Answer, answer_for, correction
from .chat import Message, Reply, Requested, chat, opening
from .clients import clients
from .json_fields import Misfit, json_object
from .model import Model, ModelError, model_of
from .toolbox import Toolbox, Tools

MAX_TURNS = 10


class TurnLimit(ModelError):
    """An agent used all of its turns without giving a valid answer."""


def agent(
    prompt: str,
    *,
    tools: Tools,
    output_fields: Sequence[str] | Mapping[str, Any],
    model: str | Model | None = None,
    max_turns: int = MAX_TURNS,
    conditions: Sequence[str] = (),
) -> NodeSpec:
    """A task whose model may call `tools` first, in at most `max_turns` replies. The last must be the answer.

    `tools` are functions, MCP tools and MCP servers, which give all of theirs; a mapping gives tools their names. The
    calls of one turn run in parallel, and the model is shown each result or failure. Unless `add_node` says otherwise,
    the node has 300 s for each of three attempts.
    """
    return agent_for(answer_for("An agent", prompt, output_fields, conditions), model, tools, max_turns)


def agent_for(answer: Answer, model: str | Model | None, tools: Tools, max_turns: int = MAX_TURNS) -> NodeSpec:
    chosen = model_of(model, "An agent")
    toolbox = Toolbox(tools)
    if type(max_turns) is not int or max_turns < 1:
        raise BadInput(f"An agent takes a whole number from 1 as max_turns, not {max_turns!r}.")

    async def converse(ctx: Context, messages: list[Message]) -> dict[str, Any]:
        in_hand = await toolbox.open(ctx)
        for turn in range(1, max_turns + 1):
            # Some servers make no tool call under a response format, so only the last turn has one.
            more = {"tool_choice": "none", "response_format": answer.format} if turn == max_turns else {}
            reply, new = await chat(ctx, chosen, messages, tools=in_hand.offers, **more)
            if reply["text"] and not new:
                await ctx.emit(reply["text"])
            if not reply["calls"]:
                try:
                    return answer.read(reply)
                except Misfit as misfit:
                    last = f"Its last answer is invalid: {misfit}."
                    messages = [*messages, *correction(reply, misfit)]
            elif turn < max_turns:
                results = await in_hand.use(reply["calls"], turn, new)
                messages = [*messages, *_exchange(reply, results)]
            else:
                last = "It still asked for tools."
        raise TurnLimit(f"{ctx.node!r} has no answer after its max_turns of {max_turns}. {last}")

    async def run(state: Any, *items: Any, ctx: Context) -> dict[str, Any]:
        async with clients.hold(chosen.endpoint()):  # All turns share a connection.
            return await converse(ctx, opening(ctx, answer.instructions, state, items))

    return NodeSpec(run, writes=answer.names, timeout=300, retry=Retry(attempts=3))


def _exchange(reply: Reply, results: list[str]) -> list[Message]:
    calls = [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": _echo(call)}}
        for call in reply["calls"]
    ]
    return [
        {"role": "assistant", "content": reply["text"] or None, "tool_calls": calls},
        *(
            {"role": "tool", "tool_call_id": call["id"], "content": result}
            for call, result in zip(reply["calls"], results, strict=True)
        ),
    ]


def _echo(call: Requested) -> str:
    """Some servers parse the calls in a conversation, and would refuse all of it over one that is no JSON."""
    try:
        json_object(call["arguments"])
    except Misfit:
        return "{}"
    return call["arguments"]
