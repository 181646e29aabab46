"""Whether a value fits an annotation."""

import types
import typing
from collections import abc
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, Never, NoExtraItems, Protocol, get_args, get_origin

from .frozen import ATOMS, MISSING, FrozenDict, changed
from .hints import extra_items, field_hints, is_model, is_typed_dict, literals, options, unwrap

_NUMBERS: dict[type, tuple[type, ...]] = {int: (int,), float: (int, float), complex: (int, float, complex)}


class Test(Protocol):
    def __call__(self, value: Any, old: Any = None, /) -> bool:
        """Whether `value` fits. What it shares with `old`, which is frozen and fitted, is not looked at."""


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
