"""Deleting runs from a SQLite store, and giving their space back."""

import json
from collections.abc import Collection, Container

from ..tracing.records import RunStatus
from .sql import AMONG, Database, log_range
from .store import built_on, busy

BATCH = 500
"""How many runs are looked at in one transaction, so that live runs can commit in between."""


def remove_old(
    database: Database, cutoff: float, statuses: Collection[RunStatus], after: int
) -> tuple[int, int | None]:
    """Prune one batch of the runs with keys above `after`. Gives how many went, and where to go on."""
    with database.transaction():
        rows = database.execute(
            "SELECT key, created, updated, status, thread, graph,"
            " (SELECT max(turn) FROM runs other WHERE other.thread = runs.thread AND other.graph = runs.graph) IS turn"
            " FROM runs WHERE key > ? ORDER BY key LIMIT ?",
            (after, BATCH),
        ).fetchall()
        keys: list[int] = []
        for key, _, updated, status, thread, graph, is_last in rows:
            if is_last and updated <= cutoff and status in statuses:
                keys += [key] if thread is None else _take_thread(database, thread, graph)
        _delete(database, keys)
    _shrink(database)
    return len(keys), rows[-1][0] if len(rows) == BATCH and rows[-1][1] <= cutoff else None


def remove(database: Database, run_id: str | None, thread: str | None, graph: str | None, live: Container[str]) -> int:
    with database.transaction():
        rows = database.execute(
            f"SELECT key, id, status, owner, thread, graph, turn FROM runs WHERE {'id' if run_id else 'thread'} = ?"
            " AND +graph = coalesce(?, graph)",
            (run_id or thread, graph),
        ).fetchall()
        for _, name, status, owner, *place in rows:
            if status == "running" and (name in live or database.owner.is_other_alive(owner)):
                raise busy(name)
            later = "SELECT 1 FROM runs WHERE thread = ? AND graph = ? AND turn > ?"
            if run_id and status == "done" and database.execute(later, place).fetchone():
                raise built_on(name, place[0])
        for place in {(row[4], row[5]) for row in rows if row[4] is not None}:
            database.execute("DELETE FROM snapshots WHERE thread = ? AND graph = ?", place)
        _delete(database, [row[0] for row in rows])
    _shrink(database)
    return len(rows)


def empty_wal(database: Database) -> None:
    """What was deleted is still in the WAL until this. A reader in another process may put it off."""
    database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _take_thread(database: Database, thread: str, graph: str) -> list[int]:
    database.execute("DELETE FROM snapshots WHERE thread = ? AND graph = ?", (thread, graph))
    return [key for (key,) in database.execute("SELECT key FROM runs WHERE thread = ? AND graph = ?", (thread, graph))]


def _delete(database: Database, keys: list[int]) -> None:
    if not keys:
        return
    among = (json.dumps(keys),)
    for key, owner in database.execute(f"SELECT key, owner FROM runs WHERE key {AMONG}", among).fetchall():
        (last,) = database.execute("SELECT max(place) FROM log WHERE place BETWEEN ? AND ?", log_range(key)).fetchone()
        database.execute("DELETE FROM log WHERE place BETWEEN ? AND ?", log_range(key))
        if database.owner.is_other_alive(owner):  # It was cancelled, and its owner must still find its position taken.
            database.execute("INSERT INTO log VALUES (?, x'')", (last,))
    for table in ("runs", "assignees", "marks"):
        database.execute(f"DELETE FROM {table} WHERE key {AMONG}", among)
    database.execute("UPDATE deleted SET highest_key = max(highest_key, ?)", (max(keys),))


def _shrink(database: Database) -> None:
    database.connection.executescript("PRAGMA incremental_vacuum")
