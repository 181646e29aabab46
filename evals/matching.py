"""Whether a value is the one that a case expects. Both are in JSON's types."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from ..tracing.names import nearest

OPERATORS = ("$equals", "$contains", "$matches", "$min", "$max", "$missing")
MISSING: Any = sentinel("MISSING")
"""What a key that leads nowhere gives. It is not null, or a mistyped key would pass."""
_SHOWN = 200


def is_condition(expected: Any) -> bool:
    return isinstance(expected, Mapping) and any(str(key).startswith("$") for key in expected)


def condition_problem(expected: Any) -> str | None:
    for operator, operand in expected.items() if is_condition(expected) else ():
        if operator not in OPERATORS:
            return f"{operator!r} is not a condition. {nearest(operator, OPERATORS)}"
        if operator in ("$min", "$max") and not _is_number(operand):
            return f"{operator} takes a number."
        if operator == "$missing" and not isinstance(operand, bool):
            return "$missing takes true or false."
        if operator == "$matches":
            try:
                re.compile(operand)
            except (re.error, TypeError, OverflowError, RecursionError) as error:
                return f"$matches takes a regular expression: {error}."
    return None


def matches(expected: Any, found: Any) -> bool:
    if not is_condition(expected):
        return same(expected, found)
    return all(_holds(operator, operand, found) for operator, operand in expected.items())


def _holds(operator: str, operand: Any, found: Any) -> bool:
    match operator:
        case "$contains" if isinstance(found, str):
            return isinstance(operand, str) and operand in found
        case "$contains":
            return isinstance(found, list | dict) and any(same(operand, item) for item in found)
        case "$matches":
            texts = found if isinstance(found, list) else [found]
            return any(isinstance(text, str) and re.search(operand, text) for text in texts)
        case "$missing":
            return (found is MISSING) is operand
        case "$min" | "$max":
            return _is_number(found) and (found >= operand if operator == "$min" else found <= operand)
    return same(operand, found)


def same(one: Any, other: Any) -> bool:
    """Equal, but true is not 1, and floats may differ by rounding."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other, strict=False))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-12)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def part(value: Any, key: str) -> Any:
    """What a key such as `order.id` or `articles.0` leads to."""
    if isinstance(value, dict) and key in value:
        return value[key]
    for name in key.split("."):
        if isinstance(value, list) and name.isdecimal() and len(name) < 10 and int(name) < len(value):
            value = value[int(name)]
        else:
            value = value.get(name, MISSING) if isinstance(value, dict) else MISSING
    return value


def shown(value: Any) -> str:
    """Mask the value first: a secret that is cut short would no longer be known."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
