"""Opening the store that `--db` names."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from fanin import PostgresStore, SQLiteStore, Store

from .errors import CommandError

DEFAULT_DB = "fanin.db"
_ONE_PAGE = 4096


@asynccontextmanager
async def open_store(db: str, *, create: bool = False) -> AsyncIterator[Store]:
    """Without `create`, a store that isn't there is an error, and none is made."""
    async with PostgresStore(db, create=create) if names_a_server(db) else _sqlite(db, create) as store:
        yield store


def names_a_server(db: str) -> bool:
    """Also if it is mistyped: a path is repeated in messages, and this may hold a password."""
    return re.search(r"://|^\s*postgres(ql)?:|:[^/]*@|password\s*=", db, re.IGNORECASE) is not None


def _sqlite(db: str, create: bool) -> SQLiteStore:
    try:
        store = SQLiteStore(db)
        missing = not create and not _holds_something(str(store.path))
    except (OSError, RuntimeError) as error:  # Such as a loop of links, or the home of a user who doesn't exist.
        raise CommandError(f"The store {db!r} cannot be used: {error}") from error
    if missing:
        hint = " Name yours with --db PATH." if db == DEFAULT_DB else ""
        raise CommandError(f"There is no store at {db!r}.{hint}")
    return store


def _holds_something(path: str) -> bool:
    """Opening an empty database would make a store of it. The tables of a new store may still be in its WAL."""
    try:
        return os.path.isdir(path) or os.path.getsize(path) > _ONE_PAGE or os.path.getsize(f"{path}-wal") > 0
    except FileNotFoundError:
        return False


def with_store[T](db: str, work: Callable[[Store], Awaitable[T]]) -> T:
    """Do `work` on a store that exists, and close it before anything is printed."""

    async def opened() -> T:
        async with open_store(db) as store:
            return await work(store)

    return asyncio.run(opened())
