"""The tables of a SQLite store, and how they are written. Plain blocking code, for one thread at a time.

Each call into sqlite3 gives up the GIL, and getting it back from a busy event loop takes up to 5 ms. So a commit uses
few statements with many rows each, never `executemany`.
"""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from ..tracing.records import Intent, RunStatus
from .rows import Change, GraphRow, Intention, Settlement, Standing

APPLICATION_ID = 0x66616E69  # "fani"
FORMAT_VERSION = 1

POSITION_BITS = 26
"""An entry's rowid is its run's key and then its position, so a log lies together and needs no index."""

# A commit writes a page of each index that it touches, so most indexes leave out the usual run.
_TABLES = f"""
CREATE TABLE graphs (digest INTEGER PRIMARY KEY, shape BLOB NOT NULL);
CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    graph TEXT NOT NULL,
    digest INTEGER NOT NULL,
    thread TEXT,
    turn INTEGER,
    status TEXT NOT NULL,
    owner TEXT,
    due REAL,
    created REAL NOT NULL,
    updated REAL NOT NULL
);
CREATE INDEX runs_by_graph ON runs (graph);
CREATE INDEX runs_by_status ON runs (status) WHERE status != 'done';
CREATE INDEX runs_by_due ON runs (due) WHERE due IS NOT NULL;
CREATE UNIQUE INDEX runs_by_thread ON runs (thread, graph, turn) WHERE thread IS NOT NULL;
CREATE TABLE log (place INTEGER PRIMARY KEY, entry BLOB NOT NULL);
CREATE TABLE assignees (key INTEGER, assignee TEXT, PRIMARY KEY (key, assignee)) WITHOUT ROWID;
CREATE INDEX assignees_by_name ON assignees (assignee, key);
CREATE TABLE writes (
    key TEXT PRIMARY KEY, digest TEXT NOT NULL, status TEXT NOT NULL, external_id TEXT, step TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE marks (key INTEGER PRIMARY KEY, position INTEGER NOT NULL, mark BLOB NOT NULL);
CREATE TABLE snapshots (thread TEXT, graph TEXT, turn INTEGER NOT NULL, state BLOB NOT NULL, UNIQUE (thread, graph));
CREATE TABLE deleted (highest_key INTEGER NOT NULL);
INSERT INTO deleted VALUES (0);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
"""

AMONG = "IN (SELECT value FROM json_each(?))"


class Owner(Protocol):
    def name(self) -> str:
        """What marks a run as this store's. Called only while writing."""

    def is_other_alive(self, name: str | None) -> bool: ...


def log_range(key: int, position: int = 0) -> tuple[int, int]:
    return (key << POSITION_BITS) + position, (key + 1 << POSITION_BITS) - 1


class Database:
    def __init__(self, connection: sqlite3.Connection, owner: Owner) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.owner = owner
        self._known_graphs: set[int] = set()

    def create_tables(self) -> None:
        self.connection.executescript(f"BEGIN IMMEDIATE; {_TABLES} COMMIT;")

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        self.execute(f"BEGIN {mode}")
        with self.connection:
            yield

    def commit(self, changes: Sequence[Change]) -> None:
        try:
            if len(changes) == 1 and len(changes[0].entries) <= 16 and changes[0].only_appends:
                self._append(changes)  # One statement is a transaction by itself.
            else:
                self._write(changes)
        except sqlite3.IntegrityError:
            # Some run's id or position is taken. Halve the batch until that run stands alone.
            if len(changes) == 1:
                changes[0].refused = True
            else:
                self.commit(changes[: len(changes) // 2])
                self.commit(changes[len(changes) // 2 :])

    def close_run(self, run_id: str, entry: bytes, when: Collection[RunStatus], status: RunStatus | None) -> bool:
        with self.transaction():
            found = self.execute("SELECT key, status FROM runs WHERE id = ?", (run_id,)).fetchone()
            if found is None or found[1] not in when:
                return False
            key = found[0]
            self.execute(
                "INSERT INTO log SELECT max(place) + 1, ? FROM log WHERE place BETWEEN ? AND ?",
                (entry, *log_range(key)),
            )
            # The owner stays: it may not know yet.
            self.execute(
                "UPDATE runs SET status = ?, due = NULL, updated = ? WHERE key = ?",
                (status or found[1], time.time(), key),
            )
            self.execute("DELETE FROM assignees WHERE key = ?", (key,))
            self.execute("DELETE FROM marks WHERE key = ?", (key,))
        return True

    def _write(self, changes: Sequence[Change]) -> None:
        others = [change for change in changes if not change.only_appends]
        graphs = {row.graph for change in others if (row := change.new or change.standing) and row.graph}
        with self.transaction():
            self._add_graphs(graphs)
            if created := [change for change in others if change.new]:
                self._create(created)
            self._append(changes)
            standings: dict[Standing, list[int]] = defaultdict(list)
            for change in others:
                if change.mark:
                    mark = change.key, change.position + change.mark_offset, change.mark
                    self.execute("REPLACE INTO marks VALUES (?, ?, ?)", mark)
                for name in change.assignees:
                    self.execute("INSERT OR IGNORE INTO assignees VALUES (?, ?)", (change.key, name))
                if change.standing:
                    standings[change.standing].append(change.key)
                for write in change.writes or ():
                    self._intend(write) if isinstance(write, Intention) else self._settle(write)
            for standing, keys in standings.items():
                self._stand(standing, keys)
        self._known_graphs.update(graph.digest for graph in graphs)

    def _add_graphs(self, graphs: Collection[GraphRow]) -> None:
        for graph in graphs:
            if graph.digest not in self._known_graphs:
                self.execute("INSERT OR IGNORE INTO graphs VALUES (?, ?)", (graph.digest, graph.shape))

    def _create(self, changes: Sequence[Change]) -> None:
        # No key is used twice, and `created` never falls, so that a time can be found by its key.
        key, latest = self.execute(
            "SELECT max(coalesce(key, 0), highest_key), coalesce(created, 0) FROM deleted"
            " LEFT JOIN runs ON key = (SELECT max(key) FROM runs)"
        ).fetchone()
        now, owner = max(time.time(), latest), self.owner.name()
        cells: list[Any] = []
        for change in changes:
            new = change.new
            assert new is not None
            change.key = key = key + 1
            cells += (
                key,
                new.id,
                new.graph.name,
                new.graph.digest,
                new.thread,
                new.turn,
                "running",
                owner,
                None,
                now,
                now,
            )
            earlier = "SELECT 1 FROM runs WHERE thread = ? AND graph = ? AND turn = ? - 1"
            if (new.turn or 0) > 1 and not self.execute(earlier, (new.thread, new.graph.name, new.turn)).fetchone():
                raise sqlite3.IntegrityError("the thread has been deleted")
            if new.snapshot is not None:
                self.execute(
                    "REPLACE INTO snapshots VALUES (?, ?, ?, ?)", (new.thread, new.graph.name, new.turn, new.snapshot)
                )
        self._insert("runs", 11, cells)

    def _append(self, changes: Sequence[Change]) -> None:
        cells: list[Any] = []
        for change in changes:
            if (change.position + len(change.entries)) >> POSITION_BITS:
                raise sqlite3.DataError(f"a run has more than {(1 << POSITION_BITS) - 1:,} entries")
            for pair in enumerate(change.entries, (change.key << POSITION_BITS) + change.position):
                cells += pair
        self._insert("log", 2, cells)

    def _stand(self, standing: Standing, keys: list[int]) -> None:
        among = json.dumps(keys)
        owner = self.owner.name() if standing.status == "running" else None
        changed = self.execute(
            f"UPDATE runs SET status = ?, owner = ?, due = ?, updated = ?, digest = coalesce(?, digest)"
            f" WHERE key {AMONG}",
            (standing.status, owner, standing.due, time.time(), standing.graph and standing.graph.digest, among),
        )
        if changed.rowcount < len(keys):
            raise sqlite3.IntegrityError("a run has been deleted")
        if standing.graph or standing.status in ("done", "cancelled"):
            self.execute(f"DELETE FROM marks WHERE key {AMONG}", (among,))
        if standing.assignees is not None:
            self.execute(f"DELETE FROM assignees WHERE key {AMONG}", (among,))
            self._insert("assignees", 2, [cell for key in keys for name in standing.assignees for cell in (key, name)])

    def _intend(self, write: Intention) -> None:
        found = self.execute(
            "SELECT iif(step = ?, ?, digest), status, external_id FROM writes WHERE key = ?",
            (write.step, write.digest, write.key),
        ).fetchone()
        write.found_digest, status, external_id = found or (write.digest, "failed", None)
        if status == "failed" and write.found_digest == write.digest:
            self.execute("REPLACE INTO writes VALUES (?, ?, 'unknown', NULL, ?)", (write.key, write.digest, write.step))
            write.found = Intent("new", None)
        else:
            write.found = Intent("confirmed" if status == "confirmed" else "unknown", external_id)

    def _settle(self, write: Settlement) -> None:
        self.execute(
            "UPDATE writes SET status = ?, external_id = ? WHERE key = ? AND status != 'confirmed'",
            (write.status, write.external_id, write.key),
        )

    def _insert(self, table: str, columns: int, cells: list[Any]) -> None:
        row = f"({'?,' * (columns - 1)}?)"
        done = 0
        while left := (len(cells) - done) // columns:
            # Few sizes of statement, so that sqlite3 has each one prepared already.
            rows = left if left <= 16 else min(1 << left.bit_length() - 1, 1024)
            self.execute(
                f"INSERT INTO {table} VALUES {f'{row},' * (rows - 1)}{row}", cells[done : done + rows * columns]
            )
            done += rows * columns
