"""The PostgreSQL server that `--postgres` names. Each worker saves to a schema of its own, dropped afterwards."""

import asyncio
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Workers learn these from the environment, where a password doesn't show in a list of processes.
_URL, _PREFIX = "FANIN_BENCH_POSTGRES", "FANIN_BENCH_SCHEMAS"


def url() -> str:
    return os.environ[_URL]


@contextmanager
def offered(server: str | None) -> Iterator[None]:
    if server is None:
        yield
        return
    os.environ[_URL], os.environ[_PREFIX] = server, f"bench_{secrets.token_hex(4)}_"
    try:
        yield
    finally:
        asyncio.run(_drop_schemas())


async def new_schema() -> str:
    name = os.environ[_PREFIX] + secrets.token_hex(4)
    await _fetch(f"CREATE SCHEMA {name}")
    return name


async def _drop_schemas() -> None:
    for (name,) in await _fetch("SELECT nspname FROM pg_namespace WHERE starts_with(nspname, $1)", os.environ[_PREFIX]):
        await _fetch(f"DROP SCHEMA {name} CASCADE")


async def _fetch(statement: str, *args: str) -> list[Any]:
    import asyncpg

    connection = await asyncpg.connect(url())
    try:
        return await connection.fetch(statement, *args)
    finally:
        await connection.close()
