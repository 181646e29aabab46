"""Reading the tables of a SQLite store. Each read ends before it returns, so none can block a writer."""

from typing import Any

from ..tracing.records import RunInfo
from .rows import GraphRow, Query, StoredRun, StoredThread
from .sql import Database, log_range

_INFO = "id, graph, thread, status, created, updated"
_RUN = f"SELECT key, turn, due, owner, digest, shape, {_INFO} FROM runs JOIN graphs USING (digest)"


def load(database: Database, run_id: str, from_mark: int | None) -> StoredRun | None:
    with database.transaction("DEFERRED"):
        row = database.execute(f"{_RUN} WHERE id = ?", (run_id,)).fetchone()
        return None if row is None else _stored(database, row, from_mark)


def load_thread(database: Database, graph: str, thread: str, before: int | None) -> StoredThread:
    of_thread, names = "WHERE thread = ? AND graph = ?", (thread, graph)
    with database.transaction("DEFERRED"):
        latest = database.execute(
            f"SELECT turn, {_INFO} FROM runs {of_thread} ORDER BY turn DESC LIMIT 1", names
        ).fetchone()
        if latest is None:
            return StoredThread(None, 0, None, [])
        before = before or latest[0] + 1
        snapshot = database.execute(f"SELECT turn, state FROM snapshots {of_thread} AND turn <= ?", (*names, before))
        first, state = snapshot.fetchone() or (0, None)
        rows = database.execute(
            f"{_RUN} {of_thread} AND turn >= ? AND turn < ? AND status = 'done' ORDER BY turn",
            (*names, first, before),
        ).fetchall()
        return StoredThread(RunInfo(*latest[1:]), latest[0], state, [_stored(database, row, None) for row in rows])


def _stored(database: Database, row: tuple[Any, ...], from_mark: int | None) -> StoredRun:
    key, turn, due, owner, digest, shape, *facts = row
    info = RunInfo(*facts)
    found = None
    if digest == from_mark:
        found = database.execute("SELECT position, mark FROM marks WHERE key = ?", (key,)).fetchone()
    first, mark = found or (0, None)
    rows = database.execute("SELECT entry FROM log WHERE place BETWEEN ? AND ? ORDER BY place", log_range(key, first))
    entries = [entry for (entry,) in rows]
    owned = info.status == "running" and database.owner.is_other_alive(owner)
    return StoredRun(
        key, info, GraphRow(info.graph, digest, shape), turn, due, owned, entries, first + len(entries), mark
    )


def find(database: Database, query: Query) -> list[tuple[int, RunInfo]]:
    # The narrowest index that the query has a term for. A unary plus keeps the planner from choosing another.
    rare_status = query.status not in (None, "done")
    by = (
        "assignee" if query.assignee is not None else "thread" if query.thread else "status" if rare_status else "graph"
    )
    source = "assignees CROSS JOIN runs USING (key)" if query.assignee is not None else "runs"
    key = "assignees.key" if query.assignee is not None else "key"
    terms = {
        f"{'' if name == by else '+'}{name} = ?": getattr(query, name)
        for name in ("graph", "status", "thread", "assignee")
    }
    with database.transaction("DEFERRED"):
        bounds = [query.below, None if query.until is None else _first_key_from(database, query.until)]
        terms[f"{key} < ?"] = min((bound for bound in bounds if bound is not None), default=None)
        terms[f"{key} >= ?"] = None if query.since is None else _first_key_from(database, query.since)
        terms = {term: value for term, value in terms.items() if value is not None}
        where = " AND ".join([*terms, "status != 'done'" if by == "status" else "true"])
        rows = database.execute(
            f"SELECT {key}, {_INFO} FROM {source} WHERE {where} ORDER BY {key} DESC LIMIT ?",
            (*terms.values(), query.limit),
        )
        return [(row[0], RunInfo(*row[1:])) for row in rows]


def _first_key_from(database: Database, moment: float) -> int:
    """Keys grow with the time of creation, so a binary search does the work of an index."""
    low, high = 0, database.execute("SELECT coalesce(max(key), 0) + 1 FROM runs").fetchone()[0]
    while low < high:
        middle = (low + high) // 2
        (created,) = database.execute(
            "SELECT created FROM runs WHERE key >= ? ORDER BY key LIMIT 1", (middle,)
        ).fetchone()
        low, high = (middle + 1, high) if created < moment else (low, middle)
    return low


def due(database: Database, graph: str, now: float) -> list[str]:
    rows = database.execute(
        "SELECT key, id, owner FROM runs WHERE status = 'running' AND status != 'done' AND +graph = ?"
        " UNION ALL SELECT key, id, NULL FROM runs WHERE due <= ? AND +graph = ?",
        (graph, now, graph),
    ).fetchall()
    alive = {owner for owner in {row[2] for row in rows} if database.owner.is_other_alive(owner)}
    return [run_id for _, run_id, owner in sorted(rows, key=lambda row: row[0]) if owner not in alive]
