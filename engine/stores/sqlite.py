"""Stores on SQLite: in a file, through aiosqlite's thread, or in memory."""

import asyncio
import os
import sqlite3
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Self

import aiosqlite

from ..errors import StoreError
from ..tracing.records import RunInfo, RunStatus
from ..workers import outlast
from . import sql_reads, sql_removal
from .commits import committer_of
from .rows import Change, Query, StoredRun, StoredThread
from .sql import Database
from .store import Store
lazy from .sqlite_file import explain, open_file

# SQLite quotes a damaged schema in its message, which sqlite3 then cannot decode.
_TROUBLE = (sqlite3.Error, OSError, UnicodeDecodeError)


class _OnSQLite(Store):
    @abstractmethod
    async def _call[T](self, method: Callable[..., T], *args: Any, writes: bool = False) -> T:
        """Call `method` with the `Database` first."""

    async def commit(self, changes: Sequence[Change]) -> None:
        await self._call(Database.commit, changes, writes=True)

    async def close_run(self, run_id: str, entry: bytes, when: Collection[RunStatus], status: RunStatus | None) -> bool:
        return await self._call(Database.close_run, run_id, entry, when, status, writes=True)

    async def load(self, run_id: str, from_mark: int | None = None) -> StoredRun | None:
        return await self._call(sql_reads.load, run_id, from_mark)

    async def load_thread(self, graph: str, thread: str, before: int | None) -> StoredThread:
        return await self._call(sql_reads.load_thread, graph, thread, before)

    async def find(self, query: Query) -> list[tuple[int, RunInfo]]:
        return await self._call(sql_reads.find, query)

    async def due(self, graph: str, now: float) -> list[str]:
        return await self._call(sql_reads.due, graph, now)

    async def remove_old(self, cutoff: float, statuses: Collection[RunStatus]) -> int:
        total = 0
        after: int | None = 0
        while after is not None:
            count, after = await self._call(sql_removal.remove_old, cutoff, statuses, after, writes=True)
            total += count
        await self._call(sql_removal.empty_wal, writes=True)
        return total

    async def remove(self, run_id: str | None, thread: str | None, graph: str | None) -> int:
        count = await self._call(sql_removal.remove, run_id, thread, graph, self.live, writes=True)
        await self._call(sql_removal.empty_wal, writes=True)
        return count


class _OnlyOwner:
    def name(self) -> str:
        return "memory"

    def is_other_alive(self, name: str | None) -> bool:
        return False


class MemoryStore(_OnSQLite):
    """Keeps runs until the program ends, and needs no opening. It admits just the values that a file would."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._database = Database(
            sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False), _OnlyOwner()
        )
        self._database.create_tables()
        weakref.finalize(self, self._database.connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        pass

    async def _call[T](self, method: Callable[..., T], *args: Any, writes: bool = False) -> T:
        with self._lock:
            return method(self._database, *args)


class _Connection(aiosqlite.Connection):
    """Runs a whole transaction in one trip to aiosqlite's thread."""

    def __init__(self, path: Path) -> None:
        super().__init__(self._open, 64)
        self._path = path
        self._thread.daemon = True  # Or a program that ends without closing its store would hang.

    def _open(self) -> sqlite3.Connection:
        self._database, self._lock, self._owner = open_file(self._path)
        return self._database.connection

    async def open(self) -> None:
        try:
            await self
        except Exception:
            self._thread.join()  # It has been told to stop, and must answer before the loop can close.
            raise

    def _in_thread[T](self, method: Callable[..., T], args: tuple[Any, ...], writes: bool) -> T:
        if not writes:
            return method(self._database, *args)
        with self._lock:
            return method(self._database, *args)

    def trip[T](self, method: Callable[..., T], args: tuple[Any, ...], writes: bool) -> Any:
        return self._execute(self._in_thread, method, args, writes)  # type: ignore[no-untyped-call]

    async def shut(self) -> None:
        try:
            await self.trip(lambda database: database.connection.close(), (), writes=True)
        finally:
            await self.close()
            self._owner.close()
            self._lock.close()


class SQLiteStore(_OnSQLite):
    """Keeps runs in a file that only its owner can read. Open it with `async with`, or `with` in a script.

    Several processes on one machine may share the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        if os.name != "posix":
            raise StoreError("SQLiteStore needs POSIX file locks: Linux, macOS or WSL.")
        if os.fspath(path) in ("", ":memory:"):
            raise StoreError("SQLiteStore needs the path of a file. To keep runs in memory, use MemoryStore().")
        self.path = Path(path).expanduser().resolve()
        self._connection: _Connection | None = None

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    async def __aenter__(self) -> Self:
        if self._connection is not None:
            raise StoreError(f"The store {str(self.path)!r} is already open.")
        connection = _Connection(self.path)
        opening = asyncio.ensure_future(connection.open())
        try:
            await asyncio.shield(opening)
        except _TROUBLE as error:
            raise self._explained(error) from error
        except asyncio.CancelledError:
            await outlast([opening])
            if opening.exception() is None:
                await outlast([asyncio.ensure_future(connection.shut())])
            raise
        self._connection = connection
        return self

    async def __aexit__(self, *exception: object) -> None:
        # Also when cancelled: what runs have handed over is committed first, and the thread is ended.
        if (carrying := committer_of(self).task) is not None:
            await outlast([carrying])
        connection, self._connection = self._connection, None
        if connection is not None:
            closing = asyncio.ensure_future(connection.shut())
            await outlast([closing])
            closing.result()

    def _explained(self, error: Exception) -> StoreError:
        return explain(self.path, error)

    async def _call[T](self, method: Callable[..., T], *args: Any, writes: bool = False) -> T:
        if self._connection is None:
            raise StoreError(
                f"The store {str(self.path)!r} is not open. Use it inside `async with SQLiteStore(...) as store:`."
            )
        try:
            result: T = await self._connection.trip(method, args, writes)
        except _TROUBLE as error:
            raise self._explained(error) from error
        return result
