"""A type as data, so that an answer can be refused before it is stored, by a process that has never seen the type.

A form is a pair of a kind and its detail, or None for anything. It judges a value's JSON and errs toward admitting it:
the node that asked has the last word.
"""

import dataclasses
from enum import Enum
from types import NoneType
from typing import Any, Literal, NoExtraItems, get_args, get_origin

from . import hints
from .tracing.records import jsonable

_SIMPLE: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "str": (str,),
    "NoneType": (NoneType,),
}


def form_of(hint: Any, depth: int = 0) -> Any:
    hint = hints.unwrap(NoneType if hint is None else hint)[0]
    cls, args = get_origin(hint) or hint, get_args(hint)
    if depth > 5:
        return None
    if cls in (bool, int, float, str, NoneType):
        return "simple", cls.__name__
    if cls is Literal or (isinstance(cls, type) and issubclass(cls, Enum)):
        return "choice", jsonable(args or list(hint))
    if len(hints.options(hint)) > 1:
        return "union", [form_of(arg, depth + 1) for arg in args]
    if cls in (list, set, frozenset, dict):
        return "dict" if cls is dict else "list", form_of(args[-1], depth + 1) if args else None
    if hints.is_model(cls):
        plain = cls.model_config.get("extra") != "allow" and not any(field.alias for field in cls.model_fields.values())
        fields = dict.fromkeys(cls.model_fields)  # Its validators may take more than its annotations say.
        return ("record", fields) if plain else ("dict", None)
    if hints.extra_items(cls) is not NoExtraItems:
        return "dict", None
    if hints.is_typed_dict(cls) or dataclasses.is_dataclass(cls):
        try:
            return "record", {name: form_of(part, depth + 1) for name, part in hints.field_hints(cls).items()}
        except NameError:
            return "dict", None
    return None


def fits(form: Any, value: Any) -> bool:
    match form:
        case "simple", str(name) if name in _SIMPLE:
            return type(value) in _SIMPLE[name]
        case "choice", [*values]:
            return any(value == option and type(value) is type(option) for option in values)
        case "union", [*forms]:
            return any(fits(member, value) for member in forms)
        case "list", item:
            return isinstance(value, list) and all(fits(item, part) for part in value)
        case "dict", item:
            return isinstance(value, dict) and all(fits(item, part) for part in value.values())
        case "record", dict(fields):
            return isinstance(value, dict) and all(name in fields and fits(fields[name], value[name]) for name in value)
    return True
