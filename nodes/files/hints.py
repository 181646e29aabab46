"""From a file's types, such as `list[string] | null`, to Python's type hints."""

import ast
import operator
from collections.abc import Iterable, Mapping
from types import GenericAlias, NoneType
from typing import Annotated, Any, Literal

from fanin import BadInput, append, last, merge, once
from fanin.tracing.names import nearest

from .. import conditions
from ..inference import typed_dict, union
from .forms import sound
from .problems import Where
from .scope import Scope

TYPES: dict[str, Any] = {
    **dict.fromkeys(["string", "str", "text"], str),
    **dict.fromkeys(["number", "float"], float),
    **dict.fromkeys(["integer", "int"], int),
    **dict.fromkeys(["boolean", "bool"], bool),
    **dict.fromkeys(["list", "array"], list),
    **dict.fromkeys(["object", "dict"], dict),
    "any": Any,
    "null": NoneType,
}
REDUCERS = {"append": append, "merge": merge, "add": operator.add, "last": last, "once": once, "min": min, "max": max}


def one_of(values: Iterable[Any]) -> Any:
    return Literal[tuple(values)]


def hint_of(given: Any, where: Where, scope: Scope) -> Any:
    """Any, if it has a problem."""
    if given is None or not sound(given):
        return Any
    if isinstance(given, list):
        return one_of(given)
    if isinstance(given, str):
        try:
            tree = conditions.parse(given)
        except BadInput:
            tree = None
        try:
            return _written(tree, TYPES | scope.classes)
        except BadInput as error:
            scope.source.report(where, str(error))
            return Any
    hint = _described(given, where, scope)
    if "reducer" not in given:
        return hint
    reducer = scope.find("reducer", given["reducer"], {**REDUCERS, **scope.functions}, (*where, "reducer"), "")
    return hint if reducer is None else Annotated[hint, reducer]


def _described(given: dict[str, Any], where: Where, scope: Scope) -> Any:
    hint = hint_of(given.get("type"), (*where, "type"), scope)
    details = [key for key in ("enum", "fields", "items") if key in given]
    fitting = {"enum": (Any, float, *map(type, given.get("enum", ()))), "fields": (Any, dict), "items": (Any, list)}
    if len(details) > 1 or (details and hint not in fitting[details[0]]):
        scope.source.report(where, f"{details[-1]!r} doesn't go with {['type', *details][-2]!r} as it is given here.")
    if "enum" in given:
        return one_of(given["enum"])
    if "items" in given:
        return GenericAlias(list, hint_of(given["items"], (*where, "items"), scope))
    if "fields" in given:
        fields = {name: hint_of(part, (*where, "fields", name), scope) for name, part in given["fields"].items()}
        return typed_dict("Object", fields, total=True)
    return hint


def _written(node: ast.expr | None, known: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(name):
            if name not in known:
                raise BadInput(f"There is no type {name!r}. {nearest(name, known)}")
            return known[name]
        case ast.Constant(None):
            return NoneType
        case ast.BinOp(left, ast.BitOr(), right):
            return union([_written(left, known), _written(right, known)])
        case ast.Subscript(ast.Name("list" | "array"), item):
            return GenericAlias(list, _written(item, known))
        case ast.Subscript(ast.Name("dict" | "object"), ast.Tuple([key, value])):
            return GenericAlias(dict, (_written(key, known), _written(value, known)))
    raise BadInput("This is no type. Write one like string, list[number], dict[string, any] or string | null.")
