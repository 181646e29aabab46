"""What a step remembers across its attempts, pauses and crashes."""

import dataclasses
import hashlib
import os
import sys
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from . import hints
from .errors import BadWrite
from .frozen import ATOMS, MAX_DEPTH
from .tracing.records import ToolCall, Usage


@dataclass(slots=True)
class Ask:
    """One `ctx.ask` of a step."""

    key: str
    id: str
    value: Any
    asked: float
    deadline: float | None
    assignee: str | None
    suggestion: Any
    expects: str | None
    form: Any
    """What an answer must be like, as data: see `forms`."""
    answer: Any = None
    expired: bool = False


@dataclass(slots=True)
class Memo:
    results: dict[str, Any] = field(default_factory=dict)
    """Of the calls that succeeded, by fingerprint and count."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    asks: dict[str, Ask] = field(default_factory=dict)
    """By fingerprint and count. All but `open` have an answer or have expired."""
    open: Ask | None = None
    asked: int = 0
    """How many questions it has put."""

    def open_question(self, ask: Ask) -> None:
        self.asked += ask.key not in self.asks
        self.open = self.asks[ask.key] = ask

    def close_question(self, answer: Any, expired: bool) -> None:
        assert self.open is not None
        self.open.answer, self.open.expired, self.open = answer, expired, None

    def forget_expired(self) -> None:
        """After an expiry has failed the run, a resume asks afresh."""
        self.asks = {key: ask for key, ask in self.asks.items() if not ask.expired}


def fingerprint(value: Any, deps: Any = None) -> str:
    """The same for equal data in any process. A client is known by its place in `deps`."""
    parts = deps if isinstance(deps, Mapping) else {name: getattr(deps, name) for name in _attributes(deps)}
    clients = {id(part): f"deps.{name}" for name, part in {"": deps, **parts}.items()}
    return hashlib.sha256(_canonical(value, clients, 0).encode()).hexdigest()[:32]


def _attributes(value: Any) -> list[str]:
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        slots = (name for base in type(value).__mro__ for name in getattr(base, "__slots__", ()) if name[:2] != "__")
        names = [*getattr(value, "__dict__", ()), *slots]
    return [name for name in names if hasattr(value, name)]


def _canonical(value: Any, clients: Mapping[int, str], depth: int, objects: int = 0) -> str:
    """`objects`: how many plain objects `value` is inside."""
    kind = type(value)
    if kind is int:
        return hex(value)
    if kind in ATOMS or isinstance(value, Enum | str):
        return ascii(value)
    if depth > MAX_DEPTH:
        raise BadWrite(f"passed a value that contains itself or is nested over {MAX_DEPTH} deep.")
    if isinstance(value, list | tuple):
        return f"[{','.join([_canonical(item, clients, depth + 1, objects) for item in value])}]"
    if isinstance(value, Set | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return f"{{{','.join(sorted(_canonical(item, clients, depth + 1, objects) for item in items))}}}"
    if id(value) in clients:
        return ascii(clients[id(value)])
    if hasattr(value, "tobytes"):
        return ascii(value) + hashlib.sha256(value.tobytes()).hexdigest()
    data = hints.is_model(kind) or dataclasses.is_dataclass(value)
    if not data and kind.__module__.partition(".")[0] in sys.stdlib_module_names:
        if " at 0x" not in (text := ascii(value)):
            return text
    elif data or objects < 3:
        parts = dict(value) if hints.is_model(kind) else {name: getattr(value, name) for name in _attributes(value)}
        if parts or data:
            return ascii(kind.__name__) + _canonical(parts, clients, depth, objects + (not data))
    return os.urandom(16).hex()  # What cannot be told from another is never taken for it.
