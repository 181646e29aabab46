"""What a condition's operators do. Where Python would answer False for values of two kinds, these refuse."""

import enum
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Set
from decimal import Decimal
from typing import Any

from .views import seen

_KINDS: dict[Any, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    Decimal: "a number",
    str: "text",
    list: "a list",
    tuple: "a list",
    Set: "a list",
    Mapping: "an object",
}
NULL, BOOLEAN, NUMBER, TEXT, LIST, OBJECT = dict.fromkeys(_KINDS.values())


class Unfit(Exception):
    """An operator cannot take its operands. The message names their kinds and never their values, which are state."""


class Absent(Unfit):
    """There is no such field, key or position."""


@functools.lru_cache(maxsize=256)
def kind_of_class(cls: type) -> str:
    return _KINDS.get(cls) or next(
        (kind for base, kind in _KINDS.items() if issubclass(cls, base)), f"a {cls.__name__}"
    )


def kind(value: Any) -> str:
    cls: Any = type(value)
    return kind_of_class(cls)


def fields_of(value: Any) -> Mapping[Any, Any]:
    """Only data is reached: no property, no method, and no attribute of any other object."""
    if isinstance(value, dict | Mapping):
        return value
    if (fields := seen(value)) is not value:
        return dict(fields)
    raise Unfit(f"{kind(value)} has no fields.")


def part(holder: Any, key: Any) -> Any:
    if type(key) is int and isinstance(holder, list | tuple):
        if not -len(holder) <= key < len(holder):
            raise Absent("the list has no such position.")
        found = holder[key]
    elif type(key) not in (str, int):
        raise Unfit(f"{kind(key)} names no field or position.")
    elif key in (fields := fields_of(holder)):
        found = fields[key]
    else:
        raise (Absent if _alike(key, fields) else Unfit)("there is no such field.")
    return found.value if isinstance(found, enum.Enum) else found


def _alike(key: Any, keys: Iterable[Any]) -> bool:
    kinds = set(map(kind, keys))
    return not kinds or kind(key) in kinds


def truth(value: Any) -> bool:
    """A list or an object is true unless it is empty. Text is refused, since "false" would be true."""
    if kind(value) not in (BOOLEAN, LIST, OBJECT):
        raise Unfit(f"it is {kind(value)}, not true or false. Compare it with something.")
    return bool(value)


def _pair(left: Any, right: Any, verb: str) -> tuple[Any, Any]:
    left, right = (value.value if isinstance(value, enum.Enum) else value for value in (left, right))
    if kind(left) != kind(right):
        raise Unfit(f"it {verb} {kind(left)} with {kind(right)}.")
    if kind(left) == NUMBER:
        if left != left or right != right:
            raise Unfit(f"it {verb} a value that is NaN.")
        if isinstance(left, Decimal) or isinstance(right, Decimal):
            return Decimal(str(left)), Decimal(str(right))  # So that 0.1 is what was written.
    return left, right


def equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    left, right = _pair(left, right, "compares")
    if isinstance(left, Set) or isinstance(right, Set):
        first = next((item for item in (*left, *right) if item is not None), None)
        return _as_set(left, first) == _as_set(right, first)
    if kind(left) == LIST:
        return len(left) == len(right) and all(map(equal, left, right, strict=False))
    if kind(left) == OBJECT:
        return left.keys() == right.keys() and all(equal(item, right[key]) for key, item in left.items())
    return bool(left == right)


def _as_set(items: Iterable[Any], like: Any) -> set[Any]:
    members = (item if item is None else _pair(item, like, "compares")[0] for item in items)
    return {Decimal(str(member)) if kind(member) == NUMBER else member for member in members}


def ordering(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    def ordered(left: Any, right: Any) -> bool:
        left, right = _pair(left, right, "compares")
        if kind(left) in (NULL, BOOLEAN, LIST, OBJECT):
            raise Unfit(f"{kind(left)} has no order.")
        return bool(compare(left, right))

    return ordered


def within(item: Any, holder: Any) -> bool:
    if isinstance(holder, str):
        return _text(item) in holder
    if type(item) is str and isinstance(holder, (list, dict)) and set(map(type, holder)) <= {str}:
        return item in holder
    if kind(holder) not in (LIST, OBJECT):
        raise Unfit(f"it looks inside {kind(holder)}. That needs a list, an object or text.")
    # Every member is compared, so that whether this is an error doesn't depend on their order.
    return sum(equal(item, member) for member in holder) > 0


def arithmetic(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def calculate(left: Any, right: Any) -> Any:
        left, right = _pair(left, right, "combines")
        if kind(left) != NUMBER and not (apply is operator.add and kind(left) == TEXT):
            raise Unfit(f"it calculates with {kind(left)}.")
        return apply(left, right)

    return calculate


def _of_kind(*kinds: str) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if kind(value) not in kinds:
            raise Unfit(f"it needs {' or '.join(kinds)}, not {kind(value)}.")
        if value != value:
            raise Unfit("it is given a value that is NaN.")
        return value

    return checked


number, _text, _list = _of_kind(NUMBER), _of_kind(TEXT), _of_kind(LIST)
_sized, _spelled = _of_kind(LIST, OBJECT, TEXT), _of_kind(TEXT, NUMBER)

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "len": lambda value: len(_sized(value)),
    "abs": lambda value: abs(number(value)),
    "sum": lambda items: sum(map(number, _list(items))),
    "min": lambda items: min(map(number, _list(items))),
    "max": lambda items: max(map(number, _list(items))),
    "any": lambda items: any(map(truth, _list(items))),
    "all": lambda items: all(map(truth, _list(items))),
    "lower": lambda value: _text(value).lower(),
    "text": lambda value: str(_spelled(value)),
}
