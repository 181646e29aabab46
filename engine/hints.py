"""Reading type annotations: which values fit one, and which classes and literals it names."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin

Test = Callable[[Any], bool]

_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}
_NUMBERS: dict[type, tuple[type, ...]] = {int: (int,), float: (int, float), complex: (int, float, complex)}


def is_typed_dict(hint: Any) -> bool:
    # Not `typing.is_typeddict`, which doesn't know the TypedDict of typing_extensions.
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__required_keys__")


def is_model(hint: Any) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(hint, type) and issubclass(hint, pydantic.BaseModel)


def field_hints(cls: Any) -> dict[str, Any]:
    """The annotation of each field of a class. Raises NameError if one cannot be resolved."""
    if origin := get_origin(cls):
        given = dict(zip(origin.__parameters__, get_args(cls), strict=True))
        return {name: _substituted(hint, given) for name, hint in field_hints(origin).items()}
    if is_model(cls):
        return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    return (
        {field.name: hints[field.name] for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else hints
    )


def _substituted(hint: Any, given: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    parameters = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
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
        elif type(origin or hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        else:
            return hint, metadata


def options(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or else the hint itself."""
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def show(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def literals(hint: Any) -> list[Any]:
    """The values of every `Literal` inside `hint`."""
    hint = unwrap(hint)[0]
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [value for part in get_args(hint) for value in literals(part)]


def classes(hints: Iterable[Any]) -> set[type]:
    """Every class that `hints` name, also through the fields of those classes."""
    return {cls for hint, _ in _parts(hints) if isinstance(cls := get_origin(hint) or hint, type)}


def marked(hint: Any, marker: type) -> bool:
    """Whether `hint`, or any part of it, has `marker` or an instance of it in an `Annotated`."""
    return any(item is marker or isinstance(item, marker) for _, metadata in _parts([hint]) for item in metadata)


def _parts(hints: Iterable[Any]) -> Iterator[tuple[Any, list[Any]]]:
    seen: dict[int, Any] = {}
    pending = list(hints)
    while pending:
        hint, metadata = unwrap(pending.pop())
        yield hint, metadata
        if id(hint) not in seen:
            seen[id(hint)] = hint
            cls = get_origin(hint) or hint
            pending += map(type, get_args(hint)) if cls is Literal else get_args(hint)
            if cls is not hint:
                pending.append(cls)
            elif isinstance(cls, type) and _has_fields(cls):
                with contextlib.suppress(NameError):
                    pending += field_hints(cls).values()


def _has_fields(cls: type) -> bool:
    return is_typed_dict(cls) or is_model(cls) or dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")


def test_for(hint: Any, tests: dict[int, tuple[Any, Test]] | None = None) -> Test:
    """A function that says whether a value fits `hint`. It converts nothing, and passes what it cannot judge."""
    tests = {} if tests is None else tests
    if id(hint) not in tests:
        # A type that contains itself finds this entry, which is replaced before any value is tested.
        tests[id(hint)] = hint, lambda value: tests[id(hint)][1](value)
        tests[id(hint)] = hint, _build(unwrap(hint)[0], lambda part: test_for(part, tests))
    return tests[id(hint)][1]


def test_for_part(typed_dict: Any) -> Test:
    """As `test_for`, but any key may be missing."""
    return _typed_dict(typed_dict, test_for, whole=False)


def _anything(value: Any) -> bool:
    return True


def _build(hint: Any, test: Callable[[Any], Test]) -> Test:
    cls, args = get_origin(hint) or hint, get_args(hint)
    if hint is None:
        return test(types.NoneType)
    if cls is Literal:
        return lambda value: any(
            isinstance(value, type(arg)) and value == arg and _same_truth(value, arg) for arg in args
        )
    if len(options(hint)) > 1:
        members = [test(arg) for arg in args]
        return lambda value: any(fits(value) for fits in members)
    if hint is Any or not isinstance(cls, type) or getattr(cls, "_is_protocol", False):
        return _anything
    if cls in _NUMBERS:
        numbers = _NUMBERS[cls]
        return lambda value: isinstance(value, numbers) and type(value) is not bool
    if is_typed_dict(cls):
        return _typed_dict(cls, test)
    if cls is tuple and args and args[-1] is not Ellipsis:
        places = [test(arg) for arg in args]
        return lambda value: (
            isinstance(value, tuple)
            and len(value) == len(places)
            and all(fits(item) for fits, item in zip(places, value, strict=True))
        )
    if len(args) == 2 and issubclass(cls, abc.Mapping):
        keys, values = _every(object, args[0], test), _every(object, args[1], test)
        return lambda value: isinstance(value, cls) and keys(value) and values(value.values())
    if args and cls.__module__.startswith(("builtins", "collections")) and issubclass(cls, abc.Collection):
        items = _every(cls, args[0], test)
        # Text is a sequence of texts, but never the one that was meant.
        return items if cls is list else lambda value: not isinstance(value, str) and items(value)
    return lambda value: isinstance(value, cls)


def _same_truth(value: Any, literal: Any) -> bool:
    return (type(value) is bool) == (type(literal) is bool)


def _every(cls: type, hint: Any, test: Callable[[Any], Test]) -> Test:
    fits = test(hint)
    if fits is _anything:
        return lambda value: isinstance(value, cls)

    def every(value: Any) -> bool:
        if not isinstance(value, cls):
            return False
        for item in value:  # type: ignore[attr-defined]  # noqa: SIM110 (a generator costs twice as much)
            if type(item) is not hint and not fits(item):
                return False
        return True

    return every


def _typed_dict(cls: Any, test: Callable[[Any], Test], *, whole: bool = True) -> Test:
    try:
        hints = field_hints(cls)
    except NameError:
        return lambda value: isinstance(value, dict)
    fields = {name: test(hint) for name, hint in hints.items()}
    # `__required_keys__` overlooks a NotRequired that was written as text.
    required = {
        name for name in cls.__required_keys__ if getattr(get_origin(hints[name]), "_name", "") != "NotRequired"
    }
    return lambda value: (
        isinstance(value, dict)
        and (not whole or required <= value.keys())
        and all(name in fields and fields[name](item) for name, item in value.items())
    )
