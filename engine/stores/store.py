"""What the engine asks of a store, and what users can ask of any.

A run is a row of facts to find it by, and a log of entries that the store never looks into. Each entry has a position,
and a position is written once. That is all the locking there is: to take a run over, add an entry to its log, and
whoever had it before can commit nothing more.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Self, get_args

from ..blocking import block_on
from ..errors import BadInput, NotFound, RunBusy
from ..quantities import Seconds, is_count, is_duration, seconds
from ..tracing.names import nearest
from ..tracing.records import Question, RunInfo, RunStatus
from ..tracing.shape import Shape
from .rows import Change, Query, StoredRun, StoredThread, checked_name
lazy from ..archive import read
lazy from ..lifecycle import LiveRun
lazy from ..reading import Reading
lazy from ..run import Run
lazy from .codec import Codec

MAX_PAGE = 10_000


class Page[T](list[T]):
    """Part of a listing. Pass `next` as `cursor=` for the following page; it is None on the last."""

    next: str | None = None


class Store(ABC):
    """Keeps runs. It may be used from several threads, each with its own event loop."""

    def __init__(self) -> None:
        self.local = threading.local()
        """Holds the committer of each thread's loop."""
        self.live: dict[str, LiveRun] = {}
        """The runs that this process is running through this object."""

    def __enter__(self) -> Self:
        return block_on(self.__aenter__(), f"async with {type(self).__name__}(...)")

    def __exit__(self, *exception: object) -> None:
        block_on(self.__aexit__(), f"async with {type(self).__name__}(...)")

    # What a backend provides

    @abstractmethod
    async def __aenter__(self) -> Self: ...

    @abstractmethod
    async def __aexit__(self, *exception: object) -> None: ...

    @abstractmethod
    async def commit(self, changes: Sequence[Change]) -> None:
        """Make `changes` durable, in as few commits as can be. Raises StoreError."""

    @abstractmethod
    async def close_run(self, run_id: str, entry: bytes, when: Collection[RunStatus], status: RunStatus | None) -> bool:
        """If the run's status is one of `when`: add `entry` wherever its log ends, and let nothing pick it up again."""

    @abstractmethod
    async def load(self, run_id: str, from_mark: int | None = None) -> StoredRun | None:
        """With `from_mark`, a graph's digest: only the log since the run's mark, if it has one and that digest."""

    @abstractmethod
    async def load_thread(self, graph: str, thread: str, before: int | None) -> StoredThread:
        """What the turn `before`, or else the next one, starts from."""

    @abstractmethod
    async def find(self, query: Query) -> list[tuple[int, RunInfo]]:
        """Runs with their keys, newest first."""

    @abstractmethod
    async def due(self, graph: str, now: float) -> list[str]:
        """The runs that are due by `now`, and those that are running with no owner alive but this store."""

    @abstractmethod
    async def remove_old(self, cutoff: float, statuses: Collection[RunStatus]) -> int: ...

    @abstractmethod
    async def remove(self, run_id: str | None, thread: str | None, graph: str | None) -> int: ...

    # What users call. None of it needs a graph's code.

    async def get(self, run_id: str) -> Run[dict[str, Any]]:
        """A stored run. An instance of a class shows as a dict, and a field with a custom reducer as its writes."""
        return (await self._read(run_id)).run()

    async def shape(self, run_id: str) -> Shape:
        """The graph of a stored run, to draw it."""
        return (await self._read(run_id)).shape

    async def state_at(self, run_id: str, step_id: str) -> dict[str, Any]:
        """The state just after one step, shown as by `get`."""
        state: dict[str, Any] = (await self._read(run_id)).state_at(step_id)
        return state

    async def runs(
        self,
        *,
        graph: str | None = None,
        status: RunStatus | None = None,
        thread: str | None = None,
        since: datetime | float | None = None,
        until: datetime | float | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[RunInfo]:
        """Runs, newest first. `since` and `until` go by when a run was created."""
        _check_statuses([status] if status else [])
        times = [moment.timestamp() if isinstance(moment, datetime) else moment for moment in (since, until)]
        return await self._page(Query(graph, status, thread, None, times[0], times[1]), limit, cursor)

    async def questions(
        self, *, assignee: str | None = None, graph: str | None = None, limit: int = 50, cursor: str | None = None
    ) -> Page[Question]:
        """The open questions of up to `limit` runs, newest run first."""
        runs = await self._page(
            Query(graph, None, None, "" if assignee is None else checked_name("assignee", assignee)), limit, cursor
        )
        page: Page[Question] = Page()
        page.next = runs.next
        for info in runs:
            try:
                questions = (await self.get(info.id)).questions
            except NotFound:  # Deleted just now.
                continue
            page += (question for question in questions if assignee in (None, question.assignee))
        return page

    async def prune(
        self, *, older_than: Seconds, statuses: Collection[RunStatus] = ("done", "failed", "cancelled")
    ) -> int:
        """Delete runs that ended more than `older_than` seconds ago, and give their space back. Gives how many.

        A thread goes whole, once its last run qualifies. The keys of outside writes are kept.
        """
        _check_statuses(statuses)
        if not is_duration(older_than, zero=True) or "running" in statuses:
            raise BadInput("prune takes seconds or a timedelta as older_than, and cannot remove runs that are running.")
        return await self.remove_old(time.time() - seconds(older_than), list(statuses))

    async def delete(self, run_id: str | None = None, *, thread: str | None = None, graph: str | None = None) -> int:
        """Erase one run, or all the runs of a thread. Gives how many. Raises `RunBusy` if one is being run."""
        if (run_id is None) == (thread is None):
            raise BadInput("delete takes a run_id or a thread=.")
        name = checked_name("run_id", run_id) if thread is None else checked_name("thread", thread)
        if not (count := await self.remove(run_id, thread, graph)):
            raise NotFound(f"The store has no {'run' if thread is None else 'thread'} {name!r}.")
        return count

    async def _read(self, run_id: str) -> Reading:
        return await read(self, checked_name("run_id", run_id), None, Codec(None), {})

    async def _page(self, query: Query, limit: int, cursor: str | None) -> Page[RunInfo]:
        if not is_count(limit) or limit > MAX_PAGE:
            raise BadInput(f"A page's limit is a whole number from 1 to {MAX_PAGE:,}, not {limit!r}.")
        if cursor is not None and not (isinstance(cursor, str) and cursor.isdecimal() and len(cursor) < 18):
            raise BadInput(f"{cursor!r:.80} is not the `next` of a page.")
        for what in ("graph", "thread"):
            if getattr(query, what) is not None:
                checked_name(what, getattr(query, what))
        found = await self.find(query._replace(limit=limit + 1, below=None if cursor is None else int(cursor)))
        page = Page(info for _, info in found[:limit])
        page.next = str(found[limit - 1][0]) if len(found) > limit else None
        return page


def busy(run_id: str) -> RunBusy:
    return RunBusy(f"Run {run_id!r} is being run. Cancel it first.", run_id)


def built_on(run_id: str, thread: str) -> BadInput:
    return BadInput(f"Later runs of the thread {thread!r} build on {run_id!r}. Delete the whole thread.")


def _check_statuses(statuses: Collection[str]) -> None:
    for status in statuses:
        if status not in get_args(RunStatus):
            raise BadInput(f"{status!r} is not a status. {nearest(status, get_args(RunStatus))}")
