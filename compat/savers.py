"""LangGraph's checkpointers, over fanin's stores. A file that LangGraph wrote is refused, and left as it is."""

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from fanin import MemoryStore, NotFound, SQLiteStore, Store, StoreError

from .blocking import wait
from .types import refuse

_PATH = "SELECT file FROM pragma_database_list WHERE name = 'main'"


class Saver:
    _store: Store | None = None

    def __init__(self, **others: Any) -> None:
        refuse(type(self).__name__, others)
        self._lock = threading.Lock()

    async def store(self) -> Store:
        """Opened when first needed, since a saver is made in plain code."""
        if self._store is None:
            path = await self._path()
            with self._lock:
                if self._store is None:
                    self._store = self._open(path)
        return self._store

    def delete_thread(self, thread_id: Any) -> None:
        wait(self.adelete_thread(thread_id))

    async def adelete_thread(self, thread_id: Any) -> None:
        with contextlib.suppress(NotFound):
            await (await self.store()).delete(thread=str(thread_id))

    def close(self) -> None:
        if isinstance(self._store, SQLiteStore):
            self._closing()

    async def _path(self) -> str:
        return ""

    def _open(self, path: str) -> Store:
        if path in ("", ":memory:"):
            return MemoryStore()
        try:
            store = wait(SQLiteStore(path).__aenter__())
        except StoreError as error:
            if "not a fanin store" not in str(error):
                raise
            raise StoreError(f"{error} Threads that LangGraph saved cannot be read here.") from None
        self._closing = weakref.finalize(self, lambda: wait(store.__aexit__()))
        return store


class InMemorySaver(Saver):
    pass


class SqliteSaver(Saver):
    """It opens the file of `conn` for itself, and leaves `conn` alone."""

    def __init__(self, conn: sqlite3.Connection | str, **others: Any) -> None:
        super().__init__(**others)
        self._store = self._open(conn if isinstance(conn, str) else conn.execute(_PATH).fetchone()[0])

    @classmethod
    @contextlib.contextmanager
    def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> Iterator[Self]:
        with contextlib.closing(cls(os.fspath(conn_string))) as saver:
            yield saver


class AsyncSqliteSaver(Saver):
    """It opens the file of `conn`, an aiosqlite connection, for itself."""

    def __init__(self, conn: Any, **others: Any) -> None:
        super().__init__(**others)
        self._conn = conn

    @classmethod
    @contextlib.asynccontextmanager
    async def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> AsyncIterator[Self]:
        with contextlib.closing(cls(os.fspath(conn_string))) as saver:
            await saver.store()
            yield saver

    async def _path(self) -> str:
        if isinstance(self._conn, str):
            return self._conn
        ((path,),) = await self._conn.execute_fetchall(_PATH)
        return str(path)
