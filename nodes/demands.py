"""What a condition's text asks of the fields that it reads."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .conditions import constant, field_name, parse
from .operands import BOOLEAN, LIST, NUMBER, OBJECT, TEXT, kind

Path = tuple[str, ...]
"""A field, and the keys inside it."""

_TRUTH = (BOOLEAN, LIST, OBJECT)
_TAKEN = {"abs": (NUMBER,), "lower": (TEXT,), "text": (TEXT, NUMBER), "len": (LIST, TEXT, OBJECT)}
_GIVEN = {"lower": TEXT, "text": TEXT, "any": BOOLEAN, "all": BOOLEAN, "exists": BOOLEAN}


class Demand(NamedTuple):
    path: Path
    kinds: tuple[str, ...]
    """Those that it may be, the likeliest first. Empty for any."""
    literals: tuple[Any, ...] = ()
    exact: bool = False
    """Whether it is asked to equal one of the literals, as opposed to lying beyond or holding one."""
    beside: Path | None = None
    """Another path, which must be of the same kind."""
    where: tuple[str | int, ...] = ()
    """Its place in a file."""


class Demands:
    """Those of one file or one task, by path."""

    def __init__(self, demands: Iterable[Demand]) -> None:
        self.all = list(demands)
        self._within: dict[Path, list[Demand]] = {}
        for demand in self.all:
            for depth in range(len(demand.path)):
                self._within.setdefault(demand.path[: depth + 1], []).append(demand)

    def within(self, path: Path) -> Sequence[Demand]:
        """Those on `path` and on the keys inside it."""
        return self._within.get(path, ())


def literals(path: Path, sources: Sequence[Demands]) -> list[Any]:
    """What `path` is compared with, sorted so that a resume makes the same request."""
    own = (demand for source in sources for demand in source.within(path) if demand.path == path)
    return sorted({value for demand in own for value in demand.literals if type(value) in (str, int, float)}, key=repr)


def demands_in(text: str, *, is_condition: bool = True) -> Iterator[Demand]:
    return _demands(parse(text), _TRUTH if is_condition else ())


def _path(node: ast.expr) -> Path | None:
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
