"""Holds what conditions demand against the fields' types: to give an untyped field one, and to refuse a wrong one."""

import dataclasses
import enum
import typing
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import GenericAlias, NoneType
from typing import Any, Literal, NamedTuple, TypedDict, get_args, get_origin

from fanin.tracing.names import nearest

from .demands import Demand, Demands, Path
from .operands import BOOLEAN, LIST, NULL, NUMBER, OBJECT, TEXT, kind, kind_of_class

_HINTS: dict[str, Any] = {BOOLEAN: bool, NUMBER: float, TEXT: str, LIST: list, OBJECT: dict}


class _Type(NamedTuple):
    kinds: list[str]
    """Empty if they are not known."""
    values: dict[Any, None] | None
    """All that it may be, if they can be listed."""
    fields: Mapping[str, Any] | None


class Types:
    """The types of the fields, as far as they are known. Each is studied once, however many conditions read it."""

    def __init__(self, hints: Mapping[str, Any]) -> None:
        self.hints = hints
        self._studied: dict[Path, _Type] = {}

    def objection(self, demand: Demand) -> str | None:
        """Why no value of the field's type can meet `demand`."""
        name = ".".join(demand.path)
        for depth, key in enumerate(demand.path[1:], 1):
            holder, (kinds, _, fields) = demand.path[depth - 1], self._at(demand.path[:depth])
            if fields is not None and key not in fields:
                return f"{holder!r} has no field {key!r}. {nearest(key, fields)}"
            if kinds and set(kinds) <= {TEXT, NUMBER, BOOLEAN, LIST}:
                return f"{holder!r} is {kinds[0]}, so it has no field {key!r}."
        (kinds, values, _), wanted = self._at(demand.path), self._wanted(demand)
        if kinds and wanted and not set(kinds) & set(wanted):
            return f"{name!r} is {' or '.join(kinds)}, but is used here as {wanted[0]}."
        for literal in demand.literals if demand.exact else ():
            if literal is not None and values is not None and literal not in values:
                return f"{name!r} is never {literal!r}. {nearest(str(literal), values)}"
        return None

    def inferred(self, path: Path, sources: Sequence[Demands], *, closed: bool) -> Any:
        """The type that meets every demand on `path`. Where they disagree the first wins, and the rest get objections.

        `closed`: an object has just the keys that are read, which is how a model learns of them.
        """
        demands = [demand for source in sources for demand in source.within(path)]
        own = [demand for demand in demands if demand.path == path]
        keys = dict.fromkeys(demand.path[len(path)] for demand in demands if demand.path != path)
        kinds: Sequence[str] = (OBJECT,) if keys else ()
        for wanted in filter(None, map(self._wanted, own)):
            kinds = [found for found in kinds or wanted if found in wanted] or kinds
        if not kinds or kinds[0] not in _HINTS:
            return Any
        hint = _HINTS[kinds[0]]
        if keys and closed:
            fields = {key: self.inferred((*path, key), sources, closed=True) for key in keys}
            hint = typed_dict("Object", fields, total=True)
        elif hint is list:
            held = {kind(value) for demand in own if not demand.exact for value in demand.literals} - {NULL}
            hint = GenericAlias(list, _HINTS[held.pop()]) if len(held) == 1 else hint
            hint = union([hint, str]) if TEXT in kinds else hint
        return union([hint, NoneType]) if any(None in demand.literals for demand in own) else hint

    def _wanted(self, demand: Demand) -> Sequence[str]:
        return (demand.beside and self._at(demand.beside).kinds) or demand.kinds

    def _at(self, path: Path) -> _Type:
        if path not in self._studied:
            fields = self._at(path[:-1]).fields if path[1:] else self.hints
            self._studied[path] = _study((fields or {}).get(path[-1], Any))
        return self._studied[path]


def union(hints: Iterable[Any]) -> Any:
    members = tuple(hints)
    return Any if Any in members else typing.Union[members]  # noqa: UP007  # With |, n members would cost n * n.


def typed_dict(name: str, fields: Mapping[str, Any], *, total: bool) -> Any:
    make: Any = TypedDict
    return make(name, dict(fields), total=total)


def bare(hint: Any) -> Any:
    """Without its reducer, or the name that `type` has given it."""
    if isinstance(hint, typing.TypeAliasType):
        return bare(hint.__value__)
    return bare(get_args(hint)[0]) if get_origin(hint) is typing.Annotated else hint


def hints_of(hint: Any) -> dict[str, Any] | None:
    """The hints of a TypedDict, a dataclass or a pydantic model."""
    if hasattr(hint, "model_fields"):
        return {name: field.annotation for name, field in hint.model_fields.items()}
    if dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__"):
        try:
            return typing.get_type_hints(hint)
        except NameError:
            pass
    return None


def _study(hint: Any) -> _Type:
    members = [member for member in _members(hint) if member is not NoneType]
    listed = [_values(member) for member in members]
    kinds: list[str] = []
    for member, values in zip(members, listed, strict=True):
        cls = get_origin(member) or member
        if values is not None:
            kinds += map(kind, values)
        elif cls in (Any, object) or not isinstance(cls, type) or cls.__module__ == "collections.abc":
            return _Type([], None, None)
        else:
            kinds.append(kind_of_class(cls))
    allowed = dict.fromkeys(value for values in listed for value in values or () if isinstance(value, Hashable))
    return _Type(
        [found for found in dict.fromkeys(kinds) if found != NULL],
        None if None in listed else allowed,
        hints_of(members[0]) if len(members) == 1 and not _is_open(members[0]) else None,
    )


def _is_open(hint: Any) -> bool:
    return getattr(hint, "__extra_items__", typing.Never) not in (typing.NoExtraItems, typing.Never)


def _members(hint: Any) -> list[Any]:
    hint = bare(hint)
    if get_origin(hint) is typing.Union:
        return [member for part in get_args(hint) for member in _members(part)]
    return [hint]


def _values(hint: Any) -> list[Any] | None:
    if isinstance(hint, enum.EnumType):
        return [member.value for member in typing.cast(Any, hint)]
    if get_origin(hint) is Literal:
        return [getattr(value, "value", value) for value in get_args(hint)]
    return None
