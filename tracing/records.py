"""What a run leaves behind, as plain records."""

import dataclasses
import enum
import math
from collections import deque
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from datetime import date, time
from functools import cached_property
from typing import Any, Literal, NamedTuple

from .errors import printable

_NO_DATA = "fanin.no_data"

RunStatus = Literal["running", "done", "paused", "failed", "stopped", "cancelled"]
StepStatus = Literal["running", "done", "degraded", "failed", "cancelled", "skipped", "paused"]


class Retried(NamedTuple):
    """An attempt that failed, and the seconds waited before the next."""

    error: str
    delay: float


@dataclass(frozen=True, slots=True)
class Usage:
    """What steps have reported with `ctx.report`. `cost` is in whichever currency they used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens, self.cost + other.cost
        )


WriteStatus = Literal["confirmed", "unknown", "failed"]


class Intent(NamedTuple):
    """What a store knows of an idempotency key. Only "new" allows a first send."""

    status: Literal["new", "unknown", "confirmed"]
    external_id: str | None


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run in a listing. Times are seconds since the epoch."""

    id: str
    graph: str
    thread: str | None
    status: RunStatus
    created: float
    updated: float


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One `ctx.call` that was really made, or one outside write."""

    tool: str
    status: str
    """One of "done", "failed" and "cancelled"; for an outside write, its `WriteStatus`."""
    started: float
    duration: float
    error: str | None = None
    idempotency_key: str | None = None
    _digest: str | None = dataclasses.field(default=None, repr=False, metadata={_NO_DATA: True})
    """Of an outside write's arguments. It is never shown, since short arguments could be guessed from it."""


@dataclass(frozen=True, slots=True)
class Step:
    """One run of a node, or of one item of a node."""

    id: str
    """`faq#1` is the first visit to `faq`, `map#1[3]` an item of `map#1`, and `sub#1/faq#1` is in `sub#1`."""
    node: str
    status: StepStatus
    attempts: int
    retries: list[Retried]
    writes: dict[str, Any]
    after: list[str]
    """The ids of the steps that led to this one."""
    next: list[str]
    started: float
    """Seconds since the epoch."""
    duration: float
    error: str | None
    tool_calls: list[ToolCall] = dataclasses.field(default_factory=list)
    usage: Usage = Usage()
    chosen_on: list[str] = dataclasses.field(default_factory=list)
    """The fields that its routers looked at. Known only with a store."""


@dataclass(frozen=True, slots=True)
class Handoff:
    """What a person needs to answer a question."""

    state: Any
    """Of the asking step's graph, with all that its branches have written so far."""
    path: list[str]
    tool_calls: list[ToolCall]
    errors: dict[str, str]
    """By step id."""
    suggestion: Any


@dataclass(frozen=True)
class Question:
    """An open `ctx.ask`. Times are seconds since the epoch."""

    id: str
    value: Any
    run_id: str
    step_id: str
    node: str
    asked: float
    deadline: float | None
    assignee: str | None
    suggestion: Any
    expects: str | None
    """The type of the answer, as text."""
    _handoff: Callable[[], Handoff] = dataclasses.field(repr=False, compare=False, metadata={_NO_DATA: True})

    @cached_property
    def handoff(self) -> Handoff:
        return self._handoff()


def jsonable(value: Any) -> Any:
    """`value` in strict JSON's types: objects become dicts, and what has no such form becomes text."""
    if isinstance(value, enum.Enum):
        return jsonable(value.value)
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int) and value.bit_length() > 10_000:
        return hex(value)  # Python refuses to write it in decimal.
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {str(jsonable(key)): jsonable(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(jsonable, value), key=repr)
    if isinstance(value, list | tuple | deque):
        return [jsonable(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value) if _NO_DATA not in field.metadata)
        return {name: jsonable(getattr(value, name)) for name in names if hasattr(value, name)}
    if hasattr(type(value), "model_fields"):
        return jsonable(dict(value))
    return value.isoformat() if isinstance(value, date | time) else printable(str(value))
