"""An agent's tools: how they are offered to the model, and what it is shown of their calls."""

import asyncio
import functools
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fanin import BadInput, BadWrite, Context, QuestionExpired, Retryable, StoreError
from fanin.tracing.records import jsonable

from .chat import Requested
from .json_fields import JSONFields, Misfit, json_object
from .mcp import MCPServer, MCPTool, ToolError
from .python_tool import PythonTool

Tool = Callable[..., Any] | MCPTool
Tools = Sequence[Tool | MCPServer] | Mapping[str, Tool | MCPServer]

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True, slots=True)
class _Offer:
    name: str
    description: str
    schema: Mapping[str, Any]
    read: Callable[[dict[str, Any]], dict[str, Any]]
    call: Callable[[Context, dict[str, Any]], Awaitable[Any]]


class Toolbox:
    def __init__(self, tools: Tools) -> None:
        if not isinstance(tools, Sequence | Mapping) or isinstance(tools, str) or not tools:
            raise BadInput("An agent takes a list of tools, or a dict of name to tool. With none, use a task.")
        self._local: list[_Offer] = []
        self._remote: list[tuple[str | None, MCPTool | MCPServer]] = []
        for name, tool in tools.items() if isinstance(tools, Mapping) else ((None, tool) for tool in tools):
            if isinstance(tool, MCPTool | MCPServer):
                self._remote.append((name, tool))
            else:
                self._local.append(_python_offer(name, PythonTool(tool)))
        _by_name(self._local, BadInput)

    async def open(self, ctx: Context) -> InHand:
        offers = list(self._local)
        for name, source in self._remote:
            tools = [source] if isinstance(source, MCPTool) else await source.tools()
            offers += [await _mcp_offer(name if tool is source else None, tool) for tool in tools]
        return InHand(ctx, _by_name(offers, ToolError))


class InHand:
    """The tools of one attempt."""

    def __init__(self, ctx: Context, tools: dict[str, _Offer]) -> None:
        self._ctx = ctx
        self._tools = tools
        self._counts: Counter[str] = Counter()
        self.offers = [
            {"type": "function", "function": {"name": name, "description": tool.description, "parameters": tool.schema}}
            for name, tool in tools.items()
        ]

    async def use(self, calls: list[Requested], turn: int, new: bool) -> list[str]:
        """What the model is shown for each call of a reply, which is `new` or was read back.

        `ctx.call` makes a failed call again. But once the model has seen the failure and acted on it, say by calling
        again, that would repeat an effect. So a turn with a failure is recorded whole, and is looked for first.
        """
        counts = [self._count(call) for call in calls]
        shown: list[str] = []
        failed = False

        async def make_all(*identity: object) -> list[str]:
            nonlocal failed
            if not shown:
                # Every call runs to its end, so that one which fails or pauses the step cuts off no other.
                outcomes = await asyncio.gather(*map(self._make, calls, counts, strict=False), return_exceptions=True)
                failed = not all(isinstance(outcome, str) for outcome in outcomes)
                shown.extend(map(self._shown, outcomes))
            return shown

        if new:
            await make_all()
        return await self._ctx.call("tool results", make_all, turn, calls) if failed or not new else shown

    def _count(self, call: Requested) -> int:
        """Among equal calls. The context's own count would skip those of a turn that is read back whole."""
        key = f"{call['name']} {call['arguments']}"
        self._counts[key] += 1
        return self._counts[key]

    async def _make(self, call: Requested, count: int) -> str:
        tool = self._tools.get(call["name"])
        if tool is None:
            raise ToolError(f"There is no tool {call['name']!r}. There are: {', '.join(self._tools)}.")
        try:
            arguments = tool.read(json_object(call["arguments"].strip() or "{}"))
        except Misfit as misfit:
            raise ToolError(f"The arguments are invalid: {misfit}.") from None

        async def make(*identity: object) -> str:
            result = jsonable(await tool.call(self._ctx, arguments))
            return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)

        text: str = await self._ctx.call(tool.name, make, call["arguments"], count)
        return text

    def _shown(self, outcome: str | BaseException) -> str:
        if isinstance(outcome, str):
            return outcome
        if not isinstance(outcome, Exception) or isinstance(outcome, BadWrite | StoreError | QuestionExpired):
            raise outcome
        if isinstance(outcome, Retryable) and self._ctx.will_retry(outcome):
            raise outcome
        return f"The call failed with {type(outcome).__name__}: {jsonable(str(outcome))}"


def _python_offer(name: str | None, tool: PythonTool) -> _Offer:
    fields = JSONFields(tool.hints(), f"The tool {tool.name!r}", tool.optional)
    read = functools.partial(_read_arguments, fields)
    return _Offer(name or tool.name, tool.description, fields.schema, read, tool.call)


def _read_arguments(fields: JSONFields, given: dict[str, Any]) -> dict[str, Any]:
    # Dropped, a misspelt argument would quietly leave its default in force.
    if unknown := [name for name in given if name not in fields.schema["properties"]]:
        raise Misfit(f"there is no parameter {', '.join(map(repr, unknown))}")
    return fields.read(given)


async def _mcp_offer(name: str | None, tool: MCPTool) -> _Offer:
    description, schema = await tool.describe()
    return _Offer(name or tool.name, description, schema, dict, lambda ctx, arguments: tool.call(arguments))


def _by_name(offers: list[_Offer], error: type[Exception]) -> dict[str, _Offer]:
    """By the names that the model sees, which the API restricts."""
    named: dict[str, _Offer] = {}
    for offer in offers:
        name = _NOT_IN_A_NAME.sub("_", offer.name)[:64]
        if named.setdefault(name, offer) is not offer:
            raise error(f"An agent has two tools called {name!r}. Give it a dict of name to tool.")
    return named
