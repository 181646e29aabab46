"""Values to MessagePack and back, with their types.

What MessagePack would blur, such as a tuple or a date, is wrapped in an extension type, which no user value can be
mistaken for. A class is stored by name and looked up among those that the program supplied: nothing is ever imported.
"""

import dataclasses
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from itertools import chain
from operator import index
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec import msgpack

from .. import hints
from ..errors import BadWrite, StoreError
from ..frozen import MAX_DEPTH, FrozenDict, FrozenList, FrozenSet, too_deep
from ..models import defaults_of, restore
from ..reducers import Overwrite, Several
from .entries import Entry

encode = msgpack.Encoder().encode

_AS_IS = frozenset({NoneType, bool, float, bytes})
_BIG_INT, _TEXT, _PAIRS, _INSTANCE = 0, 1, 2, 3


def _clock(value: datetime | time) -> list[Any]:
    return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise _Unstorable("a ZoneInfo that has no key")
    return zone.key


def _offset(zone: Any) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if name == timezone(offset).tzname(None) else [offset, name]


def _with_clock(cls: Any, parts: list[Any]) -> Any:
    return cls.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2])


class _Kind(NamedTuple):
    cls: type
    content: type
    """The type that it is stored as. Reading insists on it: damage must not become, say, `bytearray(2**32)`."""
    to_content: Callable[[Any], Any]
    from_content: Callable[[Any], Any]


# The numbers are part of the stored format: add to them, never change one.
_KINDS = {
    4: _Kind(tuple, list, list, tuple),
    5: _Kind(set, list, list, set),
    6: _Kind(frozenset, list, list, frozenset),
    7: _Kind(bytearray, bytes, bytes, bytearray),
    8: _Kind(complex, list, lambda value: [value.real, value.imag], lambda parts: complex(*parts)),
    9: _Kind(Decimal, str, str, Decimal),
    10: _Kind(Fraction, list, lambda value: [*value.as_integer_ratio()], lambda parts: Fraction(*map(index, parts))),
    11: _Kind(UUID, bytes, lambda value: value.bytes, lambda data: UUID(bytes=data)),
    12: _Kind(datetime, list, _clock, partial(_with_clock, datetime)),
    13: _Kind(time, list, _clock, partial(_with_clock, time)),
    14: _Kind(date, str, date.isoformat, date.fromisoformat),
    15: _Kind(timedelta, list, lambda gap: [gap.days, gap.seconds, gap.microseconds], lambda parts: timedelta(*parts)),
    16: _Kind(timezone, list, _offset, lambda parts: timezone(*parts)),
    17: _Kind(ZoneInfo, str, _zone_key, ZoneInfo),
    18: _Kind(type(Path()), str, str, Path),
    19: _Kind(PurePosixPath, str, str, PurePosixPath),
    20: _Kind(PureWindowsPath, str, str, PureWindowsPath),
    21: _Kind(
        deque, list, lambda value: [list(value), value.maxlen], lambda parts: deque(list.copy(parts[0]), parts[1])
    ),
    22: _Kind(OrderedDict, dict, dict, OrderedDict),
    23: _Kind(Counter, dict, dict, Counter),
    24: _Kind(range, list, lambda value: [value.start, value.stop, value.step], lambda parts: range(*parts)),
    25: _Kind(Overwrite, object, lambda write: write.value, Overwrite),
    26: _Kind(Several, list, lambda write: write.writes, Several),
    27: _Kind(frozendict, dict, dict, frozendict),
}
_CODES = {kind.cls: code for code, kind in _KINDS.items()} | {FrozenSet: 5}


class _Unstorable(Exception):
    pass


class _Instance(dict[str, Any]):
    """The fields of an instance whose class is not at hand. It may have been in a set."""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


class _TooDeep(Exception):
    pass


def storable(cls: object) -> bool:
    """Whether instances of a user's class can be stored."""
    return isinstance(cls, type) and (
        issubclass(cls, Enum)
        or dataclasses.is_dataclass(cls)
        or hints.is_model(cls)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


class Codec:
    """With no `classes` at all, it reads an instance of any class as a dict, and an enum as its value."""

    def __init__(self, classes: Iterable[type] | None) -> None:
        self._lenient = classes is None
        self._by_name: dict[str, list[type]] = {}
        for cls in filter(storable, classes or ()):
            self._by_name.setdefault(cls.__name__, []).append(cls)
        named = [cls for same in self._by_name.values() for cls in same]
        self._classes = {cls for cls in named if self._find(cls.__module__, cls.__qualname__) == [cls]}
        self.decode = msgpack.Decoder(ext_hook=self.untag).decode
        self.decode_entry: Callable[[bytes], Entry] = msgpack.Decoder(Entry, ext_hook=self.untag).decode

    def tag_fields(self, writes: dict[str, Any]) -> Any:
        """`writes`, ready for `encode`. Raises BadWrite, naming the field."""
        try:
            return self._tag_dict(writes, 0)
        except _Unstorable, _TooDeep:
            for name, value in writes.items():
                self.tag_field(name, value)
            raise

    def tag_field(self, field: str, value: Any) -> Any:
        try:
            return self._tag(value, 0)
        except _Unstorable as error:
            raise BadWrite(f"wrote a value to {field!r} that the store cannot save: it holds {error}.", field) from None
        except _TooDeep:
            raise too_deep(field) from None

    def _tag_dict(self, value: dict[Any, Any], depth: int) -> Any:
        tagged = value
        for key, item in value.items():
            if type(key) is not str or not (key.isascii() or _tag_text(key) is key):
                return msgpack.Ext(_PAIRS, encode(self._tag_list([*chain.from_iterable(value.items())], depth)))
            kind = type(item)
            if (kind is str and item.isascii()) or (kind is int and 0 <= item < 2**30) or kind in _AS_IS:
                continue
            if (new := self._tag(item, depth)) is not item:
                if tagged is value:
                    tagged = dict(value)
                tagged[key] = new
        return tagged

    def _tag_list(self, value: list[Any], depth: int) -> Any:
        if len(value) > 8 and _AS_IS.issuperset(map(type, value)):
            return value
        tagged = []
        for item in value:
            tagged.append(item if type(item) is str and item.isascii() else self._tag(item, depth))
        return tagged

    def _tag(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            return value if value.isascii() else _tag_text(value)
        if kind is int:
            if -(2**63) <= value < 2**64:
                return value
            return msgpack.Ext(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
        if kind in _AS_IS:
            return value
        if depth > MAX_DEPTH + 2:
            raise _TooDeep
        depth += 1
        if kind is FrozenDict or kind is dict:
            return self._tag_dict(value, depth)
        if kind is FrozenList or kind is list:
            return self._tag_list(value, depth)
        if kind in self._classes:
            return msgpack.Ext(
                _INSTANCE, encode([kind.__module__, kind.__qualname__, self._tag(_content(value), depth - 1)])
            )
        # Pydantic parses a UTC offset into a class of its own.
        code = 16 if (kind.__name__, kind.__module__[:13]) == ("TzInfo", "pydantic_core") else _CODES.get(kind)
        if code is None:
            fix = (
                "Add it to compile(types=[...])"
                if storable(kind)
                else "Write plain data, a dataclass or a pydantic model"
            )
            if kind in self._by_name.get(kind.__name__, ()):
                fix = "Another class has the same name; rename one"
            raise _Unstorable(f"a {kind.__name__}. {fix}")
        return msgpack.Ext(code, encode(self._tag(_KINDS[code].to_content(value), depth - 1)))

    def untag(self, code: int, data: memoryview) -> Any:
        if code == _BIG_INT:
            return int.from_bytes(data, signed=True)
        if code == _TEXT:
            return str(data, "utf-8", "surrogatepass")
        content = self.decode(data)
        expected: Any = list if code in (_PAIRS, _INSTANCE) else _KINDS[code].content
        if not isinstance(content, expected):
            raise TypeError(f"a value of the kind {code} holds a {type(content).__name__}")
        if code == _PAIRS:
            return dict(zip(content[::2], content[1::2], strict=True))
        return self._instance(*content) if code == _INSTANCE else _KINDS[code].from_content(content)

    def _find(self, module: str, name: str) -> list[type]:
        # Where a class lives only settles a tie, so that it may move, or be run as __main__.
        found = self._by_name.get(name.rpartition(".")[2], [])
        if len(found) > 1:
            found = [cls for cls in found if cls.__qualname__ == name]
        return [cls for cls in found if cls.__module__ == module] if len(found) > 1 else found

    def _instance(self, module: str, name: str, content: Any) -> Any:
        if self._lenient:
            plain = isinstance(content, list) and content and isinstance(content[0], dict)
            return _Instance(content[0]) if plain else content
        found = self._find(module, name)
        if len(found) != 1:
            raise StoreError(f"it holds a {module}.{name}, which neither the schema nor compile(types=[...]) names")
        try:
            return _rebuild(found[0], content)
        except (TypeError, ValueError, KeyError, AttributeError) as error:
            raise StoreError(f"it holds a {name} that no longer fits that class: {error}") from None


def _tag_text(text: str) -> Any:
    try:
        text.encode()
    except UnicodeEncodeError:
        return msgpack.Ext(_TEXT, text.encode("utf-8", "surrogatepass"))
    return text


def _content(value: Any) -> Any:
    cls = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, tuple):
        return [dict(zip(cls._fields, value, strict=True))]
    if hints.is_model(cls):
        fields = {name: part for name, part in vars(value).items() if name in cls.model_fields}
        unset = sorted(fields.keys() - value.model_fields_set)
        return [fields, unset, value.__pydantic_extra__, value.__pydantic_private__]
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(cls) if hasattr(value, field.name)}
    others = {
        name: part for name, part in getattr(value, "__dict__", {}).items() if name not in fields and name[:2] != "__"
    }
    return [fields, {name: part for name, part in others.items() if not hasattr(cls, name)}]


def _rebuild(cls: Any, content: Any) -> Any:
    if issubclass(cls, Enum):
        return cls(content)
    fields, *rest = list.copy(content)
    if issubclass(cls, tuple):
        return cls(**fields)
    model = hints.is_model(cls)
    declared = cls.model_fields.keys() if model else {field.name for field in dataclasses.fields(cls)}
    if fields.keys() != declared:
        if gone := fields.keys() - declared:
            raise ValueError(f"the field {min(gone)!r} is gone")
        defaults = defaults_of(cls)
        for name in declared - fields.keys():
            if name in defaults:
                fields[name] = defaults[name](fields)
            elif model or cls.__dataclass_fields__[name].init:
                raise ValueError(f"the new field {name!r} has no default")
    if not model:
        return restore(cls, fields | rest[0])
    instance = restore(cls, fields)
    unset, extra, private = rest
    object.__setattr__(instance, "__pydantic_fields_set__", (fields.keys() - list.copy(unset)) | dict.keys(extra or {}))
    object.__setattr__(instance, "__pydantic_extra__", extra)
    if private:
        object.__setattr__(instance, "__pydantic_private__", {**(instance.__pydantic_private__ or {}), **private})
    return instance
