"""Reading a user's function: whether it is async, where it takes `ctx`, and which targets its return type names."""

import functools
import inspect
import typing
from annotationlib import Format
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from . import hints
from .threads import in_thread


def _routine(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn if inspect.isroutine(fn) or not callable(fn) else type(fn).__call__


def is_async(fn: Any) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(_routine(fn))


class Function:
    """A function that will be called with `arguments`, such as ("state", "item"), and perhaps `ctx`."""

    def __init__(self, fn: Callable[..., Any], arguments: tuple[str, ...]) -> None:
        self.fn = fn
        self.problem: str | None = None
        self.wants_ctx = False
        self._ctx_place: int | None = None
        self._returns: Any = None
        self._inner = _routine(fn)
        self.is_async = is_async(fn)
        if not callable(fn):
            hint = ". Compile it first" if hasattr(fn, "add_node") else ""
            self.problem = f"is {fn!r}, not a function{hint}"
        elif inspect.isgeneratorfunction(self._inner) or inspect.isasyncgenfunction(self._inner):
            self.problem = "is a generator. Return a result instead of yielding it"
        else:
            self._read_signature(arguments)

    def _read_signature(self, arguments: tuple[str, ...]) -> None:
        try:
            signature = inspect.signature(self.fn, annotation_format=Format.FORWARDREF)
        except TypeError, ValueError:
            return
        self._returns = signature.return_annotation
        if ctx := signature.parameters.get("ctx"):
            self.wants_ctx = True
            place = list(signature.parameters).index("ctx")
            if ctx.kind is not ctx.KEYWORD_ONLY and place <= len(arguments):
                self._ctx_place = place
        try:
            self._call(signature.bind, arguments, None) if self.wants_ctx else signature.bind(*arguments)
        except TypeError:
            self.problem = f"must take ({', '.join(arguments)}), and optionally ctx"

    def __call__(self, args: tuple[Any, ...], ctx: object) -> Any:
        return self._call(self.fn, args, ctx) if self.wants_ctx else self.fn(*args)

    async def in_thread(self, args: tuple[Any, ...], ctx: object) -> Any:
        """A sync function may return something to await, as a lambda around an async one does."""
        result = await in_thread(self, args, ctx)
        return await result if type(result) is not dict and inspect.isawaitable(result) else result

    def _call(self, fn: Callable[..., Any], args: tuple[Any, ...], ctx: object) -> Any:
        if self._ctx_place is None:
            return fn(*args, ctx=ctx)
        return fn(*args[: self._ctx_place], ctx, *args[self._ctx_place :])

    def targets(self) -> list[Any]:
        """The values of the `Literal`s in the return type."""
        if self._returns is inspect.Signature.empty:
            return []
        # Only the return type is resolved: the parameters' types may be local, or imported only for type checkers.
        holder = SimpleNamespace(__annotations__={"return": self._returns})
        try:
            scope = getattr(inspect.unwrap(self._inner), "__globals__", {})
            return hints.literals(typing.get_type_hints(holder, scope)["return"])
        except NameError, ImportError, TypeError, AttributeError, SyntaxError:
            return []
