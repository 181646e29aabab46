"""Reading type annotations: what one stands for, and which classes, literals and markers it names."""

import dataclasses
import sys
import types
import typing
from annotationlib import Format
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal, NoExtraItems, TypeAliasType, Union, get_args, get_origin

_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}


def is_typed_dict(hint: Any) -> bool:
    # Not `typing.is_typeddict`, which doesn't know the TypedDict of typing_extensions.
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__required_keys__")


def is_model(hint: Any) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(hint, type) and issubclass(hint, pydantic.BaseModel)


def field_hints(cls: Any, format: Format = Format.VALUE) -> dict[str, Any]:
    """The annotation of each field of a class. By default, raises NameError if one cannot be resolved."""
    if origin := get_origin(cls):
        given = _bound(origin.__parameters__, get_args(cls))
        return {name: _substituted(hint, given) for name, hint in field_hints(origin).items()}
    if is_model(cls):
        return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True, format=format)
    return (
        {field.name: hints[field.name] for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else hints
    )


def _bound(parameters: Sequence[Any], arguments: Sequence[Any]) -> dict[Any, Any]:
    """What each type variable stands for. Beside a `*Ts` or a `**P` all are left open, so anything fits them."""
    if not all(isinstance(parameter, typing.TypeVar) for parameter in parameters):
        return {}
    given = dict(zip(parameters, arguments, strict=False))
    for parameter in parameters[len(arguments) :]:
        if parameter.has_default():
            given[parameter] = _substituted(parameter.__default__, given)
    return given


def _substituted(hint: Any, given: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    parameters = getattr(hint, "__parameters__", ()) if given and get_origin(hint) else ()
    return hint[tuple(given.get(parameter, parameter) for parameter in parameters)] if parameters else hint


def unwrap(hint: Any) -> tuple[Any, list[Any]]:
    """The type inside qualifiers and aliases, and the metadata of its `Annotated`s."""
    metadata: list[Any] = []
    while True:
        origin = get_origin(hint)
        if origin is Annotated:
            hint, *extra = get_args(hint)
            metadata = extra + metadata
        elif getattr(origin, "_name", None) in _QUALIFIERS:
            hint = get_args(hint)[0]
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif isinstance(alias := origin or hint, TypeAliasType):
            hint = _substituted(alias.__value__, _bound(alias.__type_params__, get_args(hint)))
        else:
            return hint, metadata


def options(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or else the hint itself."""
    if get_origin(hint) is not Union:
        return (hint,)
    members: list[Any] = []
    for member in get_args(hint):
        inner, metadata = unwrap(member)
        members += options(inner) if get_origin(inner) is Union and not metadata else [member]
    return tuple(members)


def show(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def literals(hint: Any) -> list[Any]:
    """The values of every `Literal` inside `hint`, but for those in a mapping, which are writes."""
    values = (*get_args(part) for part in _parts([hint], _choices) if get_origin(part) is Literal)
    return [value for value in values if not isinstance(value, TypeAliasType)]


def classes(hints: Iterable[Any]) -> set[type]:
    """Every class that `hints` name, also through the fields of those classes."""
    return {part for part in _parts(hints, _contents) if isinstance(part, type)}


def marked(hint: Any, marker: type) -> bool:
    """Whether `hint`, or any part of it, has `marker` or an instance of it in an `Annotated`."""
    found = (*part.__metadata__ for part in _parts([hint], _contents) if get_origin(part) is Annotated)
    return any(item is marker or isinstance(item, marker) for item in found)


def _parts(hints: Iterable[Any], inside: Callable[[Any], Sequence[Any]]) -> Iterator[Any]:
    """Each once, as written: with no type variable filled in, even an alias that contains itself has few."""
    seen: dict[int, Any] = {}
    pending = list(hints)[::-1]
    while pending:
        if id(hint := pending.pop()) not in seen:
            seen[id(hint)] = hint
            yield hint
            pending += inside(hint)[::-1]


def _written_in(hint: Any) -> Sequence[Any]:
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return args[:1]
    if origin is Literal:
        return [arg if isinstance(arg, TypeAliasType) else type(arg) for arg in args]
    if isinstance(hint, TypeAliasType):
        return [hint.__value__]
    if isinstance(hint, typing.NewType):
        return [hint.__supertype__]
    if isinstance(hint, typing.TypeVar):
        return [hint.__default__]
    return () if origin is None else (*args, origin)


def _choices(hint: Any) -> Sequence[Any]:
    cls = get_origin(hint)
    return () if isinstance(cls, type) and issubclass(cls, abc.Mapping) else _written_in(hint)


def _contents(hint: Any) -> Sequence[Any]:
    if isinstance(hint, type) and _has_fields(hint):
        # One annotation that cannot be resolved must not hide a secret in another.
        fields = field_hints(hint, Format.FORWARDREF).values()
        return [*fields, extra_items(hint), *(*get_args(base) for base in _bases(hint))]
    return _written_in(hint)


def _bases(cls: Any) -> Iterator[Any]:
    """All of them, as written, with their type arguments. A TypedDict has none in its `__mro__`."""
    for base in types.get_original_bases(cls):
        if isinstance(inner := get_origin(base) or base, type):
            yield base
            yield from _bases(inner)


def extra_items(cls: Any) -> Any:
    """The type of the keys that a TypedDict doesn't name."""
    lineage = (cls, *_bases(cls)) if is_typed_dict(cls) else ()
    given = (getattr(get_origin(base) or base, "__extra_items__", NoExtraItems) for base in lineage)
    return next((hint for hint in given if hint is not NoExtraItems), NoExtraItems)


def _has_fields(cls: type) -> bool:
    return is_typed_dict(cls) or is_model(cls) or dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")
