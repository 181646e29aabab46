"""A store's connections to PostgreSQL: it shows that it is alive, reconnects, and makes each write once.

One connection holds an advisory lock on the store's number, and sends a heartbeat. The server drops the lock when that
connection closes or falls silent, so no replica's clock decides who is alive. All of this runs on one loop.
"""

import asyncio
import contextlib
import itertools
import secrets
import ssl
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

import asyncpg
import msgspec

from ..errors import StoreError
from . import postgres_tables
from .postgres_url import Address

type Connection = asyncpg.Connection[asyncpg.Record]

READERS = 4
OLDEST_SERVER = 14
"""The first with `idle_session_timeout`."""

_DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
# A lost connection, a rollback, a server that is full, stopping or starting, and a primary that has become a standby.
_PASSING_STATES = ("08", "40", "53300", "57P", "25P03", "25006")

# Every statement goes by an index. Left free, the planner would keep a scan that it chose while a table was small.
_SETTINGS = """
SET search_path = "{schema}", pg_temp;
SET default_transaction_isolation = 'read committed';
SET idle_in_transaction_session_timeout = {silence};
SET idle_session_timeout = 0;
SET extra_float_digits = 3;
SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off;
SET enable_hashjoin = off; SET enable_mergejoin = off;
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
SELECT set_config('application_name', 'fanin', false) WHERE current_setting('application_name') = '';
"""


class Link:
    def __init__(self, address: Address, takeover_after: float, timeout: float) -> None:
        self.owner = secrets.randbits(62) + 1
        self._address = address
        self._silence = takeover_after
        self._timeout = timeout
        self._presence: Connection | None = None
        self._unsure_until = 0.0
        self._heart: asyncio.Task[None] | None = None
        self._connections: set[Connection] = set()
        self._idle: list[Connection] = []
        self._appearing, self._writing, self._reading = asyncio.Lock(), asyncio.Lock(), asyncio.Semaphore(READERS)
        self._numbers = itertools.count(1)

    @property
    def unsure(self) -> bool:
        """Just after an outage, a store without its lock may only be slower to reconnect, and is taken to be alive."""
        return monotonic() < self._unsure_until

    async def open(self, create: bool) -> None:
        async def prepare(connection: Connection) -> None:
            await postgres_tables.prepare(connection, self._address, create)
            await connection.execute(
                "DELETE FROM receipts WHERE owner IN (SELECT owner FROM receipts"
                " WHERE written < now() - interval '1 day' AND owner <> ALL (living()) FOR UPDATE SKIP LOCKED)"
            )

        await self._persist(self._writing, prepare, again=False)
        self._heart = asyncio.create_task(self._beat())

    async def close(self) -> None:
        if self._heart is not None:
            self._heart.cancel()
            await asyncio.wait([self._heart])
        with contextlib.suppress(*_DRIVER_ERRORS):
            async with asyncio.timeout(min(self._timeout, self._silence)):
                if self._heart is not None and self._presence is not None:
                    # Unlocked here, since the server ends a connection only some time after it is closed.
                    await self._presence.execute(
                        f"SELECT pg_advisory_unlock_all(); DELETE FROM receipts WHERE owner = {self.owner}"
                    )
                for connection in list(self._connections):
                    await connection.close()
        self._drop_all()

    async def call[T](self, work: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Do `work(connection, *args)`, which must be safe to repeat."""
        return await self._persist(self._reading, lambda connection: work(connection, *args))

    async def write(self, function: str, *args: Any) -> Any:
        """Call one of the store's functions exactly once.

        Its result is committed with it, under this write's number. So a second try, after the answer to the first was
        lost, gets that result and changes nothing.
        """
        places = ", ".join(f"${place + 3}" for place in range(len(args)))
        statement = f"SELECT coalesce(receipt($1, $2), keep_receipt($1, $2, {function}({places})))"
        cells = [msgspec.json.encode(arg).decode() if isinstance(arg, dict) else arg for arg in args]
        number = next(self._numbers)  # The lock is fair, so writes reach the server in this order.
        result = await self._persist(
            self._writing, lambda connection: connection.fetchval(statement, self.owner, number, *cells)
        )
        return msgspec.json.decode(result)

    async def _persist[T](
        self, turn: asyncio.Lock | asyncio.Semaphore, work: Callable[[Connection], Awaitable[T]], again: bool = True
    ) -> T:
        """The wait for `turn` counts, or in an outage each caller would sit out the timeouts of all before it."""
        problem, pause = "it did not answer", 0.01
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timeout) as deadline, turn:
                while True:
                    try:
                        return await self._try(work)
                    except _DRIVER_ERRORS as error:
                        problem, passing = self._address.masked(error), _may_pass(error)
                    # Raised out here, with no cause: the driver's frames hold the password.
                    if not (again and passing):
                        raise self._address.error(problem)
                    if deadline.expired():  # A rollback that failed has taken the place of the cancel.
                        break
                    await asyncio.sleep(pause := min(2 * pause, 0.5))
        raise self._address.error(f"{problem.rstrip('.')} (tried for {self._timeout:g} s)")

    async def _try[T](self, work: Callable[[Connection], Awaitable[T]]) -> T:
        await self._appear()
        connection = self._idle.pop() if self._idle else await self._connect()
        try:
            result = await work(connection)
        except BaseException as error:
            lost = connection.is_closed()
            self._drop(connection)
            if lost and isinstance(error, asyncpg.InterfaceError):
                raise ConnectionResetError("the connection was lost") from None
            raise
        self._idle.append(connection)
        return result

    async def _appear(self) -> Connection:
        """Hold the lock, so that no run is claimed by a store that looks dead."""
        async with self._appearing:
            if self._presence is None or self._presence.is_closed():
                self._drop_all()
                # Shared, since the server may not yet have noticed that the connection before this one is gone.
                connection = await self._connect(
                    f"SET idle_session_timeout = {self._silence * 1000:.0f};"
                    f" SELECT pg_advisory_lock_shared({self.owner}::bigint)"
                )
                if self._presence is not None:
                    self._unsure_until = monotonic() + self._silence
                self._presence = connection
            return self._presence

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._silence / 5)
            try:
                presence = await self._appear()
                async with asyncio.timeout(self._silence):
                    await presence.execute("SELECT")
            except (*_DRIVER_ERRORS, StoreError):
                self._drop_all()  # The others lead to the same server, and a call may be waiting on one in vain.

    async def _connect(self, statements: str = "") -> Connection:
        patience = self._address.connect_timeout or self._silence
        for _ in range(len(self._address.hosts)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    return await self._session(statements)
            self._address.hosts.rotate(-1)  # asyncpg passes over a host that refuses, but waits for a silent one.
        raise ConnectionError(f"it did not answer within {patience:g} s")

    async def _session(self, statements: str) -> Connection:
        try:
            connection = await asyncpg.connect(self._address.dsn)
        except ssl.SSLError as error:  # That of a certificate is a ValueError too.
            raise asyncpg.InterfaceError(f"TLS failed: {error}") from None
        except FileNotFoundError:
            raise asyncpg.InterfaceError("its URL names a certificate, a key or a socket that does not exist") from None
        except (ValueError, OverflowError) as error:
            raise asyncpg.InterfaceError(f"its URL has a bad option: {error}") from None
        self._connections.add(connection)
        try:
            if connection.get_server_version().major < OLDEST_SERVER:
                raise self._address.error(f"it needs PostgreSQL {OLDEST_SERVER} or later")
            settings = _SETTINGS.format(schema=self._address.schema, silence=round(self._silence * 1000))
            await connection.execute(settings + statements)
        except BaseException:
            self._drop(connection)
            raise
        return connection

    def _drop(self, connection: Connection) -> None:
        self._connections.discard(connection)
        connection.terminate()

    def _drop_all(self) -> None:
        self._idle.clear()
        for connection in list(self._connections):
            self._drop(connection)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        return (error.sqlstate or "").startswith(_PASSING_STATES)
    return not isinstance(error, ValueError)  # The driver's word for an argument that it cannot send.
