"""Carries an exception to another process, or to a resume, well enough for `isinstance`, `on_error` and `Retry`.

Its class is looked up among the modules that are loaded: nothing is imported, and no `__init__` is called.
"""

import contextlib
import functools
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, cast

from msgspec import Struct, structs

from .tracing.errors import describe, printable

MAX_TEXT = 8000
MAX_PARTS = 200
"""Of one attribute, counting what is nested in it."""
MAX_RELATED = 50
"""Causes and members of groups, at any depth."""

_SLOTS = ("errno", "strerror", "filename")
"""An `OSError` keeps these outside its `__dict__`."""
_set = BaseException.__setattr__  # Its class may be frozen.


class Failure(Struct, array_like=True):
    description: str
    lineage: list[tuple[str, str]]
    """The module and name of its class, and of each class above that."""
    facts: dict[str, Any]
    """Its attributes that are small and plain."""
    args: list[Any] | None
    frames: str
    cause: Failure | None
    members: list[Failure]
    """Of an `ExceptionGroup`."""


def failure_of(error: BaseException, room: Iterator[int] | None = None) -> Failure:
    description = describe(error)[:MAX_TEXT]
    if isinstance(known := vars(error).get("_failure"), Failure):
        return structs.replace(known, description=description)
    frames = "" if room else printable("".join(traceback.format_tb(error.__traceback__)))[-MAX_TEXT:]
    room = room or iter(range(MAX_RELATED))

    def related(errors: Iterable[BaseException]) -> list[Failure]:
        return [failure_of(other, room) for other, _ in zip(errors, room, strict=False)]

    found = dict(vars(error))
    if isinstance(error, OSError):
        found |= {name: value for name in _SLOTS if (value := getattr(error, name)) is not None}
    if isinstance(error, ExceptionGroup):
        found["message"] = error.message
    facts = {name: value for name, value in found.items() if name[:1] != "_" and _is_plain(value)}
    with contextlib.suppress(Exception):  # Most have none, and a `__getattr__` may raise anything.
        facts["status_code"] = int(cast(Any, error).response.status_code)
    lineage = [(cls.__module__, cls.__qualname__) for cls in type(error).__mro__]
    args = list(error.args) if _is_plain(list(error.args)) else None
    members = related(error.exceptions if isinstance(error, ExceptionGroup) else ())
    cause = next(iter(related([error.__cause__] if error.__cause__ else ())), None)
    return Failure(description, lineage, facts, args, frames, cause, members)


def brief(error: BaseException) -> Failure:
    """Without its traceback: thousands of items may have failed."""
    return structs.replace(failure_of(error, iter(range(MAX_RELATED))), frames="")


def error_of(failure: Failure) -> Exception:
    name, _, message = failure.description.partition(": ")
    error = Exception(failure.description)
    for cls in _loaded(failure.lineage):
        with contextlib.suppress(Exception):  # It is final, or cannot be made without arguments.
            made = _made(cls, failure, message)
            if describe(made) != failure.description or hasattr(cls, "__getattr__"):
                made = _made(_stand_in(cast(Any, cls), name), failure, message)
            error = made
            break
    vars(error).update(failure.facts, _failure=failure)
    _set(error, "__cause__", error_of(failure.cause) if failure.cause else None)
    if failure.frames:
        vars(error)["__notes__"] = [f"On its worker:\n{failure.frames.rstrip()}"]
    return error


def _loaded(lineage: list[tuple[str, str]]) -> Iterator[type[Exception]]:
    for module, qualname in lineage:
        found: Any = sys.modules.get(module)
        for part in qualname.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and issubclass(found, Exception):
            yield found


def _made(cls: type[Exception], failure: Failure, message: str) -> Exception:
    group = (failure.facts.get("message", ""), [*map(error_of, failure.members)]) if failure.members else ()
    error = cls.__new__(cls, *group if issubclass(cls, ExceptionGroup) else ())
    _set(error, "args", (message,) if failure.args is None else tuple(failure.args))
    vars(error).update(failure.facts, _message=message)
    for slot in failure.facts.keys() & _SLOTS if isinstance(error, OSError) else ():
        _set(error, slot, failure.facts[slot])
    return error


@functools.lru_cache(maxsize=256)
def _stand_in(cls: Any, name: str) -> type[Exception]:
    """For a class that is not the original, or whose message or `__getattr__` needs more than was carried."""

    def text(self: Any) -> str:
        return str(self._message)

    def missing(self: Any, attribute: str) -> NoReturn:
        raise AttributeError(f"This copy of a {name} has no {attribute!r}.")

    members = {"__str__": text, "__repr__": Exception.__repr__, "__getattr__": missing, "__module__": cls.__module__}
    return type(name, (cls,), members)


def _is_plain(value: Any) -> bool:
    parts = [value]
    for part in parts:
        if type(part) is dict and all(type(key) is str for key in part):
            parts += [*part, *part.values()]
        elif type(part) is list:
            parts += part
        elif type(part) is str:
            if len(part) > 1000 or printable(part) != part:
                return False
        elif not (part is None or type(part) in (bool, float) or (type(part) is int and abs(part) < 2**63)):
            return False
        if len(parts) > MAX_PARTS:
            return False
    return True
