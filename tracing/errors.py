"""The root of fanin's errors. It lives here because `tracing` raises it too, and may not import the engine."""

import builtins
import functools
from typing import Any


class FaninError(Exception):
    """Every error that fanin raises derives from this one."""


class Recorded(FaninError):
    """An exception as a store remembers it: its type's name and its message. It prints as the original did."""

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        # A KeyError's message is already a repr.
        return f"{type(self).__name__}({self if isinstance(self, KeyError) or not str(self) else repr(str(self))})"


@functools.lru_cache(maxsize=256)
def _recorded_type(name: str) -> type[Recorded]:
    # Only a built-in exception can be had by name without importing what stored text says.
    original = getattr(builtins, name, None)
    simple = isinstance(original, type) and issubclass(original, OSError | LookupError | ArithmeticError | RuntimeError)
    bases: Any = (Recorded, original) if simple or original in (ValueError, TypeError, AssertionError) else (Recorded,)
    return type(name, bases, {})


def recorded(description: str) -> Recorded:
    """The inverse of `describe`."""
    name, _, message = description.partition(": ")
    return _recorded_type(name)(message)


def printable(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot carry: one of them would cost a commit or a batch of spans."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def describe(error: BaseException) -> str:
    """An error's type and message, as steps, logs and spans show it."""
    try:
        message = str(error)
    except Exception:
        message = ""
    return printable(f"{type(error).__name__}: {message}" if message else type(error).__name__)
