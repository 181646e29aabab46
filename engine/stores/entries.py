"""The entries of a run's log. Each is a MessagePack array: its tag, then its fields in the order given here.

A log only grows. Fields may be added at the end of an entry, with a default; any other change is a new format version.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from ..tracing.records import RunStatus, StepStatus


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


class End(_Entry, tag=3):
    status: RunStatus
    error: str | None = None
    trace_id: str | None = None


Entry = Begin | Spread | Outcome | End


class Shape(Struct):
    """Enough of a graph to show its runs without its code."""

    nodes: list[str]
    """In the order that joins go by."""
    edges: list[tuple[str, str]]
    reducers: dict[str, str]
    """For each field that has one: a built-in reducer's name, or "custom"."""
