"""A Python function as a tool: its parameters, and how it is called."""

import functools
import inspect
import typing
from annotationlib import Format
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from fanin import BadInput, Context


class PythonTool:
    """`fn` is called with keywords. A parameter named `ctx` gets the context, and is not one of `parameters`."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        try:
            signature = inspect.signature(fn, annotation_format=Format.FORWARDREF).parameters
        except TypeError, ValueError:
            raise BadInput(f"A tool is a function with a signature, or a tool of an MCPServer, not {fn!r}.") from None
        inner, bound = fn, set[str]()
        while isinstance(inner, functools.partial):
            bound |= inner.keywords.keys()
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        self.description = inspect.getdoc(inner) or ""
        if any(each.kind is each.POSITIONAL_ONLY and each.default is each.empty for each in signature.values()):
            raise BadInput(f"The tool {self.name!r} must take its arguments by name.")
        # What a partial has fixed, such as a client or a user's id, is not for the state or a model to replace.
        self.parameters = {
            name: each
            for name, each in signature.items()
            if name != "ctx" and name not in bound and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        }
        self.optional = {name for name, each in self.parameters.items() if each.default is not each.empty}
        self._fn = fn
        self._routine = inner if inspect.isroutine(inner) else type(inner).__call__
        self._wants_ctx = "ctx" in signature

    def hints(self) -> dict[str, Any]:
        # Only these are resolved: the types of `ctx` and of the result may be imported only for type checkers.
        written = {name: each.annotation for name, each in self.parameters.items() if each.annotation is not each.empty}
        scope = getattr(inspect.unwrap(self._routine), "__globals__", {})
        try:
            hints = typing.get_type_hints(SimpleNamespace(__annotations__=written), scope, include_extras=True)
        except NameError as error:
            raise BadInput(f"The types of the tool {self.name!r} cannot be read: {error}.") from error
        return {name: hints.get(name, Any) for name in self.parameters}

    async def call(self, ctx: Context, arguments: Mapping[str, Any]) -> Any:
        if inspect.iscoroutinefunction(self._routine):
            return await self._begin(arguments, ctx)
        return await ctx.invoke(self._begin, arguments)

    def _begin(self, arguments: Mapping[str, Any], ctx: Context) -> Any:
        return self._fn(**arguments, ctx=ctx) if self._wants_ctx else self._fn(**arguments)
