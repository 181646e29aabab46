"""What `App.stream` gives: a run, and its events as they happen."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self

from .errors import BadInput
from .lifecycle import LiveRun
from .run import Run
from .streaming import Channel
from .tracing.events import Event, RunEnded
from .workers import outlast


class Stream[State]:
    """Enter it with `async with`, and read it with `async for`. Leaving the block stops the run."""

    _task: asyncio.Task[Run[State]] | None = None

    def __init__(self, live: LiveRun, go: Callable[[], Coroutine[Any, Any, Run[State]]]) -> None:
        self._live = live
        self._go = go
        self._ended = False
        self._told = False
        """Whether the reader has had the run's last word: its error, if it has one."""

    @property
    def run_id(self) -> str:
        return self._live.id

    @property
    def run(self) -> Run[State]:
        """The run, once it has ended or the block has been left."""
        if self._live.result is None:
            raise BadInput("The run has not ended. Read its events to the end, or leave the `async with` block.")
        return self._live.result

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise BadInput("A stream can be entered once.")
        channel = self._channel = self._live.channel = Channel()
        self._events = channel.events
        task = self._task = asyncio.create_task(self._go())
        task.add_done_callback(channel.wake)
        try:
            await channel.news()  # A run that is refused is refused here, while a service can still choose its status.
        except asyncio.CancelledError:
            self._told = True
            await self.__aexit__()
            raise
        if task.done() and self._live.result is None:
            task.result()
        return self

    async def __aexit__(self, *exception: object) -> None:
        task = self._task
        assert task is not None
        if not task.done():
            task.cancel()
        interrupted = not task.done() and await outlast([task], task.cancel)
        error = None if task.cancelled() else task.exception()
        if interrupted:
            raise asyncio.CancelledError
        if error is not None and not self._told and not any(exception):
            raise error

    def __aiter__(self) -> Self:
        if self._task is None:
            raise BadInput("Enter the stream first: `async with app.stream(...) as events:`.")
        return self

    async def __anext__(self) -> Event:
        # Not a generator, so that a read that is cancelled, as by a heartbeat's timeout, loses nothing.
        events = self._events
        while not events:
            assert self._task is not None
            if not self._task.done():
                await self._channel.news()
            elif not self._ended and (run := self._live.result) is not None:
                self._ended = True
                return RunEnded(run.id, run.status, run.error)
            else:
                told, self._told = self._told, True
                if not told and not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
        return events.popleft()
