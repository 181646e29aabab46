"""Named, typed values that a model fills in: their JSON Schema, and the strict reading of what it sent."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from fanin import BadInput

MAX_DEPTH = 100


class Misfit(ValueError):
    """What a model sent does not fit. The message is written for the model."""


class JSONFields:
    def __init__(self, hints: Mapping[str, Any], owner: str, optional: Collection[str] = ()) -> None:
        self._hints = dict(hints)
        self._required = [name for name in hints if name not in optional]
        definitions: dict[str, Any] = {}

        def describe(cls: type) -> dict[str, Any]:
            if not hasattr(cls, "model_json_schema"):
                raise NotImplementedError
            schema: dict[str, Any] = cls.model_json_schema()
            definitions.update(schema.pop("$defs", {}))
            return schema

        try:
            schemas, components = msgspec.json.schema_components(hints.values(), schema_hook=describe)
        except (TypeError, NameError, NotImplementedError) as error:
            raise BadInput(f"{owner} has a type that a model cannot give as JSON: {error}") from error
        self.schema: dict[str, Any] = {
            "type": "object",
            "properties": dict(zip(hints, schemas, strict=True)),
            "required": self._required,
            "additionalProperties": False,
        }
        if definitions or components:
            self.schema["$defs"] = definitions | components

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The declared values in `given`, in their types. Raises `Misfit` with every problem."""
        problems = [f"{name!r} is missing" for name in self._required if name not in given]
        values = {}
        for name, hint in self._hints.items():
            if name in given:
                try:
                    values[name] = msgspec.convert(given[name], hint, str_keys=True, dec_hook=_as_model)
                except msgspec.ValidationError as error:
                    problems.append(f"{name!r}: {error}")
        if problems:
            raise Misfit("; ".join(problems))
        return values


def json_object(text: str) -> dict[str, Any]:
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Misfit(f"it is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise Misfit("it is not a JSON object")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        parts = (*(holder.values() if isinstance(holder, dict) else holder) for holder in level)
        if not (level := [part for part in parts if isinstance(part, dict | list)]):
            return value
    raise Misfit(f"it is nested over {MAX_DEPTH} deep")


def _as_model(cls: Any, value: Any) -> Any:
    return cls.model_validate_json(json.dumps(value), strict=True)
