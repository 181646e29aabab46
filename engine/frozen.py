"""State cannot be changed in place.

Lists, dicts and sets are frozen once, when written, and then shared by every view. Other objects cannot be frozen and
cost too much to copy, so each is imprinted when written and compared when the run ends.
"""

import contextlib
import copy
import operator
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache, partial
from itertools import compress, count, repeat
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

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._thawed(self), memo)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return self._thawed, (self._thawed(self),)

    def __repr__(self) -> str:
        return repr(self._thawed(self))

    def __init_subclass__(cls, refuses: str) -> None:
        cls._thawed = cls.__mro__[-2]
        cls.__copy__ = cls._thawed.copy  # type: ignore[attr-defined]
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
    """Not the built-in `frozendict`, which is no `dict` to `isinstance`."""

    __slots__ = ()


class FrozenSet(
    _Frozen,
    set[Any],
    refuses="__ior__ __iand__ __isub__ __ixor__ add clear discard pop remove update"
    " difference_update intersection_update symmetric_difference_update",
):
    __slots__ = ()


ATOMS = frozenset({str, int, float, bool, NoneType, bytes, complex, date, datetime, time, timedelta, Decimal, UUID})
CONTAINERS = frozenset({FrozenList, FrozenDict, FrozenSet})
SETTLED = ATOMS | CONTAINERS
_UNCHANGING = (Enum, type, FunctionType, ModuleType, frozenset, sentinel)
_EMPTY: dict[type, Any] = {list: FrozenList(), dict: FrozenDict()}
MISSING: Any = sentinel("MISSING")
_ITEMS = "its items"

Watched = dict[int | str, tuple[object, dict[str, Any], str]]
"""The objects in one run's state, by identity: each with its imprint and the field that it was written to.

Under the name of a field with a reducer is its latest list.
"""


def freeze(value: Any, field: str, watched: Watched, depth: int = 0) -> Any:
    """A copy of `value` whose lists, dicts and sets refuse change. The other objects in it are added to `watched`."""
    kind = type(value)
    if kind in SETTLED:
        return value
    if depth >= MAX_DEPTH:
        raise too_deep(field)
    if kind is dict:
        frozen = FrozenDict(value)
        for key, item in value.items():
            if type(item) not in SETTLED:
                dict.__setitem__(frozen, key, freeze(item, field, watched, depth + 1))
        return frozen
    if kind is list:
        for item in value:
            if type(item) not in SETTLED:
                return FrozenList(map(freeze, value, repeat(field), repeat(watched), repeat(depth + 1)))
        return FrozenList(value)
    if id(value) in watched:
        return value
    if not issubclass(kind, _OTHER_CONTAINERS):
        _watch(value, field, watched, 0)
        return value
    return _freeze_other(value, field, watched, depth)


_OTHER_CONTAINERS = (tuple, set, frozenset, frozendict, FrozenDict)


def _freeze_other(value: Any, field: str, watched: Watched, depth: int) -> Any:
    kind = type(value)
    if kind is tuple and SETTLED.issuperset(map(type, value)):
        return value
    if isinstance(value, FrozenDict):
        return freeze(dict(value), field, watched, depth)
    if kind is frozendict:
        return frozendict(freeze(dict(value), field, watched, depth))
    build = FrozenSet if kind is set else frozenset if kind is frozenset else _tuple_builder(kind)
    if build is None:
        _watch(value, field, watched, 0)
        return value
    return build(freeze(list(value), field, watched, depth))


def changed(old: Any, new: Any) -> Sequence[Any] | None:
    """The places or keys at which `new` holds something else than the frozen `old`. None if it owes `old` nothing."""
    if type(old) is FrozenList and isinstance(new, list):
        added = range(len(old), len(new))
        if all(map(operator.is_, old, new, strict=False)):
            return added
        places = [*compress(count(), map(operator.is_not, old, new, strict=False)), *added]
    elif type(old) is FrozenDict and isinstance(new, dict):
        places = [*compress(new, map(operator.is_not, new.values(), map(old.get, new, repeat(MISSING)), strict=False))]
    else:
        return None
    # A few parts may all be new and still share what is inside them.
    return None if len(places) == len(new) > 8 else places


def refreeze(old: Any, new: Any, field: str, watched: Watched) -> Any:
    """`freeze`, with no second look at the items that a list keeps of `old`."""
    if type(new) is not list or type(old) is not FrozenList or not old or (places := changed(old, new)) is None:
        return freeze(new, field, watched)
    frozen = FrozenList(new)
    for place in places:
        list.__setitem__(frozen, place, freeze(new[place], field, watched, 1))
    return frozen


def replacement(old: Any, new: Any, field: str, watched: Watched) -> Any:
    """`new`, frozen, as the whole value of a field. A list is watched too, since `heapq` changes even a frozen one."""
    frozen = refreeze(old, new, field, watched)
    if type(frozen) is FrozenList and id(frozen) not in watched:
        watched[id(frozen)] = frozen, {_ITEMS: frozen.copy()}, field
    return frozen


def watch_latest(value: Any, field: str, watched: Watched) -> None:
    """Watch a reducer's list in place of its last, since all would fill the memory. One that has changed stays."""
    if type(value) is FrozenList:
        last = watched.get(field)
        try:
            if last is None or (last[0] is not value and last[0] == last[1][_ITEMS]):
                watched[field] = value, {_ITEMS: value.copy()}, field
        except Exception:  # What cannot be compared has changed.
            pass


def thaw(value: Any) -> Any:
    """An ordinary copy of a frozen value. Objects inside it are shared."""
    kind = type(value)
    try:
        if kind is FrozenDict:
            own = value.copy()
            for key, item in value.items():
                if type(item) not in ATOMS:
                    own[key] = thaw(item)
            return own
        if kind is FrozenList:
            return value.copy() if ATOMS.issuperset(map(type, value)) else list(map(thaw, value))
        if kind is FrozenSet:
            return set(value)
        if kind is frozendict:
            return frozendict(thaw(FrozenDict(value)))
        if issubclass(kind, tuple) and (build := _tuple_builder(kind)):
            return build(map(thaw, value))
    except RecursionError:  # A write's depth counts only what is new in it, so steps can add theirs up.
        raise BadWrite(f"wrapped a value that others had wrapped, until it was nested over {MAX_DEPTH} deep.") from None
    return value


def too_deep(field: str) -> BadWrite:
    return BadWrite(f"wrote a value to {field!r} that contains itself or is nested over {MAX_DEPTH} deep.", field)


def check_unchanged(watched: Watched) -> None:
    for value, imprint, field in watched.values():
        try:
            if _reader(type(value))(value) == imprint:  # type: ignore[arg-type, misc]
                continue
        except Exception:  # What cannot be compared is not the very object that it was.
            pass
        if not _only_read(value, imprint):
            kind = "list" if type(value) is FrozenList else type(value).__name__
            raise ChangedInPlace(f"changed a {kind} of", field)


def holds(value: Any, container: object) -> bool:
    """Whether `container` is `value` or a part of it."""
    if value is container:
        return True
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return any(holds(part, container) for part in parts)


def _tuple_builder(kind: type) -> Callable[[Iterable[Any]], Any] | None:
    return tuple if kind is tuple else getattr(kind, "_make", None)


def _watch(value: Any, field: str, watched: Watched, depth: int) -> None:
    """Keep a copy of what `value` holds, down to the next objects. Those are watched in turn."""
    read = _reader(type(value))  # type: ignore[arg-type]
    if read is None:
        return
    content = read(value)
    imprint = content.copy()
    watched[id(value)] = value, imprint, field
    for name, part in imprint.items():
        kind = type(part)
        if kind in ATOMS:
            continue
        if kind in _EMPTY and not part:
            imprint[name] = _EMPTY[kind]
        elif name[0] != "_":
            if kind in CONTAINERS:  # Taken from the state. The object is its owner's, so it gets a copy.
                part = content[name] = thaw(part)
            imprint[name] = _copied(part, field, watched, depth)


def _copied(value: Any, field: str, watched: Watched, depth: int) -> Any:
    kind = type(value)
    depth += 1
    if kind in SETTLED or depth > MAX_DEPTH:
        return value
    if kind is list or kind is tuple:
        return kind([_copied(item, field, watched, depth) for item in value])
    if kind is dict or kind is frozendict:  # The two compare equal.
        return {key: _copied(item, field, watched, depth) for key, item in value.items()}
    if kind is set:
        return set(value)
    if id(value) not in watched:
        _watch(value, field, watched, depth)
    return value


@lru_cache(maxsize=1024)
def _reader(kind: type) -> Callable[[Any], dict[str, Any]] | None:
    """What gives an instance's attributes. For most that is its own `__dict__`, which compares at the speed of C."""
    if issubclass(kind, _UNCHANGING):
        return None
    slots = [name for base in kind.__mro__ for name in getattr(base, "__slots__", ()) if name[0] != "_"]
    items = next((base for base in (dict, frozendict, set, list, deque, tuple) if issubclass(kind, base)), None)
    if slots or items or not kind.__dictoffset__:
        return partial(_content, slots, list if items in (deque, tuple) else dict if items is frozendict else items)
    return operator.attrgetter("__dict__")


def _content(slots: list[str], items: type | None, value: Any) -> dict[str, Any]:
    content = {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}
    if items is not None:
        content[_ITEMS] = items(value)
    elif not content:
        with contextlib.suppress(TypeError, ValueError):
            content["its bytes"] = zlib.crc32(memoryview(value).tobytes())
    return content


def _only_read(value: Any, imprint: dict[str, Any]) -> bool:
    """Private attributes and cached properties change when an object is only read."""
    content = _reader(type(value))(value)  # type: ignore[arg-type, misc]
    names = [name for name in content.keys() | imprint.keys() if name[0] != "_"]
    names = [name for name in names if not isinstance(getattr(type(value), name, None), cached_property)]
    with contextlib.suppress(Exception):
        return [content.get(name) for name in names] == [imprint.get(name) for name in names]
    return False
