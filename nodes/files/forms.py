"""The forms that a file's values may take. Each both checks a value and describes itself as JSON Schema.

`check` gives what it could keep, so that later checks still find their problems: a value that was refused becomes BAD.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fanin.tracing.names import closest, nearest

from ..operands import kind
from .problems import Source, Where

BAD: Any = sentinel("BAD")

Definitions = dict[str, Any]


class Form:
    """By itself, any value."""

    @property
    def wanted(self) -> str:
        return "a value"

    def takes(self, value: Any) -> bool:
        """Whether `value` is of this form's general kind."""
        return True

    def check(self, value: Any, where: Where, source: Source) -> Any:
        if self.takes(value):
            return self.keep(value, where, source)
        found = {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(None if value == "" else value))
        source.report(where, f"This must be {self.wanted}, but is {found or f'{kind(value)}, {value!r:.60}'}.")
        return BAD

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        return value

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        return {}


@dataclass
class Scalar(Form):
    words: str
    test: Callable[[Any], bool]
    described: dict[str, Any]
    spelled: bool = False
    """A number or a boolean is taken as the text that it was written with."""

    @property
    def wanted(self) -> str:
        return self.words

    def takes(self, value: Any) -> bool:
        return self.test(value)

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        return source.spellings.get(where, str(value)) if self.spelled and not isinstance(value, str) else value

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        return self.described


@dataclass
class ListOf(Form):
    item: Form
    may_be_empty: bool = True

    @property
    def wanted(self) -> str:
        return "a list" if self.may_be_empty else "a list that is not empty"

    def takes(self, value: Any) -> bool:
        return isinstance(value, list) and (self.may_be_empty or bool(value))

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        return [self.item.check(item, (*where, place), source) for place, item in enumerate(value)]

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        return {"type": "array", "items": self.item.schema(definitions)} | (
            {} if self.may_be_empty else {"minItems": 1}
        )


class _Mapped(Form):
    @property
    def wanted(self) -> str:
        return "a mapping"

    def takes(self, value: Any) -> bool:
        return isinstance(value, dict)


@dataclass
class MapOf(_Mapped):
    """The user chooses the keys."""

    item: Form

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        return {key: self.item.check(item, (*where, key), source) for key, item in value.items()}

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": self.item.schema(definitions)}


@dataclass
class Key:
    form: Form
    about: str
    required: bool = False


@dataclass
class Record(_Mapped):
    """Fixed keys."""

    keys: Mapping[str, Key]

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        kept = {}
        unused = [name for name in self.keys if name not in value]
        for name, item in value.items():
            if name in self.keys:
                kept[name] = self.keys[name].form.check(item, (*where, name), source)
                continue
            meant = closest(name, (key for key in unused if self.keys[key].required)) or closest(name, unused)
            offer = nearest(name, [meant] if meant else unused or self.keys)
            source.report((*where, name), f"There is no key {name!r} here. {offer}")
            if meant:  # Read as what was meant, so that one slip is one problem.
                kept[meant] = self.keys[meant].form.check(item, (*where, name), Source(source.path))
        for name, key in self.keys.items():
            if key.required and name not in kept:
                source.report(where, f"{name!r} is missing. {key.about}")
                kept[name] = BAD
        return kept

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        keys = {name: {"description": key.about, **key.form.schema(definitions)} for name, key in self.keys.items()}
        required = [name for name, key in self.keys.items() if key.required]
        return {"type": "object", "properties": keys, "required": required, "additionalProperties": False}


@dataclass
class Tagged(_Mapped):
    """One of several records, chosen by `type`. They share the `common` keys."""

    common: Mapping[str, Key]
    own: Mapping[str, Mapping[str, Key]]

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        given = value.get("type")
        tag = closest(given, self.own) if isinstance(given, str) and given not in self.own else given
        if given is None:
            source.report(where, f"'type' is missing. {nearest('', self.own)}")
        elif tag != given or not isinstance(given, str):
            source.report((*where, "type"), f"There is no type {given!r:.60}. {nearest(str(given), self.own)}")
        rest = {name: item for name, item in value.items() if name != "type"}
        if isinstance(tag, str):
            return Record({**self.own[tag], **self.common}).keep(rest, where, source) | {"type": tag}
        shared = {name: item for name, item in rest.items() if name in self.common}
        return Record(self.common).keep(shared, where, source) | {"type": BAD}

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        common = Record(self.common).schema(definitions)["properties"]
        cases = []
        for tag, keys in self.own.items():
            own = Record(keys).schema(definitions)
            own["properties"] = dict.fromkeys(["type", *common], True) | own["properties"]
            cases.append({"if": {"properties": {"type": {"const": tag}}, "required": ["type"]}, "then": own})
        properties = {"type": {"enum": list(self.own)}, **common}
        return {"type": "object", "properties": properties, "required": ["type"], "allOf": cases}


@dataclass
class ByKey(_Mapped):
    """One of several records, chosen by which key is there."""

    records: Mapping[str, Record]

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        if not (likely := [record for record in self.records.values() if record.keys.keys() & value.keys()]):
            source.report(where, f"This needs one of the keys {', '.join(map(repr, self.records))}.")
            return BAD
        return next((self.records[key] for key in self.records if key in value), likely[0]).keep(value, where, source)

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        return {"anyOf": [record.schema(definitions) for record in self.records.values()]}


class Either(Form):
    """Forms of different general kinds."""

    def __init__(self, *forms: Form) -> None:
        self.forms = forms

    @property
    def wanted(self) -> str:
        return " or ".join(form.wanted for form in self.forms)

    def takes(self, value: Any) -> bool:
        return any(form.takes(value) for form in self.forms)

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        return next(form for form in self.forms if form.takes(value)).keep(value, where, source)

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        return {"anyOf": [form.schema(definitions) for form in self.forms]}


@dataclass
class Named(Form):
    """A form that the schema defines once. `form` may be set later, so that it can contain itself."""

    name: str
    form: Form = field(default_factory=Form)

    @property
    def wanted(self) -> str:
        return self.form.wanted

    def takes(self, value: Any) -> bool:
        return self.form.takes(value)

    def keep(self, value: Any, where: Where, source: Source) -> Any:
        return self.form.keep(value, where, source)

    def schema(self, definitions: Definitions) -> dict[str, Any]:
        if self.name not in definitions:
            definitions[self.name] = {}
            definitions[self.name] = self.form.schema(definitions)
        return {"$ref": f"#/definitions/{self.name}"}


def sound(value: Any) -> bool:
    """Whether no part of `value` was refused."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is not BAD and all(map(sound, parts))
