"""Reading type annotations: which values fit one, and which classes and literals it names."""

import dataclasses
import sys
import types
import typing
from annotationlib import Format
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Annotated, Any, Literal, Never, NoExtraItems, Protocol, TypeAliasType, Union, get_args, get_origin

from .frozen import ATOMS, MISSING, FrozenDict, changed


class Test(Protocol):
    def __call__(self, value: Any, old: Any = None, /) -> bool:
        """Whether `value` fits. What it shares with `old`, which is frozen and fitted, is not looked at."""


_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}
_NUMBERS: dict[type, tuple[type, ...]] = {int: (int,), float: (int, float), complex: (int, float, complex)}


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


def test_for(hint: Any, tests: dict[int, tuple[Any, Test]] | None = None) -> Test:
    """A function that says whether a value fits `hint`. It converts nothing, and passes what it cannot judge."""
    tests = {} if tests is None else tests
    if id(hint) not in tests:
        inner = unwrap(hint)[0]
        built = cache(lambda: _build(inner, lambda part: test_for(part, tests)))
        # A type that contains itself finds this entry. One with arguments keeps it, since they may grow without end.
        tests[id(hint)] = hint, lambda value, old=None: built()(value, old)
        if not get_args(inner) or (inner is hint and not is_typed_dict(get_origin(hint))):
            tests[id(hint)] = hint, built()
    return tests[id(hint)][1]


def test_for_part(typed_dict: Any) -> Test:
    """As `test_for`, but any key may be missing."""
    return _typed_dict(typed_dict, test_for, whole=False)


def _anything(value: Any, old: Any = None) -> bool:
    return True


def _build(hint: Any, test: Callable[[Any], Test]) -> Test:
    cls, args = get_origin(hint) or hint, get_args(hint)
    if hint is None:
        return test(types.NoneType)
    if hint is Never:
        return lambda value, old=None: False
    if isinstance(hint, sentinel):
        return lambda value, old=None: value is hint
    if cls is Literal:
        values = literals(hint)
        return lambda value, old=None: any(
            isinstance(value, type(arg)) and value == arg and _same_truth(value, arg) for arg in values
        )
    if len(options(hint)) > 1:
        return _union(args, test)
    if hint is Any or not isinstance(cls, type) or typing.is_protocol(cls):
        return _anything
    if cls in _NUMBERS:
        numbers = _NUMBERS[cls]
        return lambda value, old=None: isinstance(value, numbers) and type(value) is not bool
    if is_typed_dict(cls):
        return _typed_dict(hint, test)
    if is_model(cls) and (generic := getattr(cls, "__pydantic_generic_metadata__", {})).get("parameters"):
        return test(generic["origin"]) if generic["origin"] else lambda value, old=None: isinstance(value, cls)
    if cls is tuple and any(get_origin(arg) is typing.Unpack or getattr(arg, "__unpacked__", False) for arg in args):
        return test(tuple)
    if cls is tuple and args and args[-1] is not Ellipsis:
        places = [test(arg) for arg in args]
        return lambda value, old=None: (
            isinstance(value, tuple)
            and len(value) == len(places)
            and all(fits(item) for fits, item in zip(places, value, strict=True))
        )
    if len(args) == 2 and issubclass(cls, abc.Mapping):
        return _mapping(cls, args[0], args[1], test)
    if args and cls.__module__.startswith(("builtins", "collections")) and issubclass(cls, abc.Collection):
        items = _collection(cls, args[0], test)
        # Text is a sequence of texts, but never the one that was meant.
        return items if cls is list else lambda value, old=None: not isinstance(value, str) and items(value, old)
    return lambda value, old=None: isinstance(value, cls)


def _same_truth(value: Any, literal: Any) -> bool:
    return (type(value) is bool) == (type(literal) is bool)


# These run for every part of a value. A loop costs half of what a generator does, and an exact type needs no call.
# ruff: noqa: SIM110


def _union(members: tuple[Any, ...], test: Callable[[Any], Test]) -> Test:
    tests, exact = (
        [test(member) for member in members],
        {member for member in members if isinstance(member, type)} & ATOMS,
    )
    # Of two kinds of container, `old` may have fitted the other.
    unambiguous = len(members) - len(exact) == 1

    def fits(value: Any, old: Any = None) -> bool:
        if type(value) in exact:
            return True
        for member_fits in tests:
            if member_fits(value, old if unambiguous else None):
                return True
        return False

    return fits


def _collection(cls: Any, hint: Any, test: Callable[[Any], Test]) -> Test:
    item_fits = test(hint)

    def fits(value: Any, old: Any = None) -> bool:
        if not isinstance(value, cls):
            return False
        if item_fits is _anything:
            return True
        if old is not None and isinstance(value, list) and (places := changed(old, value)) is not None:
            for place in places:
                if not item_fits(value[place], old[place] if place < len(old) else None):
                    return False
            return True
        for item in value:
            if type(item) is not hint and not item_fits(item):
                return False
        return True

    return fits


def _mapping(cls: Any, key_hint: Any, hint: Any, test: Callable[[Any], Test]) -> Test:
    key_fits, item_fits = test(key_hint), test(hint)

    def fits(value: Any, old: Any = None) -> bool:
        if not isinstance(value, cls):
            return False
        if old is not None and (keys := changed(old, value)) is not None:
            if key_hint is not str and not all(map(key_fits, value)):  # True finds what was under 1.
                return False
            for key in keys:
                if not key_fits(key) or not item_fits(value[key], old.get(key)):
                    return False
            return True
        for key, item in value.items():
            if (type(key) is not key_hint and not key_fits(key)) or (type(item) is not hint and not item_fits(item)):
                return False
        return True

    return fits


def _typed_dict(hint: Any, test: Callable[[Any], Test], *, whole: bool = True) -> Test:
    cls = get_origin(hint) or hint
    try:
        hints = field_hints(hint)
    except NameError:
        return test(dict)
    fields = {name: test(hint) for name, hint in hints.items()}
    extra_fits = None if extra_items(cls) is NoExtraItems else test(extra_items(cls))
    # `__required_keys__` overlooks a NotRequired that was written as text.
    required = {
        name
        for name in cls.__required_keys__
        if whole and getattr(get_origin(hints[name]), "_name", "") != "NotRequired"
    }

    def fits(value: Any, old: Any = None) -> bool:
        if not isinstance(value, dict) or not value.keys() >= required:
            return False
        was = old if type(old) is FrozenDict else {}
        for name, item in value.items():
            if name not in fields:
                if extra_fits is None or not isinstance(name, str) or not extra_fits(item):
                    return False
                continue
            if type(item) is hints[name] or item is was.get(name, MISSING):
                continue
            if not fields[name](item, was.get(name)):
                return False
        return True

    return fits
