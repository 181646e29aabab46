"""What the engine asks of a store: append to the logs of runs, and read one back.

A run is a row of facts to find it by, and a log of entries that the store never looks into. Each entry has a position,
and a position is written once: whoever holds an outdated one can commit nothing.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ..tracing.records import RunStatus


@dataclass(frozen=True, slots=True)
class GraphRow:
    name: str
    digest: int
    shape: bytes


@dataclass(slots=True)
class NewRun:
    id: str
    graph: GraphRow


@dataclass(slots=True)
class Change:
    """What one run adds in one commit: all of it or nothing."""

    key: int
    """The store's number for the run. For a `new` run the store sets it."""
    position: int
    entries: list[bytes]
    status: RunStatus | None
    new: NewRun | None
    refused: bool = False
    """Set by the store: the run's id, or the position, was already taken."""


@dataclass(slots=True)
class StoredRun:
    key: int
    id: str
    graph: str
    status: RunStatus
    shape: bytes
    entries: list[bytes]


class Store(ABC):
    """Keeps runs. It may be used from several threads, each with its own event loop."""

    def __init__(self) -> None:
        self.local = threading.local()
        """Holds the committer of each thread's loop."""

    @abstractmethod
    async def commit(self, changes: Sequence[Change]) -> None:
        """Make `changes` durable, in as few commits as can be. Raises StoreError."""

    @abstractmethod
    async def load(self, run_id: str) -> StoredRun | None: ...
