"""Reducers: how a field takes a write.

The engine never applies writes one by one. It hands a field's *fold* the old value and all the writes that are due, so
that n writes cost one copy.
"""

import copy
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .frozen import ATOMS, SETTLED, FrozenDict, FrozenList, FrozenSet

Reducer = Callable[[Any, Any], Any]


def append[V](old: Sequence[V] | None, new: Sequence[V] | None) -> list[V]:
    """Each write is a list, whose items are added to the end."""
    return [*(old or ()), *(new or ())]


def merge[K, V](old: Mapping[K, V] | None, new: Mapping[K, V] | None) -> dict[K, V]:
    """Each write is a dict, whose keys are added or replaced."""
    return {**(old or {}), **(new or {})}


def last[V](old: V, new: V) -> V:
    """The last write in merge order wins, also among parallel steps."""
    return new


def once[V](old: V, new: V) -> V:
    """The field may be set once in a run, by the input or by a step. The runtime refuses a second write."""
    return new


@dataclass(frozen=True, slots=True)
class Overwrite:
    """A write that replaces a field's value and bypasses its reducer."""

    value: Any


@dataclass(slots=True)
class Several:
    """Writes to one field that travel together, in merge order. Only the first may be an `Overwrite`."""

    writes: list[Any]

    @classmethod
    def of(cls, writes: list[Any]) -> Several:
        if WRAPPERS.isdisjoint(map(type, writes)):
            return cls(writes)
        flat: list[Any] = []
        for write in writes:
            if overwrites(write):
                flat.clear()
            flat += write.writes if type(write) is Several else (write,)
        return cls(flat)

    def shown(self) -> Any:
        """Lists as one list, and anything else as a list of the writes."""
        if all(type(write) is FrozenList for write in self.writes):
            return FrozenList(itertools.chain(*self.writes))
        return FrozenList(self.writes)


WRAPPERS = frozenset({Overwrite, Several})


def overwrites(write: object) -> bool:
    return type(write.writes[0] if type(write) is Several else write) is Overwrite


BUILT_IN: dict[Reducer, str] = {
    append: "append",
    merge: "merge",
    last: "last",
    once: "once",
    operator.add: "add",
    operator.iadd: "add",
    operator.concat: "add",
    operator.or_: "or",
    operator.ior: "or",
}
"""The reducers that the engine knows, by their names in a store. A write to them has the field's own type."""

SELECTING = frozenset({last, once, min, max, operator.mul, operator.and_})
"""Reducers for which an empty start would be a wrong first value."""


def fold_built_in(name: str, old: Any, writes: Sequence[Any]) -> Any:
    """Frozen values in, a frozen value out."""
    if name == "last":
        return writes[-1]
    kind = type(old)
    if name == "append" or (kind is FrozenList and name == "add"):
        items = FrozenList(old or ())
        for write in writes:
            list.extend(items, write or ())
        return items
    if name in ("merge", "namespace") or (kind is FrozenDict and name == "or"):
        pairs = FrozenDict(old or ())
        for write in writes:
            dict.update(pairs, write or ())
        return pairs
    if kind is frozendict and name == "or":
        return frozendict(fold_built_in("merge", old, writes))
    if old is None:
        return fold_built_in(name, writes[0], writes[1:]) if writes else None
    if kind is FrozenSet and name == "or":
        return FrozenSet(itertools.chain(old, *writes))
    if kind is tuple and name == "add":
        return tuple(itertools.chain(old, *writes))
    if kind in (str, bytes) and name == "add":
        return kind().join((old, *writes))
    return functools.reduce(operator.add if name == "add" else operator.or_, writes, old)


def fold_custom(reducer: Reducer, old: Any, writes: Sequence[Any]) -> Any:
    """The reducer gets shallow copies, so it may change its arguments. The result is not yet frozen."""
    own = None
    for write in writes:
        # Copy once: after that the value is the reducer's own, unless it handed back a frozen one.
        if type(old) not in ATOMS and (old is not own or type(old) in SETTLED):
            old = copy.copy(old)
        old = own = reducer(old, write if type(write) in ATOMS else copy.copy(write))
    return old
