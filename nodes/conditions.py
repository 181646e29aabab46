"""Conditions over the state, such as `amount > 10000 or urgency == 'high'`.

Python's parser reads the text, and each allowed piece of the tree becomes a closure. Nothing is handed to `eval`, no
attribute or method is reachable, and no operator can make a value much larger than its operands.
"""

from __future__ import annotations

import ast
import operator
import warnings
from collections.abc import Callable
from typing import Any

from fanin import BadInput, FaninError

from . import operands
from .operands import Absent, Unfit, nearest

Evaluate = Callable[[Any], Any]

MAX_LENGTH = 2000
MAX_DEPTH = 50
WORDS = {"true": True, "false": False, "null": None}

_PLAIN: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    **{sign: operands.ordering(_PLAIN[sign]) for sign in (ast.Lt, ast.LtE, ast.Gt, ast.GtE)},
    **dict.fromkeys([ast.Eq, ast.Is], operands.equal),
    **dict.fromkeys([ast.NotEq, ast.IsNot], lambda left, right: not operands.equal(left, right)),
    ast.In: operands.within,
    ast.NotIn: lambda item, holder: not operands.within(item, holder),
    ast.Add: operands.arithmetic(operator.add),
    ast.Sub: operands.arithmetic(operator.sub),
    ast.Mult: operands.arithmetic(operator.mul),
    ast.Div: operands.arithmetic(operator.truediv),
    ast.FloorDiv: operands.arithmetic(operator.floordiv),
    ast.Mod: operands.arithmetic(operator.mod),
}


class ConditionError(FaninError):
    """A condition has no answer for this state: a field is missing, or two values are of different kinds."""


def condition(text: str) -> Callable[[Any], bool]:
    """A function of the state that gives True or False, or raises `ConditionError`. Bad text raises `BadInput`."""
    return _truth(parse(text))


def expression(text: str) -> Evaluate:
    """As `condition`, for a value of any kind."""
    return _value(parse(text))


def parse(text: str) -> ast.expr:
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_LENGTH:
        raise BadInput(f"A condition is text of 1 to {MAX_LENGTH:,} characters.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({text}\n)", mode="eval").body  # In brackets, it may span lines.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise BadInput(
            f"{text!r} cannot be read. Write ==, and, or and not as in Python, put text in straight quotes,"
            " and read a field with an unusual name as field('its-name')."
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise BadInput(f"A condition may be nested {MAX_DEPTH} deep.")
    if isinstance(tree, ast.Tuple):
        raise BadInput(f"{text!r} has a stray comma, or is empty. Write numbers without commas, as in 10000.")
    return tree


def field_name(node: ast.expr) -> str | None:
    """The field that `node` is, if it is one."""
    match node:
        case ast.Name(name) if name not in WORDS:
            return name
        case ast.Call(ast.Name("field"), [ast.Constant(str(name))], []):
            return name
    return None


def constant(node: ast.expr) -> Any:
    """The value that `node` spells out, or else `...`."""
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.Name(name) if name in WORDS:
            return WORDS[name]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    return ...


def _truth(node: ast.expr) -> Callable[[Any], bool]:
    if isinstance(node, ast.BoolOp | ast.Compare):
        return _value(node)
    if type(constant(node)) not in (bool, type(...)) or isinstance(node, ast.List | ast.Tuple | ast.Dict | ast.BinOp):
        raise BadInput(f"`{ast.unparse(node)}` is not true or false. Compare a field with it.")
    return _apply(node, operands.truth, _value(node))


def _value(node: ast.expr) -> Evaluate:
    if (fixed := constant(node)) is not ...:
        return lambda state: fixed
    if (name := field_name(node)) is not None:
        return _field(name)
    match node:
        case ast.Compare():
            return _comparison(node)
        case ast.BoolOp(sign, values):
            return _junction([_truth(value) for value in values], isinstance(sign, ast.Or))
        case ast.UnaryOp(ast.Not(), operand):
            test = _truth(operand)
            return lambda state: not test(state)
        case ast.UnaryOp(ast.USub(), operand):
            return _apply(node, lambda value: -operands.number(value), _value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _apply(node, _OPERATORS[type(sign)], _value(left), _value(right))
        case ast.IfExp(asked, body, orelse):
            test, yes, no = _truth(asked), _value(body), _value(orelse)
            return lambda state: yes(state) if test(state) else no(state)
        case ast.List(items) | ast.Tuple(items):
            members = [_value(item) for item in items]
            return lambda state: [member(state) for member in members]
        case ast.Dict(keys, values) if all(key is not None and type(constant(key)) is str for key in keys):
            pairs = {constant(key): _value(value) for key, value in zip(keys, values, strict=True) if key}
            return lambda state: {key: value(state) for key, value in pairs.items()}
        case ast.Attribute(holder, key) if not key.startswith("__"):
            return _apply(node, lambda value: _named_part(value, key), _value(holder))
        case ast.Subscript(holder, index):
            return _apply(node, operands.part, _value(holder), _value(index))
        case ast.Call(ast.Name("exists"), [argument], []) if field_name(argument) or isinstance(
            argument, ast.Attribute | ast.Subscript
        ):
            return _exists(_value(argument))
        case ast.Call(ast.Name(name), [argument], []) if name in operands.FUNCTIONS:
            return _apply(node, operands.FUNCTIONS[name], _value(argument))
        case ast.Call(ast.Name(name)):
            known = [*operands.FUNCTIONS, "exists", "field"]
            if name not in known:
                raise BadInput(f"A condition has no function {name!r}. {nearest(name, known)}")
            takes = {"exists": "one field", "field": "one name in quotes"}.get(name, "one value")
            raise BadInput(f"In `{ast.unparse(node)}`, {name} takes {takes}.")
    raise BadInput(f"`{ast.unparse(node)}` is not allowed in a condition, which runs no code. Use a function for it.")


def _named_part(holder: Any, name: str) -> Any:
    if holder is None:
        raise Absent(f"null has no field {name!r}.")
    try:
        return operands.part(holder, name)
    except Absent:
        close = operands.closest(name, map(str, operands.fields_of(holder)))
        raise Absent(f"there is no field {name!r}." + (f" Did you mean {close!r}?" if close else "")) from None


def _field(name: str) -> Evaluate:
    return _apply(ast.Name(name), lambda state: _named_part(state, name), lambda state: state)


def _apply(node: ast.expr, operation: Callable[..., Any], *arguments: Evaluate) -> Evaluate:
    def applied(state: Any) -> Any:
        values = [argument(state) for argument in arguments]
        try:
            return operation(*values)
        except (Unfit, ArithmeticError, TypeError, ValueError) as error:
            raise ConditionError(f"`{ast.unparse(node)}` has no answer: {error}") from error

    return applied


def _exists(read: Evaluate) -> Evaluate:
    def exists(state: Any) -> bool:
        try:
            return read(state) is not None
        except ConditionError as error:
            if isinstance(error.__cause__, Absent):
                return False
            raise

    return exists


def _junction(tests: list[Callable[[Any], bool]], decisive: bool) -> Evaluate:
    def junction(state: Any) -> bool:
        for test in tests:
            if test(state) is decisive:
                return decisive
        return not decisive

    return junction


def _comparison(node: ast.Compare) -> Evaluate:
    lefts = [node.left, *node.comparators]
    links = [_link(*link) for link in zip(lefts, node.ops, node.comparators, strict=False)]
    return links[0] if len(links) == 1 else _junction(links, False)


def _link(left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Evaluate:
    node = ast.Compare(left, [sign], [right])
    general = _apply(node, _OPERATORS[type(sign)], _value(left), _value(right))
    name, fixed, other, compare = field_name(left), constant(right), field_name(right), _PLAIN.get(type(sign))
    if name is None or compare is None or (other is None and type(fixed) not in (str, int, float)):
        return general

    def quick(state: Any) -> Any:
        """A field beside a literal or a field, where the checks of `general` are sure to pass."""
        try:
            mine, theirs = state[name], fixed if other is None else state[other]
        except (KeyError, TypeError):
            return general(state)
        cls = type(mine)
        if cls is type(theirs) and (cls is int or cls is str):
            return compare(mine, theirs)
        if cls in (int, float) and type(theirs) in (int, float) and mine == mine and theirs == theirs:
            return compare(mine, theirs)
        return general(state)

    return quick
