"""The tables of a SQLite store, and the statements on them. Plain blocking code, for one thread at a time.

Each call into sqlite3 gives up the GIL, and getting it back from a busy event loop takes up to 5 ms. So a commit uses
few statements with many rows each, never `executemany`.
"""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .store import Change, StoredRun

APPLICATION_ID = 0x66616E69  # "fani"
FORMAT_VERSION = 1

POSITION_BITS = 26
"""An entry's rowid is its run's key and then its position, so a log lies together and needs no index."""

_TABLES = f"""
CREATE TABLE graphs (digest INTEGER PRIMARY KEY, shape BLOB NOT NULL);
CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    graph TEXT NOT NULL,
    digest INTEGER NOT NULL,
    status TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL
);
CREATE TABLE log (place INTEGER PRIMARY KEY, entry BLOB NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
"""


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._known_graphs: set[int] = set()

    def create_tables(self) -> None:
        self.connection.executescript(f"BEGIN IMMEDIATE; {_TABLES} COMMIT;")

    def commit(self, changes: Sequence[Change]) -> None:
        try:
            self._write(changes)
        except sqlite3.IntegrityError:
            # Some run's id or position is taken. Halve the batch until that run stands alone.
            if len(changes) == 1:
                changes[0].refused = True
            else:
                self.commit(changes[: len(changes) // 2])
                self.commit(changes[len(changes) // 2 :])

    def load(self, run_id: str) -> StoredRun | None:
        with self._transaction("DEFERRED"):
            found = self.connection.execute(
                "SELECT key, id, graph, status, shape FROM runs JOIN graphs USING (digest) WHERE id = ?", (run_id,)
            ).fetchall()
            if not found:
                return None
            key, run_id, graph, status, shape = found[0]
            rows = self.connection.execute(
                "SELECT entry FROM log WHERE place >= ? AND place < ? ORDER BY place",
                (key << POSITION_BITS, key + 1 << POSITION_BITS),
            )
            return StoredRun(key, run_id, graph, status, shape, [entry for (entry,) in rows])

    def _write(self, changes: Sequence[Change]) -> None:
        if len(changes) == 1 and len(changes[0].entries) == 1 and not changes[0].new and not changes[0].status:
            self._append(changes)  # One statement is a transaction by itself.
            return
        graphs = {change.new.graph.digest: change.new.graph.shape for change in changes if change.new}
        with self._transaction("IMMEDIATE"):
            for digest in graphs.keys() - self._known_graphs:
                self.connection.execute("INSERT OR IGNORE INTO graphs VALUES (?, ?)", (digest, graphs[digest]))
            if graphs:
                self._create(changes)
            self._append(changes)
            for status in {change.status for change in changes if change.status}:
                keys = json.dumps([change.key for change in changes if change.status == status])
                self.connection.execute(
                    "UPDATE runs SET status = ?, updated = ? WHERE key IN (SELECT value FROM json_each(?))",
                    (status, time.time(), keys),
                )
        self._known_graphs.update(graphs)

    def _create(self, changes: Sequence[Change]) -> None:
        (key,) = self.connection.execute("SELECT coalesce(max(key), 0) FROM runs").fetchone()
        now = time.time()
        cells: list[Any] = []
        for change in changes:
            if new := change.new:
                change.key = key = key + 1
                cells += key, new.id, new.graph.name, new.graph.digest, "running", now, now
        self._insert("runs", 7, cells)

    def _append(self, changes: Sequence[Change]) -> None:
        cells: list[Any] = []
        for change in changes:
            if (change.position + len(change.entries)) >> POSITION_BITS:
                raise sqlite3.DataError(f"a run has more than {1 << POSITION_BITS:,} entries")
            for pair in enumerate(change.entries, (change.key << POSITION_BITS) + change.position):
                cells += pair
        self._insert("log", 2, cells)

    def _insert(self, table: str, columns: int, cells: list[Any]) -> None:
        row = f"({'?,' * (columns - 1)}?)"
        done = 0
        while left := (len(cells) - done) // columns:
            # Few sizes of statement, so that sqlite3 has each one prepared already.
            rows = left if left <= 16 else min(1 << left.bit_length() - 1, 1024)
            self.connection.execute(
                f"INSERT INTO {table} VALUES {f'{row},' * (rows - 1)}{row}", cells[done : done + rows * columns]
            )
            done += rows * columns

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[None]:
        self.connection.execute(f"BEGIN {mode}")
        with self.connection:
            yield
