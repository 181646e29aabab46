"""Conditions over the state, such as `amount > 10000 or urgency == 'high'`.

Python's parser reads the text, and each allowed piece of the tree becomes a closure. Nothing is handed to `eval`, no
attribute or method is reachable, and no operator can make a value much larger than its operands.
"""

import ast
import operator
import warnings
from collections.abc import Callable
from typing import Any

from fanin import BadInput, FaninError
from fanin.tracing.names import closest, nearest

from . import operands
from .operands import Absent, Unfit

Evaluate = Callable[[Any], Any]

MAX_LENGTH = 2000
MAX_DEPTH = 50
WORDS = {"true": True, "false": False, "null": None}

_ATOMS = frozenset({str, int, float, bool, type(None)})
_NUMBERS = (int, float)
_HUGE = 1e300
_PLAIN: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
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
    source = f"({text}\n)"  # In brackets, it may span lines.
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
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
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            raise BadInput("A condition has no f-strings. Join texts with +.")
        if isinstance(node, ast.Compare):
            _check_comparison(node, source)
    return tree


def _check_comparison(node: ast.Compare, source: str) -> None:
    # The middle of a chain is evaluated twice, so chains inside each other would double the work at each level.
    if any(isinstance(inner, ast.Compare) for middle in node.comparators[:-1] for inner in ast.walk(middle)):
        raise BadInput("The middle of a chain such as a < b < c cannot hold a comparison. Write a < b and b < c.")
    for sign, right in zip(node.ops, node.comparators, strict=True):
        # `a in ('xy')` looks like a list of one, but would look for `a` inside the text.
        if isinstance(sign, ast.In | ast.NotIn) and constant(right) is not ...:
            *above, line = source.encode().splitlines(keepends=True)[: right.lineno]
            if b"".join([*above, line[: right.col_offset]]).rstrip().endswith(b"("):
                raise BadInput(f"({ast.unparse(right)}) is no list. Write [{ast.unparse(right)}], or use ==.")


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
    read = _value(node)
    return lambda state: value if type(value := read(state)) is bool else _checked(node, operands.truth, value)


def _value(node: ast.expr) -> Evaluate:
    if (fixed := constant(node)) is not ...:
        return lambda state: fixed
    if (name := field_name(node)) is not None:
        return _part(node, name, None)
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
            return _binary(node, type(sign), left, right)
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
            return _part(node, key, _value(holder))
        case ast.Subscript(holder, index):
            whole, place = _value(holder), _value(index)
            return lambda state: _checked(node, operands.part, whole(state), place(state))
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
        close = closest(name, map(str, operands.fields_of(holder)))
        raise Absent(f"there is no field {name!r}." + (f" Did you mean {close!r}?" if close else "")) from None


def _part(node: ast.expr, name: str, holder: Evaluate | None) -> Evaluate:
    """A field of what `holder` gives, or else of the state."""

    def read(state: Any) -> Any:
        fields = state if holder is None else holder(state)
        if isinstance(fields, dict) and name in fields:
            value = fields[name]
            if type(value) in _ATOMS or isinstance(value, (dict, list)):
                return value
        return _checked(node, _named_part, fields, name)

    return read


def _checked(node: ast.expr, operation: Callable[..., Any], *values: Any) -> Any:
    try:
        return operation(*values)
    except (Unfit, ArithmeticError, TypeError, ValueError) as error:
        raise ConditionError(f"`{ast.unparse(node)}` has no answer: {error}") from error


def _apply(node: ast.expr, operation: Callable[[Any], Any], argument: Evaluate) -> Evaluate:
    return lambda state: _checked(node, operation, argument(state))


def _binary(node: ast.expr, sign: type, left: ast.expr, right: ast.expr) -> Evaluate:
    strict, plain = _OPERATORS[sign], _PLAIN.get(sign)
    first, second, fixed = _value(left), _value(right), constant(right)
    quick = () if plain is None else (int, str) if isinstance(node, ast.Compare) else (int,)

    def binary(state: Any) -> Any:
        mine, theirs = first(state), second(state) if fixed is ... else fixed
        cls = type(mine)
        # Two texts, or two ordinary numbers, are sure to pass the checks of `strict`.
        if plain is not None and (
            (cls is type(theirs) and cls in quick)
            or (cls in _NUMBERS and type(theirs) in _NUMBERS and -_HUGE < mine < _HUGE and -_HUGE < theirs < _HUGE)
        ):
            return plain(mine, theirs)
        return _checked(node, strict, mine, theirs)

    return binary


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
    """The two commonest forms, a field beside a literal and a field among literals, take a single call."""
    general = _binary(ast.Compare(left, [sign], [right]), type(sign), left, right)
    name, compare, fixed = field_name(left), _PLAIN.get(type(sign)), constant(right)
    cls = type(fixed)
    if isinstance(sign, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple):
        fixed = frozenset(map(constant, right.elts))
        classes = {type(constant(member)) for member in right.elts}
        cls = classes.pop() if len(classes) == 1 else object
        compare = _among if isinstance(sign, ast.In) else _not_among
    if name is None or compare is None or cls not in (int, str):
        return general

    def quick(state: Any) -> Any:
        try:
            value = state[name]
        except KeyError, TypeError:
            return general(state)
        return compare(value, fixed) if type(value) is cls else general(state)

    return quick


def _among(value: Any, literals: frozenset[Any]) -> bool:
    return value in literals


def _not_among(value: Any, literals: frozenset[Any]) -> bool:
    return value not in literals
