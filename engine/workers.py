"""The tasks of one graph's run.

A worker takes due steps from a queue until none is left, so a chain runs in one task and only parallel steps cost
more. Each due step has a worker on its way, but only so many are started in one turn of the loop: a wide map doesn't
stall the host, and its later items mostly go to workers that are free by then.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from time import perf_counter
from typing import Any, Protocol

from . import deadline
from .streaming import CAPACITY, Hold

BREATH = 0.002
"""Seconds after which a worker whose steps never wait lets the loop serve others."""


class Gate(Protocol):
    draining: bool
    """Once set, steps that are running finish and no other starts."""


class Workers[T]:
    _perform: Callable[[T], Awaitable[Sequence[T]]]
    _idle: asyncio.Future[None] | None = None
    _stopped = False
    stopping = False
    error: BaseException | None = None
    depth = 0
    hold: Hold | None = None
    """If the run is streamed. While the reader lags, one worker waits for it and the others leave."""
    on_hold: Callable[[], None] | None = None
    _holding = False

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._unstarted: set[asyncio.Task[Any]] = set()
        self._due: deque[T] = deque()

    async def run(self, perform: Callable[[T], Awaitable[Sequence[T]]], steps: Sequence[T]) -> None:
        """Perform `steps`, and all that they lead to. However this ends, no task is left."""
        self._perform = perform
        self._due += steps
        self._hire()
        try:
            if self._tasks:
                self._idle = self._loop.create_future()
                await self._idle
        except asyncio.CancelledError:
            self.stop()
            await outlast(self._tasks, self._cancel)
            raise
        finally:
            self.on_hold = None
            del self._perform  # Frees the run without waiting for the cycle collector.
        if self.error is not None:
            raise self.error

    def add(self, step: T) -> None:
        self._due.append(step)
        self._hire()

    def spawn(self, work: Callable[[], Awaitable[None]] | None) -> None:
        """Start a worker, with something to do before its first step."""
        task = asyncio.Task(self._work(work), loop=self._loop, context=self._context.copy())
        self._tasks.add(task)
        self._unstarted.add(task)

    def stop(self, error: BaseException | None = None) -> None:
        """Start nothing more, and cancel what is running. `run` then raises `error`."""
        self.error = error if self.error is None else self.error
        if not self._stopped:
            self._stopped = self.stopping = True
            self._cancel()

    def abort(self, error: BaseException | None = None) -> None:
        """`stop`, for when time is up: a step that goes on regardless is cancelled again and again."""
        self.stop(error)
        for task in self._tasks:
            insist(task, task.done)

    def _cancel(self) -> None:
        # A task that is cancelled before it starts never runs its `finally`. Those will see `stopping` instead.
        for task in self._tasks - self._unstarted - {asyncio.current_task()}:
            task.cancel()

    async def _wait_for_reader(self, hold: Hold) -> None:
        self._holding = True
        if self.on_hold is not None:
            self.on_hold()
        try:
            await hold
        finally:
            self._holding = False

    def _hire(self) -> None:
        if self._holding:
            return
        for _ in range(min(len(self._due), 24 + len(self._tasks) // 4, 512) - len(self._unstarted)):
            self.spawn(None)

    async def _work(self, first: Callable[[], Awaitable[None]] | None) -> None:
        task: Any = asyncio.current_task(self._loop)
        due, unstarted, perform, context, gate = self._due, self._unstarted, self._perform, self._context, self._gate
        hold = self.hold
        unstarted.discard(task)
        try:
            if first is not None and not self.stopping:
                self._hire()  # It was counted as on its way to a step.
                await first()
            breathe = perf_counter() + BREATH
            while due and not self.stopping and not gate.draining:
                if hold is not None and (self._holding or len(hold.channel.events) >= CAPACITY):
                    if self._holding:
                        break
                    await self._wait_for_reader(hold)
                    continue
                step = due.popleft()
                if due and len(due) > len(unstarted):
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
            self.stop(None if self.stopping and isinstance(error, asyncio.CancelledError) else error)
        finally:
            self._tasks.discard(task)
            if not self._tasks and self._idle is not None and not self._idle.done():
                self._idle.set_result(None)


class Host(Protocol):
    dropped: bool
    expired: bool


class Guests[T](Workers[T]):
    """The workers of a subgraph. For as long as it has one branch, that runs in the task of the subgraph's own step."""

    def __init__(self, gate: Gate, outer: Workers[Any], host: Host) -> None:
        super().__init__(gate)
        self._outer = outer
        self._host = host
        self.depth = outer.depth + 1

    @property
    def stopping(self) -> bool:
        return self._stopped or self._host.dropped or self._host.expired or self._outer.stopping

    @stopping.setter
    def stopping(self, value: bool) -> None:
        self._stopped = value

    async def run(self, perform: Callable[[T], Awaitable[Sequence[T]]], steps: Sequence[T]) -> None:
        breathe = perf_counter() + BREATH
        # Now and then a new task, with a new stack, so that no depth of nesting exhausts it.
        while len(steps) == 1 and not self._tasks and not self._gate.draining and self.depth % 16:
            if self.hold is not None and self.hold.full:
                break
            steps = await perform(steps[0])
            if self._tasks or not _same(self._context):
                break
            if perf_counter() > breathe:
                await asyncio.sleep(0)
                breathe = perf_counter() + BREATH
        if steps or self._tasks:
            await super().run(perform, steps)


def insist(task: asyncio.Task[Any], over: Callable[[], bool]) -> None:
    """`task` has been cancelled. Leave it time to clean up, and cancel it again until `over`."""

    def again() -> None:
        if not over():
            task.cancel()
            insist(task, over)

    task.get_loop().call_later(deadline.CLEANUP_SECONDS, again)


def _same(context: object) -> bool:
    try:
        return copy_context() == context
    except Exception:  # A new value that cannot be compared with the old one.
        return False


async def outlast(futures: Collection[asyncio.Future[Any]], on_cancel: Callable[[], object] = lambda: None) -> bool:
    """Wait for `futures` whatever cancels this task, natively or by an anyio scope. Gives whether it was natively."""
    cancelled = False
    if not all(future.done() for future in futures):
        # Without anyio there is no scope, and importing it would stall the loop.
        anyio = sys.modules.get("anyio")
        with nullcontext() if anyio is None else anyio.CancelScope(shield=True):
            while pending := [future for future in futures if not future.done()]:
                try:
                    await asyncio.wait(pending)
                except asyncio.CancelledError:
                    cancelled = True
                    on_cancel()
    return cancelled
