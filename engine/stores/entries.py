"""The entries of a run's log. Each is a MessagePack array: its tag, then its fields in the order given here.

A log only grows. Fields may be added at the end of an entry, with a default; any other change is a new format version.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from ..tracing.records import RunStatus, StepStatus, ToolCall


class _Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Begin(_Entry, tag=0):
    """The first entry."""

    input: Any
    defaults: Any


class Spread(_Entry, tag=1):
    """A step has handed out its items."""

    id: str
    after: list[str]
    started: float
    count: int
    items: Any = None
    """Only if a function made them: it might not make the same again."""


class Outcome(_Entry, tag=2):
    """A step has ended, or was given up. A later outcome of the same step replaces one that was given up."""

    id: str
    status: StepStatus
    after: list[str]
    started: float
    duration: float
    writes: Any
    next: tuple[str, ...] | None
    """None if it was given up."""
    chosen: bool = False
    """Whether `next` replaced the node's own edges."""
    sends: dict[str, list[tuple[Any, ...]]] | None = None
    """By target: each `Send`'s argument in a list of one, and an empty list for an ordinary edge."""
    error: str | None = None
    retries: list[tuple[str, float]] | None = None
    usage: tuple[int, int, float] | None = None


class End(_Entry, tag=3):
    status: RunStatus
    error: str | None = None
    trace_id: str | None = None


class Entered(_Entry, tag=4):
    """A step has started its subgraph. The ids of the steps inside begin with its own and a slash."""

    id: str
    after: list[str]
    started: float
    inherits: bool
    overlay: Any


class Called(_Entry, tag=5):
    """A step has made a tool call."""

    id: str
    after: list[str]
    call: ToolCall
    key: str
    result: Any = None


class Raced(_Entry, tag=6):
    """A join with a `Wait` has gone ahead."""

    join: str
    """With the prefix of its graph."""
    winners: list[str]
    dropped: list[str]
    expired: bool


Entry = Begin | Spread | Outcome | End | Entered | Called | Raced
