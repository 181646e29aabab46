"""The tasks of one graph's run in a workflow. Unlike the engine's workers, they follow no clock and no set's order."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from temporalio import workflow

from fanin.steps import LiveStep
from fanin.workers import Gate, Workers

WIDTH = 500
"""How many steps of one graph are under way at once."""


class OrderedWorkers(Workers[LiveStep]):
    def __init__(self, gate: Gate, outer: Workers[LiveStep] | None = None, host: LiveStep | None = None) -> None:
        super().__init__(gate)
        self._outer = outer
        self._host = host
        self._running: dict[asyncio.Future[Sequence[LiveStep]], None] = {}

    @property
    def stopping(self) -> bool:
        if self._outer is None or self._host is None:
            return self._stopped
        return self._stopped or self._host.dropped or self._host.expired or self._outer.stopping

    @stopping.setter
    def stopping(self, value: bool) -> None:
        self._stopped = value

    async def run(
        self, perform: Callable[[LiveStep], Awaitable[Sequence[LiveStep]]], steps: Sequence[LiveStep]
    ) -> None:
        self._perform = perform
        self._idle = self._loop.create_future()
        self._due += steps
        self._hire()
        if await see_through(self._idle, self.stop):
            raise asyncio.CancelledError
        if self.error is not None:
            raise self.error

    def abort(self, error: BaseException | None = None) -> None:
        self.stop(error)  # It is the activity that insists.

    def _cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def _hire(self) -> None:
        while self._due and len(self._running) < WIDTH and not self.stopping and not self._gate.draining:
            task = asyncio.ensure_future(self._take(self._due.popleft()))
            self._running[task] = None
            task.add_done_callback(self._ended)
        if not self._running and self._idle is not None and not self._idle.done():
            self._idle.set_result(None)

    async def _take(self, step: LiveStep) -> Sequence[LiveStep]:
        return await self._perform(step)

    def _ended(self, task: asyncio.Future[Sequence[LiveStep]]) -> None:
        del self._running[task]
        if task.cancelled():
            self.stop()
        elif (error := task.exception()) is not None:
            self.stop(error)
        else:
            self._due += task.result()
        self._hire()


async def reaches(moment: float | None, *, unless: Callable[[], bool]) -> bool:
    """Wait for `moment`, and give True; or for `unless` to hold."""
    left = None if moment is None else moment - workflow.time()
    if left is None or left > 0:
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(unless, timeout=left)
            return False
    return True


async def see_through(future: asyncio.Future[Any], on_cancel: Callable[[], object]) -> bool:
    """Wait for `future` even if cancelled. Gives whether that happened, and then has called `on_cancel`, once."""
    cancelled = False
    while not future.done():
        woken = asyncio.get_running_loop().create_future()
        future.add_done_callback(lambda _, woken=woken: woken.done() or woken.set_result(None))  # type: ignore[misc]
        try:
            await woken
        except asyncio.CancelledError:
            if not cancelled:
                cancelled = True
                on_cancel()
    return cancelled
