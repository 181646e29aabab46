"""The tasks of one graph's run.

A worker takes due steps from a queue until none is left, so a chain runs in one task and only parallel steps cost
more. Each due step has a worker on its way, but only so many are started in one turn of the loop: a wide map doesn't
stall the host, and its later items mostly go to workers that are free by then.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextvars import copy_context
from time import perf_counter
from typing import Any, Generic, TypeVar

T = TypeVar("T")

BREATH = 0.002
"""Seconds after which a worker whose steps never wait lets the loop serve others."""


class Workers(Generic[T]):
    _perform: Callable[[T], Awaitable[Sequence[T]]]

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle: asyncio.Future[None] = self._loop.create_future()
        self._unstarted: set[asyncio.Task[Any]] = set()
        self.due: deque[T] = deque()
        self.stopping = False
        self.error: BaseException | None = None

    async def run(self, perform: Callable[[T], Awaitable[Sequence[T]]], steps: Sequence[T]) -> None:
        """Perform `steps`, and all that they lead to. However this ends, no task is left."""
        if not steps:
            return
        self._perform = perform
        self.due += steps
        self._hire()
        try:
            await self._idle
        except asyncio.CancelledError:
            self.stop()
            await outlast(self._tasks, self._cancel)
            raise
        finally:
            del self._perform  # Frees the run without waiting for the cycle collector.
        if self.error is not None:
            raise self.error

    def stop(self) -> None:
        """Start nothing more, and cancel what is running."""
        if not self.stopping:
            self.stopping = True
            self._cancel()

    def _cancel(self) -> None:
        # A task that is cancelled before it starts never runs its `finally`. Those will see `stopping` instead.
        for task in self._tasks - self._unstarted - {asyncio.current_task()}:
            task.cancel()

    def _hire(self) -> None:
        most = min(len(self.due), 24 + len(self._tasks) // 4, 512)
        while len(self._unstarted) < most:
            task = asyncio.Task(self._work(), loop=self._loop, context=self._context.copy())
            self._tasks.add(task)
            self._unstarted.add(task)

    async def _work(self) -> None:
        task: Any = asyncio.current_task(self._loop)
        due, unstarted, perform, context = self.due, self._unstarted, self._perform, self._context
        unstarted.discard(task)
        try:
            breathe = perf_counter() + BREATH
            while due and not self.stopping:
                step = due.popleft()
                if len(due) > len(unstarted):
                    self._hire()
                due += await perform(step)
                if not due:
                    break
                if not _same(context):
                    self._hire()  # The step set a context variable, which the next must not see.
                    break
                if perf_counter() > breathe:
                    await asyncio.sleep(0)
                    breathe = perf_counter() + BREATH
        except BaseException as error:
            if not self.stopping or not isinstance(error, asyncio.CancelledError):
                self.error = self.error or error
                self.stop()
        finally:
            self._tasks.discard(task)
            if not self._tasks and not self._idle.done():
                self._idle.set_result(None)


def _same(context: object) -> bool:
    try:
        return copy_context() == context
    except Exception:  # A new value that cannot be compared with the old one.
        return False


async def outlast(futures: Collection[asyncio.Future[Any]], on_cancel: Callable[[], None] = lambda: None) -> None:
    """Wait for `futures` in a task that is being cancelled, be it natively or by an anyio scope."""
    import anyio

    with anyio.CancelScope(shield=True):
        while pending := [future for future in futures if not future.done()]:
            try:
                await asyncio.wait(pending)
            except asyncio.CancelledError:
                on_cancel()
