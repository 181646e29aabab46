"""What conditions ask of the fields that they read: to give an untyped field its type, and to refuse a wrong one."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import operator
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from types import GenericAlias, NoneType, UnionType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from typing_extensions import TypedDict  # Before Python 3.12, pydantic takes no other.

from .conditions import constant, field_name, parse
from .operands import BOOLEAN, LIST, NULL, NUMBER, OBJECT, TEXT, kind, kind_of_class, nearest

_HINTS: dict[str, Any] = {BOOLEAN: bool, NUMBER: float, TEXT: str, LIST: list, OBJECT: dict}
_TRUTH = (BOOLEAN, LIST, OBJECT)
_TAKEN = {"abs": (NUMBER,), "lower": (TEXT,), "text": (TEXT, NUMBER), "len": (LIST, TEXT, OBJECT)}
_GIVEN = {"lower": TEXT, "text": TEXT, "any": BOOLEAN, "all": BOOLEAN, "exists": BOOLEAN}


class Demand(NamedTuple):
    path: tuple[str, ...]
    """A field, and the keys inside it."""
    kinds: tuple[str, ...]
    """Those that it may be, the likeliest first. Empty for any."""
    literals: tuple[Any, ...] = ()
    exact: bool = False
    """Whether it is asked to equal one of the literals, as opposed to lying beyond or holding one."""
    beside: tuple[str, ...] | None = None
    """Another path, which must be of the same kind."""
    where: tuple[str | int, ...] = ()
    """Its place in a file."""


def union(hints: Iterable[Any]) -> Any:
    members = list(hints)
    return Any if Any in members else functools.reduce(operator.or_, members)


def typed_dict(name: str, fields: Mapping[str, Any], *, total: bool) -> Any:
    make: Any = TypedDict
    return make(name, dict(fields), total=total)


def demands_in(text: str, *, is_condition: bool = True) -> Iterator[Demand]:
    return _demands(parse(text), _TRUTH if is_condition else ())


def _path(node: ast.expr) -> tuple[str, ...] | None:
    match node:
        case ast.Attribute(holder, key) | ast.Subscript(holder, ast.Constant(str(key))) if outer := _path(holder):
            return (*outer, key)
    name = field_name(node)
    return None if name is None else (name,)


def _kinds(node: ast.expr) -> tuple[str, ...]:
    """What `node` gives, where its text shows that."""
    match node:
        case _ if constant(node) not in (..., None):
            return (kind(constant(node)),)
        case ast.BinOp(left, ast.Add(), right):
            return _kinds(left) or _kinds(right)
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
            return (BOOLEAN,)
        case ast.BinOp() | ast.UnaryOp():
            return (NUMBER,)
        case ast.List() | ast.Tuple():
            return (LIST,)
        case ast.Call(ast.Name(name)) if name != "field":
            return (_GIVEN.get(name, NUMBER),)
    return ()


def _demands(node: ast.expr, kinds: tuple[str, ...]) -> Iterator[Demand]:
    if path := _path(node):
        yield Demand(path, kinds)
        return
    parts: Sequence[tuple[ast.expr, tuple[str, ...]]]
    match node:
        case ast.Compare(first, signs, others):
            for left, sign, right in zip([first, *others], signs, others, strict=False):
                yield from _compared(left, sign, right)
            return
        case ast.BoolOp(_, values):
            parts = [(value, _TRUTH) for value in values]
        case ast.UnaryOp(sign, operand):
            parts = [(operand, _TRUTH if isinstance(sign, ast.Not) else (NUMBER,))]
        case ast.BinOp(left, _, right):
            parts = [(side, _kinds(node) or kinds or (NUMBER, TEXT)) for side in (left, right)]
        case ast.IfExp(test, body, orelse):
            parts = [(test, _TRUTH), (body, kinds), (orelse, kinds)]
        case ast.Call(ast.Name("exists"), [argument]) if path := _path(argument):
            yield Demand(path, (), (None,))  # As `!= null` does, it expects that there may be none.
            return
        case ast.Call(ast.Name(name), [argument]):
            parts = [(argument, () if name == "exists" else _TAKEN.get(name, (LIST,)))]
        case ast.Subscript(holder, index):
            parts = [(holder, (LIST, OBJECT)), (index, ())]
        case _:
            parts = [(child, ()) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    for part, wanted in parts:
        yield from _demands(part, wanted)


def _compared(left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Iterator[Demand]:
    if isinstance(sign, ast.In | ast.NotIn):
        members = right.elts if isinstance(right, ast.List | ast.Tuple) else []
        yield from _side(left, members, (), exact=True)
        if path := _path(right):
            held = () if constant(left) is ... else (constant(left),)
            yield Demand(path, (LIST, OBJECT) if _kinds(left) == (NUMBER,) else (LIST, TEXT, OBJECT), held)
        else:
            yield from _demands(right, ())
        return
    exact = isinstance(sign, ast.Eq | ast.NotEq | ast.Is | ast.IsNot)
    for one, other in ((left, right), (right, left)):
        yield from _side(one, [other], () if exact else (NUMBER, TEXT, "a date", "a datetime", "a timedelta"), exact)


def _side(node: ast.expr, others: Sequence[ast.expr], default: tuple[str, ...], exact: bool) -> Iterator[Demand]:
    kinds = tuple(dict.fromkeys(found for other in others for found in _kinds(other))) or default
    if path := _path(node):
        literals = tuple(value for value in map(constant, others) if value is not ...)
        yield Demand(path, kinds, literals, exact, next(filter(None, map(_path, others)), None))
    else:
        yield from _demands(node, kinds)


def bare(hint: Any) -> Any:
    """Without its reducer."""
    return get_args(hint)[0] if get_origin(hint) is typing.Annotated else hint


def _members(hint: Any) -> list[Any]:
    hint = bare(hint)
    if get_origin(hint) in (typing.Union, UnionType):
        return [member for part in get_args(hint) for member in _members(part)]
    return [hint]


def _values(hint: Any) -> list[Any] | None:
    """All that fit `hint`, if they can be listed."""
    if isinstance(hint, enum.EnumType):
        return [member.value for member in typing.cast(Any, hint)]
    if get_origin(hint) is Literal:
        return [getattr(value, "value", value) for value in get_args(hint)]
    return [None] if hint is NoneType else None


def _kinds_of(hint: Any) -> list[str]:
    """Empty if they are not known."""
    kinds: list[str] = []
    for member in _members(hint):
        cls = get_origin(member) or member
        if (values := _values(member)) is not None:
            kinds += map(kind, values)
        elif cls in (Any, object) or not isinstance(cls, type) or cls.__module__ == "collections.abc":
            return []
        else:
            kinds.append(kind_of_class(cls))
    return [found for found in dict.fromkeys(kinds) if found != NULL]


def fields_of(hint: Any) -> dict[str, Any] | None:
    """The hints of a TypedDict, a dataclass or a pydantic model."""
    if hasattr(hint, "model_fields"):
        return {name: field.annotation for name, field in hint.model_fields.items()}
    if dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__"):
        try:
            return typing.get_type_hints(hint)
        except NameError:
            pass
    return None


def _hint_at(path: tuple[str, ...], known: Mapping[str, Any]) -> Any:
    """Raises LookupError for a key that its holder cannot have."""
    hint = known.get(path[0], Any)
    for holder, key in pairwise(path):
        members = [member for member in _members(hint) if member is not NoneType]
        fields = fields_of(members[0]) if len(members) == 1 else None
        if fields is not None and key not in fields:
            raise LookupError(f"{holder!r} has no field {key!r}. {nearest(key, fields)}")
        if (kinds := _kinds_of(hint)) and set(kinds) <= {TEXT, NUMBER, BOOLEAN, LIST}:
            raise LookupError(f"{holder!r} is {kinds[0]}, so it has no field {key!r}.")
        hint = Any if fields is None else fields[key]
    return hint


def objection(demand: Demand, known: Mapping[str, Any]) -> str | None:
    """Why no value of the field's type can meet `demand`."""
    name = ".".join(demand.path)
    try:
        hint = _hint_at(demand.path, known)
    except LookupError as error:
        return str(error)
    kinds, wanted = _kinds_of(hint), _wanted(demand, known)
    if kinds and wanted and not set(kinds) & set(wanted):
        return f"{name!r} is {' or '.join(kinds)}, but is used here as {wanted[0]}."
    listed = [_values(member) for member in _members(hint)]
    if demand.exact and None not in listed:
        allowed = [value for values in listed for value in values or ()]
        for literal in demand.literals:
            if literal is not None and literal not in allowed:
                return f"{name!r} is never {literal!r}. {nearest(str(literal), allowed)}"
    return None


def _wanted(demand: Demand, known: Mapping[str, Any]) -> Sequence[str]:
    try:
        return (demand.beside and _kinds_of(_hint_at(demand.beside, known))) or demand.kinds
    except LookupError:
        return demand.kinds


def inferred(path: tuple[str, ...], demands: Sequence[Demand], known: Mapping[str, Any], closed: bool) -> Any:
    """The type that meets every demand on `path`. Where they disagree the first wins, and `objection` names the rest.

    `closed`: an object has just the keys that are read, which is how a model learns of them.
    """
    own = [demand for demand in demands if demand.path == path]
    inner = [demand for demand in demands if demand.path[: len(path)] == path and demand.path != path]
    kinds: Sequence[str] = (OBJECT,) if inner else ()
    for wanted in filter(None, (_wanted(demand, known) for demand in own)):
        kinds = [found for found in kinds or wanted if found in wanted] or kinds
    if not kinds or kinds[0] not in _HINTS:
        return Any
    hint = _HINTS[kinds[0]]
    if inner and closed:
        keys = dict.fromkeys(demand.path[len(path)] for demand in inner)
        hint = typed_dict("Object", {key: inferred((*path, key), inner, known, closed) for key in keys}, total=True)
    elif hint is list:
        held = {kind(value) for demand in own if not demand.exact for value in demand.literals} - {NULL}
        hint = GenericAlias(list, _HINTS[held.pop()]) if len(held) == 1 else hint
        hint = union([hint, str]) if TEXT in kinds else hint
    return union([hint, NoneType]) if any(None in demand.literals for demand in own) else hint


def literals(name: str, demands: Sequence[Demand]) -> list[Any]:
    found = (value for demand in demands if demand.path == (name,) for value in demand.literals)
    return list(dict.fromkeys(value for value in found if value is not None and type(value) is not bool))
