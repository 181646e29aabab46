"""Reading all of a SQLite store as it was at one moment, a little at a time."""

import hashlib
import os
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, Self

from ..errors import RunBusy, StoreError
from .sql import Database, log_range
from .sqlite import SQLiteStore

BATCH_ROWS = 500
BATCH_BYTES = 16 * 2**20


class ExportedRun(NamedTuple):
    key: int
    id: str
    graph: str
    digest: int
    shape: bytes
    thread: str | None
    turn: int | None
    status: str
    due: float | None
    created: float
    updated: float
    mark_position: int | None
    mark: bytes | None
    snapshot: bytes | None
    """Of its thread, if it was taken for this turn."""
    follows: str | None
    """The run before it in its thread."""
    entries: list[bytes]
    assignees: list[str]

    @property
    def identity(self) -> bytes:
        """Tells it from any other run that has had its id, without giving the id away."""
        return hashlib.sha256(repr((self.id, self.created)).encode()).digest()


class Export(SQLiteStore):
    """Refuses a store that is not there, or in which a run is being run."""

    async def __aenter__(self) -> Self:
        if not os.path.isfile(self.path) or not os.path.getsize(self.path):
            raise StoreError(f"There is no store at {str(self.path)!r}.")
        await super().__aenter__()
        try:
            await self._call(_begin)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def write_keys(self) -> AsyncIterator[list[tuple[Any, ...]]]:
        after = ""
        while rows := await self._call(_write_keys, after):
            yield rows
            after = rows[-1][0]

    async def whole_runs(self) -> AsyncIterator[list[ExportedRun]]:
        """Oldest first."""
        after = 0
        while runs := await self._call(_runs, after):
            yield runs
            after = runs[-1].key


def _begin(database: Database) -> None:
    database.execute("BEGIN DEFERRED")
    running = database.execute("SELECT id, owner FROM runs WHERE status = 'running' AND status != 'done'").fetchall()
    for run_id, owner in running:
        if database.owner.is_other_alive(owner):
            raise RunBusy(f"Run {run_id!r} is being run. Stop the programs that use the store, then copy it.", run_id)


def _write_keys(database: Database, after: str) -> list[tuple[Any, ...]]:
    return database.execute("SELECT * FROM writes WHERE key > ? ORDER BY key LIMIT ?", (after, BATCH_ROWS)).fetchall()


def _runs(database: Database, after: int) -> list[ExportedRun]:
    rows = database.execute(
        "SELECT key, id, graph, digest, shape, thread, turn, status, due, created, updated, position, mark, state,"
        " (SELECT id FROM runs other WHERE thread = runs.thread AND graph = runs.graph AND turn < runs.turn"
        "  ORDER BY turn DESC LIMIT 1)"
        " FROM runs JOIN graphs USING (digest) LEFT JOIN marks USING (key)"
        " LEFT JOIN snapshots USING (thread, graph, turn) WHERE key > ? ORDER BY key LIMIT ?",
        (after, BATCH_ROWS),
    )
    runs, size = [], 0
    for row in rows:
        log = database.execute("SELECT entry FROM log WHERE place BETWEEN ? AND ? ORDER BY place", log_range(row[0]))
        names = database.execute("SELECT assignee FROM assignees WHERE key = ?", row[:1])
        runs.append(run := ExportedRun._make((*row, [entry for (entry,) in log], [name for (name,) in names])))
        size += sum(map(len, run.entries)) + len(run.snapshot or b"")
        if size > BATCH_BYTES:
            break
    rows.close()
    return runs
