"""The state as LangGraph has it: the fields of several schemas together, and no type checks."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fanin import Overwrite, hints
from fanin.fields import Field
from fanin.fitting import test_for
from fanin.frozen import ATOMS, MISSING, SETTLED
from fanin.schema import Schema, Values
from fanin.stores.codec import storable

from . import messages
from .types import Unsupported

_ORDINARY = ATOMS | {list}
"""The types of writes that can't stand for an `Overwrite`."""


class _Untyped(Field):
    def __init__(self, name: str, annotation: Any) -> None:
        super().__init__(name, annotation)
        for item in hints.unwrap(annotation)[1]:
            if getattr(item, "__module__", "").startswith(("langgraph.channels", "langgraph.managed")):
                raise Unsupported(f"fanin.langgraph doesn't support {hints.show(item)} on the field {name!r}.")
        # `[] + "text"` is an error in LangGraph too, and must not add the letters here.
        self.fits = test_for(list if self.kind == "add" and isinstance(self.empty, list) else Any)
        # As in LangGraph, a reducer starts from what its type gives when called, and a union gives nothing.
        if len(hints.options(self.hint)) > 1:
            self.empty = MISSING
        elif self.reducer is not None and self.container in (str, bool, tuple):
            self.empty = self.container()


def is_schema(hint: Any) -> bool:
    return (
        hints.is_typed_dict(hint) or hints.is_model(hint) or (isinstance(hint, type) and dataclasses.is_dataclass(hint))
    )


def names(schema: Any) -> list[str] | None:
    """None if it may have any field."""
    return list(hints.field_hints(schema)) if is_schema(schema) else None


def channels(schemas: Iterable[Any]) -> Schema:
    fields: dict[str, Field] = {}
    is_open = False
    for schema in schemas:
        if not is_schema(schema):
            if schema is not dict:
                raise Unsupported(f"fanin.langgraph doesn't support {schema!r} as a schema. Use a TypedDict.")
            is_open = True
            continue
        for name, annotation in hints.field_hints(schema).items():
            field: Field = _Untyped(name, annotation)
            if name not in fields or (field.reducer and not fields[name].reducer):
                fields[name] = messages.MessagesField(name) if messages.is_add_messages(field.reducer) else field
    return Schema(fields, is_open=is_open)


def reader(schema: Any) -> Callable[[Values], Any]:
    """Makes a node's own state. It may set that state's fields and return it, but what they hold stays frozen."""
    if (wanted := names(schema)) is None:
        return dict
    if hints.is_typed_dict(schema):
        covers = frozenset(wanted).issuperset
        return lambda values: (
            {**values} if covers(values) else {name: values[name] for name in wanted if name in values}
        )

    def instance(values: Values) -> Any:
        given = {name: values[name] for name in wanted if name in values}
        if not hints.is_model(schema):
            return schema(**given)
        model = schema.model_validate(given, by_name=True)
        made = vars(model)  # Pydantic has copied the lists, and a change to a copy would be lost in silence.
        made.update({name: value for name, value in given.items() if type(value) in SETTLED and made[name] == value})
        return model

    return instance


def as_update(result: Any) -> Any:
    """A dict of writes, from what a node may return as one."""
    if type(result) is dict:
        for value in result.values():
            if type(value) not in _ORDINARY:
                return {name: _own_overwrite(value) for name, value in result.items()}
        return result
    if hints.is_model(type(result)):
        result = {name: value for name, value in result if name in result.model_fields_set or value is not None}
    elif is_schema(type(result)):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, Mapping):
        return {name: _own_overwrite(value) for name, value in result.items()}
    return result


def _own_overwrite(value: Any) -> Any:
    if type(value) is dict and len(value) == 1 and "__overwrite__" in value:
        return Overwrite(value["__overwrite__"])
    return Overwrite(value.value) if type(value).__name__ == "Overwrite" else value


def stored_classes(schemas: Iterable[Any], schema: Schema) -> list[type]:
    """Those that the schemas name, and LangChain's messages and documents."""
    found = hints.classes(schemas) | {messages.Message}
    if "langchain_core" in sys.modules or any(
        isinstance(field, messages.MessagesField) for field in schema.fields.values()
    ):
        pending = []
        if module := messages.langchain():
            # LangChain imports each class when it is first named, which may be after this.
            pending = [
                module.BaseMessage,
                *(getattr(module, name) for name in module.__all__ if name.endswith("Message")),
            ]
            pending = [cls for cls in pending if isinstance(cls, type)]
        if documents := sys.modules.get("langchain_core.documents.base"):
            pending.append(documents.Document)
        for cls in pending:
            found.add(cls)
            pending += cls.__subclasses__()
    return list(filter(storable, found))
