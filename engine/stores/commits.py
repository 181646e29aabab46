"""Shared commits: whatever is ready, from all the runs on one event loop, goes to the store together.

A run adds entries to its `Journal`. One task at a time carries them to the store, and ends when none is left. No caller
can cancel it, so a commit is never cut in half. While it is away, the next batch gathers.
"""

import asyncio
import contextvars

from ..errors import StoreError
from .rows import Change
from .store import Store

MAX_BATCH = 512
"""Runs in one commit. Under load, the loop then works for one batch while the store writes the next."""


class Refused(StoreError):
    """The run's id or turn was taken, or someone else has added to its log."""


class Journal:
    """One run's end of its log. After a commit fails it takes no more, so a log has no gaps."""

    __slots__ = ("_committer", "_flying", "_queued", "_waiters", "error", "key", "pending", "position")

    def __init__(self, store: Store, key: int, position: int) -> None:
        self._committer = committer_of(store)
        self.key = key
        self.position = position
        self.pending = Change([])
        """What has been added and is not yet on its way."""
        self.error: StoreError | None = None
        self._queued = False
        self._waiters: list[asyncio.Future[None]] = []
        self._flying: list[asyncio.Future[None]] | None = None
        """Who waits for the commit that is under way, if this journal is in it."""

    def push(self) -> None:
        """Have what is pending committed soon."""
        if self.error is not None:
            raise self.error
        if not self._queued and self.pending.entries:
            self._queued = True
            self._committer.enqueue(self)

    def committed(self) -> asyncio.Future[None]:
        """Push, and wait until all that was added is durable."""
        self.push()
        waiters = self._waiters if self._queued else self._flying
        future = self._committer.loop.create_future()
        future.set_result(None) if waiters is None else waiters.append(future)
        return future

    def take(self) -> Change | None:
        self._flying, self._waiters, self._queued = self._waiters, [], False
        if self.error is not None:
            self.settle(None, self.error)
            return None
        change, self.pending = self.pending, Change([])
        change.key, change.position = self.key, self.position
        return change

    def settle(self, change: Change | None, error: StoreError | None) -> None:
        if change is not None and error is None:
            if change.refused:
                error = Refused("Another caller has taken the run over.")
            self.key = change.key
            self.position += len(change.entries)
        self.error = error
        waiters, self._flying = self._flying or (), None
        for future in waiters:
            if not future.done():
                future.set_result(None) if error is None else future.set_exception(error)


class Committer:
    def __init__(self, store: Store, loop: asyncio.AbstractEventLoop) -> None:
        self.store = store
        self.loop = loop
        self.task: asyncio.Task[None] | None = None
        self._ready: list[Journal] = []

    def enqueue(self, journal: Journal) -> None:
        self._ready.append(journal)
        if self.task is None:
            self.task = _Steadfast(self._carry(), loop=self.loop, context=contextvars.Context())

    async def _carry(self) -> None:
        while self._ready:
            journals, self._ready = self._ready[:MAX_BATCH], self._ready[MAX_BATCH:]
            batch = [(journal, change) for journal in journals if (change := journal.take()) is not None]
            problem = None
            try:
                await self.store.commit([change for _, change in batch])
            except Exception as error:
                problem = error
            for journal, change in batch:
                journal.settle(change, None if problem is None else _own_copy(problem))
        self.task = None


class _Steadfast(asyncio.Task[None]):
    """Refuses even the cancel that `asyncio.run` sends to all tasks: stopping runs still have their end to record."""

    def cancel(self, msg: object = None) -> bool:
        return False


def _own_copy(problem: Exception) -> StoreError:
    error = StoreError(str(problem) if isinstance(problem, StoreError) else f"The store failed: {problem!r}")
    error.__cause__ = problem.__cause__ or problem
    return error


def committer_of(store: Store) -> Committer:
    loop = asyncio.get_running_loop()
    committer: Committer | None = getattr(store.local, "committer", None)
    if committer is None or committer.loop is not loop:
        committer = store.local.committer = Committer(store, loop)
    return committer
