"""The state that a node sees, whatever its schema, as a mapping."""

import dataclasses
from typing import Any


def seen(state: Any) -> Any:
    """The fields of a dataclass or a pydantic model, less those that `reads=` hides. Anything else is given back."""
    if dataclasses.is_dataclass(state):
        return {
            field.name: getattr(state, field.name) for field in dataclasses.fields(state) if hasattr(state, field.name)
        }
    return dict(state) if hasattr(type(state), "model_fields") else state
