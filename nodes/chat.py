"""One request to a model: admitted, streamed, charged, traced and recorded.

It is a `ctx.call` named `chat {model}` whose one argument is the request, and whose result is a plain `Reply`. So a
later attempt that would send the same request gets the reply again, for nothing.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from opentelemetry import trace
lazy import httpx2
lazy import openai
lazy from openai import AsyncOpenAI
lazy from openai.types.chat import ChatCompletionChunk

from fanin import Context, Retryable
from fanin.tracing.records import jsonable

from .clients import clients
from .model import Model, ModelError
from .views import seen

Message = dict[str, Any]

BYTES_PER_TOKEN = 4
_EVENTS = "text/event-stream"


class Refused(ModelError):
    """The model, or its provider's filter, declined to answer."""


class BrokenStream(ModelError, Retryable):
    """The reply stopped before its end, or was not in the API's form."""


class Requested(TypedDict):
    """A tool call that the model asks for. `arguments` is JSON text, if the model got it right."""

    id: str
    name: str
    arguments: str


class Reply(TypedDict):
    text: str
    calls: list[Requested]
    finish: str


def opening(ctx: Context, instructions: str, state: Any, items: tuple[Any, ...]) -> list[Message]:
    """The state is data in a message of its own, and never part of the prompt."""
    data = seen(state)
    if ctx.reads is not None and isinstance(data, Mapping):
        data = {name: data[name] for name in ctx.reads if name in data}  # The engine doesn't narrow a Send's argument.
        if ctx.reads and not data:
            names = ", ".join(map(repr, sorted(ctx.reads)))
            raise ModelError(f"{ctx.node!r} sent no request: the state has none of the fields that it reads, {names}.")
    if items:
        data = {"state": data, "item": items[0]}
    # Sorted, so that a resume makes the same request whatever the order of the fields.
    text = json.dumps(jsonable(data), ensure_ascii=False, sort_keys=True)
    return [{"role": "system", "content": instructions}, {"role": "user", "content": text}]


async def chat(ctx: Context, model: Model, messages: list[Message], **more: Any) -> tuple[Reply, bool]:
    """The model's reply, and whether it is new. Only a new one has been emitted."""
    name = model.chosen_name()
    body = {"messages": messages, "stream_options": {"include_usage": True}, **more, **model.options}
    new = False

    async def send(request: dict[str, Any]) -> Reply:
        nonlocal new
        new = True
        return await _send(ctx, model, name, request)

    reply = await ctx.call(f"chat {name}", send, {key: value for key, value in body.items() if value is not None})
    return reply, new


async def _send(ctx: Context, model: Model, name: str, request: dict[str, Any]) -> Reply:
    span = _chat_span(name)
    estimate = _tokens(json.dumps(request, ensure_ascii=False))
    arrived = _Arrived()
    endpoint = model.endpoint()
    async with model.admitted(ctx, estimate), clients.hold(endpoint) as client:
        try:
            await _stream(ctx, client, name, request, arrived)
        except Exception as error:
            endpoint.scrub(error)
            raise
        finally:
            if arrived.begun:  # What was cut off or cancelled has been paid for too.
                usage = model.charge(ctx, estimate, *(arrived.usage or (estimate, _tokens(arrived.output()))))
                span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
                span.set_attribute("fanin.usage.cost", usage.cost)
                if arrived.usage is None:
                    span.set_attribute("fanin.usage.estimated", True)
    if arrived.finish is None:
        raise BrokenStream(f"The reply of {name!r} stopped before its end.")
    span.set_attribute("gen_ai.response.finish_reasons", [arrived.finish])
    if arrived.refusal or arrived.finish == "content_filter":
        why = endpoint.without_key("".join(arrived.refusal)) or "content filter"
        raise Refused(f"{name!r} refused to answer {ctx.node!r}: {why}")
    return Reply(text=_whole(arrived.text), calls=arrived.requested(), finish=arrived.finish)


async def _stream(ctx: Context, client: AsyncOpenAI, name: str, request: dict[str, Any], arrived: _Arrived) -> None:
    # As extra_body, the request is sent as it is: the SDK takes milliseconds to walk a long list of messages.
    async with await client.chat.completions.create(model=name, messages=[], stream=True, extra_body=request) as stream:
        form = stream.response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        try:
            if form.endswith("json") and (body := await stream.response.aread()).lstrip().startswith(b"{"):
                if text := arrived.add(_as_chunk(json.loads(body))):
                    await ctx.emit(text)
                return
            async for chunk in stream:
                if text := arrived.add(chunk):
                    await ctx.emit(text)
        # The SDK checks no chunk's form.
        except (openai.APIError, httpx2.HTTPError, ValueError, TypeError, AttributeError) as error:
            how = "broke off" if form == _EVENTS else f"is {form or 'of no content type'}, and cannot be read"
            raise BrokenStream(f"The reply of {name!r} {how}: {error}") from error
    if not arrived.begun and form != _EVENTS:
        raise BrokenStream(
            f"The reply of {name!r} is {form or 'of no content type'}, and neither a stream nor a chat completion."
            " Check the base URL."
        )


def _as_chunk(completion: dict[str, Any]) -> Any:
    """The reply of a server that ignores `stream`, as a stream's only chunk."""
    match completion:
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            calls = [{**call, "index": place} for place, call in enumerate(message.get("tool_calls") or ())]
            only = {"delta": {**message, "tool_calls": calls}, "finish_reason": choice.get("finish_reason") or "stop"}
            return ChatCompletionChunk.construct(choices=[only], usage=completion.get("usage"))
    raise ValueError(completion.get("error") or "it is no chat completion.")


@dataclass(slots=True)
class _Arrived:
    """A reply, as far as its chunks have come."""

    begun: bool = False
    text: list[str] = field(default_factory=list)
    refusal: list[str] = field(default_factory=list)
    calls: dict[object, Requested] = field(default_factory=dict)
    finish: str | None = None
    usage: tuple[int, int] | None = None

    def add(self, chunk: Any) -> str:
        """Take in a chunk, and give its text."""
        self.begun = True
        if chunk.usage and None not in (counts := (chunk.usage.prompt_tokens, chunk.usage.completion_tokens)):
            self.usage = counts
        if not chunk.choices:  # The last chunk has only the usage.
            return ""
        self.finish = chunk.choices[0].finish_reason or self.finish
        if (delta := chunk.choices[0].delta) is None:
            return ""
        for part in delta.tool_calls or ():
            # Some servers send each call whole, with no index.
            place = (part.id or len(self.calls)) if part.index is None else part.index
            call = self.calls.setdefault(place, Requested(id=f"call_{len(self.calls)}", name="", arguments=""))
            call["id"] = part.id or call["id"]
            if part.function is not None:
                call["name"] = part.function.name or call["name"]
                call["arguments"] += part.function.arguments or ""
        if delta.refusal:
            self.refusal.append(delta.refusal)
        text = "" + (delta.content or "")  # Raises unless it is text.
        self.text.append(text)
        return text

    def requested(self) -> list[Requested]:
        return [{**call, "arguments": _whole([call["arguments"]])} for call in self.calls.values()]

    def output(self) -> str:
        return "".join([*self.text, *self.refusal, *(call["arguments"] for call in self.calls.values())])


def _whole(pieces: list[str]) -> str:
    """Join text, and with it the halves of a surrogate pair that came in different chunks."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def _chat_span(name: str) -> trace.Span:
    """The span of this `ctx.call`, made into a model's. It comes from the run's own provider, as no new one could."""
    span = trace.get_current_span()
    if getattr(span, "name", None) != f"execute_tool chat {name}":  # The run is not traced: this is its caller's.
        return trace.INVALID_SPAN
    span.update_name(f"chat {name}")
    span.set_attributes(
        {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": name}
    )
    return span
