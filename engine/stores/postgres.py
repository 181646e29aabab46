"""The store that the replicas of a service share. The driver is loaded when one is opened."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from importlib.util import find_spec
from typing import Any, Self

from ..errors import BadInput, StoreError
from ..quantities import Seconds, is_duration, seconds
from ..tracing.records import RunInfo, RunStatus
from ..workers import outlast
from . import postgres_reads
from .commits import committer_of
from .postgres_commits import Batch, portions
from .postgres_loop import LoopThread
from .postgres_url import Address
from .rows import Change, Query, StoredRun, StoredThread
from .store import Store, built_on, busy
lazy from .postgres_copy import Copied, copy
lazy from .postgres_link import Link


class PostgresStore(Store):
    """Keeps runs in a schema of a PostgreSQL database. Open it with `async with`, or `with` in a script.

    `schema` is by default the URL's `?schema=`, or else "fanin". It is created if need be, unless `create` is false.
    A replica that has been silent for `takeover_after` loses its runs to whoever resumes them. A call that finds the
    database gone tries again until `timeout`, and then raises `StoreError`.
    """

    def __init__(
        self,
        url: str,
        *,
        schema: str | None = None,
        create: bool = True,
        takeover_after: Seconds = 10,
        timeout: Seconds = 60,
    ) -> None:
        super().__init__()
        self._address = Address(url, schema)
        del url  # Some tracebacks show local variables.
        if not is_duration(takeover_after) or not 0.1 <= seconds(takeover_after) <= 86_400:
            raise BadInput(f"takeover_after is from 0.1 seconds to a day, not {takeover_after!r}.")
        if not is_duration(timeout):
            raise BadInput(f"A store's timeout is a number of seconds above 0, not {timeout!r}.")
        self._create = create
        self._patience = seconds(takeover_after), seconds(timeout)
        self._open: tuple[LoopThread, Link] | None = None
        self._known_graphs: set[int] = set()

    def __repr__(self) -> str:
        return f"PostgresStore({str(self._address)!r})"

    async def __aenter__(self) -> Self:
        if self._open is not None:
            raise StoreError(f"The store {self._address} is already open.")
        if find_spec("asyncpg") is None:
            raise StoreError("PostgresStore needs asyncpg. Install it with: pip install 'fanin[postgres]'")
        thread, link = LoopThread(), Link(self._address, *self._patience)
        try:
            await thread.submit(link.open, self._create)
        except BaseException:
            await outlast([asyncio.ensure_future(thread.end(link.close))])
            raise
        self._open, self._known_graphs = (thread, link), set()
        return self

    async def __aexit__(self, *exception: object) -> None:
        # Also when cancelled: what runs have handed over is committed first, and the thread is ended.
        if (carrying := committer_of(self).task) is not None:
            await outlast([carrying])
        opened, self._open = self._open, None
        if opened is not None:
            closing = asyncio.ensure_future(opened[0].end(opened[1].close))
            await outlast([closing])
            closing.result()

    async def copy_from(self, path: str | os.PathLike[str]) -> Copied:
        """Add the runs, threads and write keys of a SQLite store. It changes no run, and may be repeated."""
        return await copy(path, self._write)

    async def commit(self, changes: Sequence[Change]) -> None:
        for portion in portions(changes):
            batch = Batch(portion, self._known_graphs)
            batch.take(await self._write("commit_changes", self._link.owner, time.time(), *batch.arguments))
            self._known_graphs.update(batch.graphs)

    async def close_run(self, run_id: str, entry: bytes, when: Collection[RunStatus], status: RunStatus | None) -> bool:
        return bool(await self._write("close_run", run_id, entry, list(when), status, time.time()))

    async def load(self, run_id: str, from_mark: int | None = None) -> StoredRun | None:
        return await self._call(postgres_reads.load, self._link, run_id, from_mark)

    async def load_thread(self, graph: str, thread: str, before: int | None) -> StoredThread:
        return await self._call(postgres_reads.load_thread, self._link, graph, thread, before)

    async def find(self, query: Query) -> list[tuple[int, RunInfo]]:
        return await self._call(postgres_reads.find, query)

    async def due(self, graph: str, now: float) -> list[str]:
        return await self._call(postgres_reads.due, self._link, graph, now)

    async def remove_old(self, cutoff: float, statuses: Collection[RunStatus]) -> int:
        total, place = 0, [float("-inf"), 0]
        while place is not None:
            count, place = await self._write("remove_old", cutoff, list(statuses), *place)
            total += count
        return total

    async def remove(self, run_id: str | None, thread: str | None, graph: str | None) -> int:
        link = self._link
        outcome = await self._write("remove", link.owner, link.unsure, list(self.live), run_id, thread, graph)
        if "busy" in outcome:
            raise busy(outcome["busy"])
        if "built_on" in outcome:
            raise built_on(str(run_id), outcome["built_on"])
        return int(outcome["count"])

    def _opened(self) -> tuple[LoopThread, Link]:
        if (opened := self._open) is None:
            raise StoreError(
                f"The store {self._address} is not open. Use it inside `async with PostgresStore(...) as store:`."
            )
        return opened

    @property
    def _link(self) -> Link:
        return self._opened()[1]

    async def _call[T](self, work: Callable[..., Awaitable[T]], *args: Any) -> T:
        thread, link = self._opened()
        return await thread.submit(link.call, work, *args)

    async def _write(self, function: str, *args: Any) -> Any:
        thread, link = self._opened()
        return await thread.submit(link.write, function, *args)
