"""State cannot be changed in place.

Lists, dicts and sets are frozen once, when written, and then shared by every view. Other objects cannot be frozen and
cost too much to copy, so each is imprinted when written and compared when the run ends.
"""

from __future__ import annotations

import copy
import zlib
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from types import FunctionType, ModuleType, NoneType
from typing import Any, NoReturn
from uuid import UUID

from .errors import BadWrite, ChangedInPlace

MAX_DEPTH = 100


class _Frozen:
    __slots__ = ()
    _thawed: type

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ChangedInPlace("tried to change", container=self)

    def __copy__(self) -> Any:
        return self._thawed(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._thawed(self), memo)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return self._thawed, (self._thawed(self),)

    def __repr__(self) -> str:
        return repr(self._thawed(self))

    def __init_subclass__(cls, refuses: str) -> None:
        cls._thawed = cls.__mro__[-2]
        for method in refuses.split():
            setattr(cls, method, cls._refuse)


class FrozenList(
    _Frozen,
    list[Any],
    refuses="__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort",
):
    __slots__ = ()


class FrozenDict(
    _Frozen, dict[Any, Any], refuses="__setitem__ __delitem__ __ior__ clear pop popitem setdefault update"
):
    __slots__ = ()


class FrozenSet(
    _Frozen,
    set[Any],
    refuses="__ior__ __iand__ __isub__ __ixor__ add clear discard pop remove update"
    " difference_update intersection_update symmetric_difference_update",
):
    __slots__ = ()


ATOMS = frozenset({str, int, float, bool, NoneType, bytes, complex, date, datetime, time, timedelta, Decimal, UUID})
_CONTAINERS = frozenset({FrozenList, FrozenDict, FrozenSet})
SETTLED = ATOMS | _CONTAINERS

Watched = dict[int, tuple[object, object, str]]
"""The objects in one run's state, by identity: each with its imprint and the field that it was written to."""


def freeze(value: Any, field: str, watched: Watched, depth: int = 0) -> Any:
    """A copy of `value` whose lists, dicts and sets refuse change. The other objects in it are added to `watched`."""
    kind = type(value)
    if kind in SETTLED:
        return value
    if depth >= MAX_DEPTH:
        raise too_deep(field)
    if kind is list:
        for item in value:
            if type(item) not in SETTLED:
                depth += 1
                return FrozenList([x if id(x) in watched else freeze(x, field, watched, depth) for x in value])
        return FrozenList(value)
    if kind is dict or isinstance(value, FrozenDict):
        frozen = FrozenDict(value)
        for key, item in value.items():
            if type(item) not in SETTLED:
                dict.__setitem__(frozen, key, freeze(item, field, watched, depth + 1))
        return frozen
    if kind is set or kind is frozenset:
        items = [freeze(item, field, watched, depth + 1) for item in value]
        return FrozenSet(items) if kind is set else value
    if build := _tuple_builder(value):
        return build([freeze(item, field, watched, depth + 1) for item in value])
    if id(value) not in watched and not isinstance(value, Enum):
        watched[id(value)] = value, _imprint(value, {}, 0), field
    return value


def thaw(value: Any) -> Any:
    """An ordinary copy of a frozen value. Objects inside it are shared."""
    kind = type(value)
    if kind is FrozenList:
        return list(value) if ATOMS.issuperset(map(type, value)) else [thaw(item) for item in value]
    if kind is FrozenDict:
        return {key: item if type(item) in ATOMS else thaw(item) for key, item in value.items()}
    if kind is FrozenSet:
        return set(value)
    if kind not in ATOMS and (build := _tuple_builder(value)):
        return build([thaw(item) for item in value])
    return value


def too_deep(field: str) -> BadWrite:
    return BadWrite(f"wrote a value to {field!r} that contains itself or is nested over {MAX_DEPTH} deep.", field)


def check_unchanged(watched: Watched) -> None:
    for value, imprint, field in watched.values():
        if _imprint(value, {}, 0) != imprint:
            raise ChangedInPlace(f"changed a {type(value).__name__} of", field)


def holds(value: Any, container: object) -> bool:
    """Whether `container` is `value` or a part of it."""
    if value is container:
        return True
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(holds(part, container) for part in parts)


def _tuple_builder(value: object) -> Callable[[list[Any]], Any] | None:
    if not isinstance(value, tuple):
        return None
    return tuple if type(value) is tuple else getattr(value, "_make", None)


def _imprint(value: Any, seen: dict[int, object], depth: int) -> object:
    """What `value` holds now, in a form that compares without calling any code of its class."""
    kind = type(value)
    if kind in SETTLED:
        return value
    if id(value) in seen or depth >= MAX_DEPTH:
        return None
    seen[id(value)] = value
    depth += 1
    parts: Any
    if isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, list | tuple | deque):
        parts = value
    elif isinstance(value, set | frozenset):
        return set(value)
    elif isinstance(value, Enum | type | FunctionType | ModuleType):
        return id(value)
    else:
        attributes = getattr(value, "__dict__", {})
        slots = [name for base in kind.__mro__ for name in getattr(base, "__slots__", ())]
        if not attributes and not slots:
            try:
                return zlib.crc32(memoryview(value).tobytes())
            except (TypeError, ValueError):
                return kind
        for name, part in list(attributes.items()):
            if type(part) in _CONTAINERS:  # Taken from the state. The object is its owner's, so it gets a copy.
                attributes[name] = thaw(part)
        # Private attributes and cached properties change when an object is only read.
        parts = [getattr(value, name, None) for name in slots if name[0] != "_"]
        parts += [
            part
            for name, part in attributes.items()
            if name[0] != "_" and not isinstance(getattr(kind, name, None), cached_property)
        ]
    return [part if type(part) in SETTLED else _imprint(part, seen, depth) for part in parts]
