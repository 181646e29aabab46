"""What passes between the engine and a store."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from ..errors import BadInput
from ..tracing.records import Intent, RunInfo, RunStatus, WriteStatus

MAX_NAME_LENGTH = 512


def checked_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise BadInput(f"The {what} must be printable text of 1 to {MAX_NAME_LENGTH} characters, not {name!r:.80}.")
    return name


class GraphRow(NamedTuple):
    name: str
    digest: int
    shape: bytes


class NewRun(NamedTuple):
    """It starts as "running", owned by the store that creates it."""

    id: str
    graph: GraphRow
    thread: str | None = None
    turn: int | None = None
    """Its number in its thread. No two runs get the same, and the one before must still be there."""
    snapshot: bytes | None = None
    """The thread's state before this turn. It only saves reading the earlier runs."""


class Standing(NamedTuple):
    """A run's new status. "running" makes the store its owner, and any other leaves it with none."""

    status: RunStatus
    due: float | None = None
    """From when `recover` should pick it up."""
    assignees: frozenset[str] | None = None
    """Of all its open questions. None: as they are."""
    graph: GraphRow | None = None
    """If the graph has changed."""


@dataclass(slots=True)
class Intention:
    """Claims an idempotency key, if it is new or its write had failed."""

    key: str
    digest: str
    step: str
    """The `ctx.key` of its step. That step's own earlier intent is found whatever its digest."""
    found: Intent | None = None
    """Set by the store."""
    found_digest: str = ""


class Settlement(NamedTuple):
    """How an outside write went. A confirmed one stays confirmed."""

    key: str
    status: WriteStatus
    external_id: str | None


class Change(Struct, gc=False):
    """What one run adds in one commit: all of it or nothing."""

    entries: list[bytes]
    key: int = 0
    """The store's number for the run. For a `new` run the store sets it."""
    position: int = 0
    new: NewRun | None = None
    standing: Standing | None = None
    mark: bytes | None = None
    """Replaces the run's mark, from which a resume can go on with only the entries after `mark_offset` of these."""
    mark_offset: int = 0
    assignees: frozenset[str] = frozenset()
    """Of the questions that it has just asked."""
    writes: list[Intention | Settlement] | None = None
    refused: bool = False
    """Set by the store: the run's id, its turn or the position was already taken, or the run is gone."""

    @property
    def only_appends(self) -> bool:
        return not (self.new or self.standing or self.mark or self.writes or self.assignees)


@dataclass(slots=True)
class StoredRun:
    key: int
    info: RunInfo
    graph: GraphRow
    turn: int | None
    due: float | None
    owned: bool
    """Whether another store, in a process that is alive, is running it."""
    entries: list[bytes]
    position: int
    """Of the next entry."""
    mark: bytes | None = None
    """If set, `entries` are only those after it."""


class StoredThread(NamedTuple):
    latest: RunInfo | None
    turns: int
    snapshot: bytes | None
    since: list[StoredRun]
    """The runs that were done after the snapshot, oldest first."""


class Query(NamedTuple):
    graph: str | None = None
    status: RunStatus | None = None
    thread: str | None = None
    assignee: str | None = None
    since: float | None = None
    until: float | None = None
    below: int | None = None
    """Only lower keys."""
    limit: int = 0
