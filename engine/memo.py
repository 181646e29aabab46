"""What a step remembers across its attempts."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from . import hints
from .errors import BadWrite
from .frozen import ATOMS, MAX_DEPTH
from .tracing.records import ToolCall, Usage


@dataclass(slots=True)
class Memo:
    results: dict[str, Any] = field(default_factory=dict)
    """Of the calls that succeeded, by fingerprint and count."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)


def fingerprint(value: Any, deps: Any = None) -> str:
    """The same for equal data in any process. A client is known by its place in `deps`."""
    parts = deps if isinstance(deps, Mapping) else {name: getattr(deps, name) for name in _attributes(deps)}
    clients = {id(part): f"deps.{name}" for name, part in {"": deps, **parts}.items()}
    return hashlib.sha256(_canonical(value, clients, 0).encode()).hexdigest()[:32]


def _attributes(value: Any) -> list[str]:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    return list(getattr(value, "__dict__", ()))


def _canonical(value: Any, clients: Mapping[int, str], depth: int) -> str:
    kind = type(value)
    if kind is int:
        return hex(value)
    if kind in ATOMS or isinstance(value, Enum | str):
        return ascii(value)
    if depth > MAX_DEPTH:
        raise BadWrite(f"passed a value that contains itself or is nested over {MAX_DEPTH} deep.")
    if isinstance(value, list | tuple):
        return f"[{','.join([_canonical(item, clients, depth + 1) for item in value])}]"
    if isinstance(value, Set | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return f"{{{','.join(sorted(_canonical(item, clients, depth + 1) for item in items))}}}"
    if id(value) in clients:
        return ascii(clients[id(value)])
    if hints.is_model(kind):
        return ascii(kind.__name__) + _canonical(dict(value), clients, depth + 1)
    parts = {name: getattr(value, name) for name in _attributes(value)}
    if dataclasses.is_dataclass(value):
        return ascii(kind.__name__) + _canonical(parts, clients, depth + 1)
    data = {name: part for name, part in parts.items() if name[0] != "_" and isinstance(part, _DATA)}
    content = hashlib.sha256(value.tobytes()).hexdigest() if hasattr(value, "tobytes") else ""
    return re.sub(" at 0x[0-9a-f]+", "", ascii(value)) + content + _canonical(data, clients, depth + 1)


_DATA: Any = (*ATOMS, list, tuple, dict, set)
