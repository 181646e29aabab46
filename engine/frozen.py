"""State cannot be changed in place.

Lists, dicts and sets are frozen once, when written, and then shared by every view. Other objects cannot be frozen and
cost too much to copy, so each is imprinted when written and compared when the run ends.
"""

from __future__ import annotations

import contextlib
import copy
import operator
import zlib
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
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
_UNCHANGING = (Enum, type, FunctionType, ModuleType, frozenset)

Watched = dict[int, tuple[object, dict[str, Any], str]]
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
    _watch(value, field, watched, 0)
    return value


def kept(old: Any, new: Any) -> int:
    """If `new` is the frozen list `old` with more at its end: how many items that is. They need no second look."""
    same = type(old) is FrozenList and type(new) is list and len(old) <= len(new) and all(map(operator.is_, old, new))
    return len(old) if same else 0


def freeze_after(count: int, value: list[Any], field: str, watched: Watched) -> FrozenList:
    """`freeze`, for a list whose first `count` items are frozen already."""
    frozen = FrozenList(value)
    list.__setitem__(frozen, slice(count, None), freeze(value[count:], field, watched))
    return frozen


def thaw(value: Any) -> Any:
    """An ordinary copy of a frozen value. Objects inside it are shared."""
    kind = type(value)
    if kind is FrozenList:
        return list(value) if ATOMS.issuperset(map(type, value)) else [thaw(item) for item in value]
    if kind is FrozenDict:
        own = dict(value)
        for key, item in value.items():
            if type(item) not in ATOMS:
                own[key] = thaw(item)
        return own
    if kind is FrozenSet:
        return set(value)
    if kind not in ATOMS and (build := _tuple_builder(value)):
        return build([thaw(item) for item in value])
    return value


def too_deep(field: str) -> BadWrite:
    return BadWrite(f"wrote a value to {field!r} that contains itself or is nested over {MAX_DEPTH} deep.", field)


def check_unchanged(watched: Watched) -> None:
    for value, imprint, field in watched.values():
        if not _is_unchanged(value, imprint):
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


def _watch(value: Any, field: str, watched: Watched, depth: int) -> None:
    """Keep a copy of what `value` holds, down to the next objects. Those are watched in turn."""
    if id(value) in watched or depth > MAX_DEPTH or isinstance(value, _UNCHANGING):
        return
    content = _content(value)
    imprint = content.copy()
    watched[id(value)] = value, imprint, field
    for name, part in imprint.items():
        kind = type(part)
        if kind in ATOMS or name[0] == "_":
            continue
        if kind in _CONTAINERS:  # Taken from the state. The object is its owner's, so it gets a copy.
            part = content[name] = thaw(part)
        imprint[name] = kind() if (kind is list or kind is dict) and not part else _copied(part, field, watched, depth)


def _copied(value: Any, field: str, watched: Watched, depth: int) -> Any:
    kind = type(value)
    depth += 1
    if kind in SETTLED or depth > MAX_DEPTH:
        return value
    if kind is list or kind is tuple:
        return kind([_copied(item, field, watched, depth) for item in value])
    if kind is dict:
        return {key: _copied(item, field, watched, depth) for key, item in value.items()}
    if kind is set:
        return set(value)
    _watch(value, field, watched, depth)
    return value


def _content(value: Any) -> dict[str, Any]:
    """An object's attributes. For most that is its own `__dict__`, which compares with a copy at the speed of C."""
    kind: type = type(value)
    slots = _slots(kind)
    if slots is None:
        return value.__dict__  # type: ignore[no-any-return]
    content = {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}
    if isinstance(value, dict | set | list | deque | tuple):
        content["its items"] = (dict if isinstance(value, dict) else set if isinstance(value, set) else list)(value)
    elif not content:
        with contextlib.suppress(TypeError, ValueError):
            content["its bytes"] = zlib.crc32(memoryview(value).tobytes())
    return content


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[str] | None:
    """The public slots of a class. None if a `__dict__` holds all that its instances do."""
    slots = [name for base in kind.__mro__ for name in getattr(base, "__slots__", ()) if name[0] != "_"]
    return slots if slots or not kind.__dictoffset__ or issubclass(kind, dict | set | list | deque | tuple) else None


def _is_unchanged(value: Any, imprint: dict[str, Any]) -> bool:
    content = _content(value)
    with contextlib.suppress(Exception):  # What cannot be compared is not the very object that it was.
        if content == imprint:
            return True
    # Private attributes and cached properties change when an object is only read.
    names = [name for name in content.keys() | imprint.keys() if name[0] != "_"]
    names = [name for name in names if not isinstance(getattr(type(value), name, None), cached_property)]
    with contextlib.suppress(Exception):
        return [content.get(name) for name in names] == [imprint.get(name) for name in names]
    return False
