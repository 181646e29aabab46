"""Reading the tables of a PostgreSQL store. No read takes a lock that a writer would wait for."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..tracing.records import RunInfo
from .rows import GraphRow, Query, StoredRun, StoredThread
lazy from .postgres_link import Connection, Link

_INFO = "id, graph, thread, status, created, updated"
_OWNED = "coalesce(status = 'running' AND owner <> $1 AND ($2 OR owner = ANY ((SELECT living())::bigint[])), false)"
"""Takes the store's own number, and whether it is unsure who is alive."""
_RUN = (
    f"SELECT runs.key, position, mark, turn, due, {_OWNED}, digest, shape, {_INFO}"
    " FROM runs JOIN graphs USING (digest) LEFT JOIN marks ON marks.key = runs.key AND digest = $3"
)


async def load(connection: Connection, link: Link, run_id: str, from_mark: int | None) -> StoredRun | None:
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        rows = await connection.fetch(f"{_RUN} WHERE id = $4", link.owner, link.unsure, from_mark, run_id)
        return (await _with_logs(connection, rows))[0] if rows else None


async def load_thread(connection: Connection, link: Link, graph: str, thread: str, before: int | None) -> StoredThread:
    of_thread, names = "WHERE thread = $1 AND graph = $2", (thread, graph)
    async with connection.transaction(isolation="repeatable_read", readonly=True):
        latest = await connection.fetchrow(
            f"SELECT turn, {_INFO} FROM runs {of_thread} ORDER BY turn DESC LIMIT 1", *names
        )
        if latest is None:
            return StoredThread(None, 0, None, [])
        before = before or latest[0] + 1
        snapshot = await connection.fetchrow(
            f"SELECT turn, state FROM snapshots {of_thread} AND turn <= $3", *names, before
        )
        first, state = snapshot or (0, None)
        rows = await connection.fetch(
            f"{_RUN} WHERE thread = $4 AND graph = $5 AND turn >= $6 AND turn < $7 AND status = 'done' ORDER BY turn",
            *(link.owner, link.unsure, None, *names, first, before),
        )
        return StoredThread(RunInfo(*latest[1:]), latest[0], state, await _with_logs(connection, rows))


async def _with_logs(connection: Connection, rows: Sequence[Any]) -> list[StoredRun]:
    logs: dict[int, list[bytes]] = defaultdict(list)
    for key, entry in await connection.fetch(
        "SELECT key, entry FROM unnest($1::bigint[], $2::int[]) AS wanted (key, first) JOIN log USING (key)"
        " WHERE position >= first ORDER BY key, position",
        [row[0] for row in rows],
        [row[1] or 0 for row in rows],
    ):
        logs[key].append(entry)
    runs = []
    for key, first, mark, turn, due, owned, digest, shape, *facts in rows:
        info, end = RunInfo(*facts), (first or 0) + len(logs[key])
        runs.append(StoredRun(key, info, GraphRow(info.graph, digest, shape), turn, due, owned, logs[key], end, mark))
    return runs


async def find(connection: Connection, query: Query) -> list[tuple[int, RunInfo]]:
    """Replicas take keys in no order of time, so a page goes by `created`. A cursor's run may have been deleted."""
    terms = {
        "graph = ?": query.graph,
        "status = ?" if query.status == "done" else "status = ? AND status <> 'done'": query.status,
        "thread = ?": query.thread,
        "key IN (SELECT key FROM assignees WHERE assignee = ?)": query.assignee,
        "created >= ?": query.since,
        "created < ?": query.until,
        "(created, key) < ((SELECT created FROM runs WHERE key <= ? ORDER BY key DESC LIMIT 1), ?)": query.below,
    }
    given = {term: value for term, value in terms.items() if value is not None}
    where = " AND ".join(term.replace("?", f"${number}") for number, term in enumerate(given, 2)) or "true"
    # A thread's or an assignee's few runs are found first and then sorted, not looked for among all runs in order.
    how = "NOT MATERIALIZED" if query.thread is None and query.assignee is None else "MATERIALIZED"
    rows = await connection.fetch(
        f"WITH found AS {how} (SELECT key, {_INFO} FROM runs WHERE {where})"
        " SELECT * FROM found ORDER BY created DESC, key DESC LIMIT $1",
        query.limit,
        *given.values(),
    )
    return [(row[0], RunInfo(*row[1:])) for row in rows]


async def due(connection: Connection, link: Link, graph: str, now: float) -> list[str]:
    rows = await connection.fetch(
        f"WITH found AS MATERIALIZED (SELECT key, id, graph FROM runs WHERE status = 'running' AND NOT {_OWNED}"
        " UNION SELECT key, id, graph FROM runs WHERE due <= $4) SELECT id FROM found WHERE graph = $3 ORDER BY key",
        *(link.owner, link.unsure, graph, now),
    )
    return [run_id for (run_id,) in rows]
