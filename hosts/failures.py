"""Carries an exception to another process, well enough for `isinstance`, `on_error` and `Retry` to judge it there.

Its class is looked up among the modules that are loaded: nothing is imported, and no `__init__` is called.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from typing import Any, cast

from msgspec import Struct

from fanin.tracing.errors import describe, printable

MAX_TEXT = 8000


class Failure(Struct, array_like=True):
    description: str
    lineage: list[tuple[str, str]]
    """The module and name of its class, and of each class above that."""
    facts: dict[str, Any]
    """Its attributes that are small and plain."""
    frames: str


def failure_of(error: BaseException) -> Failure:
    if (known := getattr(error, "_failure", None)) is not None:
        return Failure(describe(error)[:MAX_TEXT], known.lineage, known.facts, known.frames)
    facts = {name: value for name, value in vars(error).items() if name[:1] != "_" and _is_plain(value)}
    if type(status := getattr(getattr(error, "response", None), "status_code", None)) is int:
        facts["status_code"] = status
    lineage = [(cls.__module__, cls.__qualname__) for cls in type(error).__mro__]
    frames = printable("".join(traceback.format_tb(error.__traceback__)))
    return Failure(describe(error)[:MAX_TEXT], lineage, facts, frames[-MAX_TEXT:])


def error_of(failure: Failure) -> Exception:
    name, _, message = failure.description.partition(": ")
    error = Exception(failure.description)
    for module, qualname in failure.lineage:
        found: Any = sys.modules.get(module)
        for part in qualname.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and issubclass(found, Exception):
            with contextlib.suppress(TypeError):  # It is final, or cannot be made without arguments.
                cls = _stand_in(cast(Any, found), name)
                error = cls.__new__(cls)
                error.args = (message,)
                break
    vars(error).update(failure.facts, _failure=failure)
    if failure.frames:
        error.add_note(f"On its worker:\n{failure.frames.rstrip()}")
    return error


@functools.lru_cache(maxsize=256)
def _stand_in(cls: Any, name: str) -> type[Exception]:
    def text(self: Exception) -> str:
        return str(self.args[0])

    return type(name, (cls,), {"__str__": text, "__repr__": Exception.__repr__, "__module__": cls.__module__})


def _is_plain(value: Any) -> bool:
    if type(value) is list:
        return len(value) <= 100 and all(type(part) is str and _is_plain(part) for part in value)
    if type(value) is str:
        return len(value) <= 1000 and printable(value) == value
    return value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63)
