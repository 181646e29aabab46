"""Getting a run's events to its reader, at the reader's pace.

An event is never refused, so events keep their order. But while the channel is full no step starts, and a node that
emits is held at its next await.
"""

from __future__ import annotations

import asyncio
import types
from collections import deque
from collections.abc import Coroutine, Generator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .frozen import FrozenDict
from .steps import LiveStep
from .tracing.errors import describe
from .tracing.events import Event, Routed, StepEnded, StepStarted

if TYPE_CHECKING:
    from .execution import Execution, Perform

CAPACITY = 256


class _Ready:
    """What there is no need to wait for."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


READY = _Ready()


class Channel:
    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.reader: asyncio.Future[None] | None = None
        self.emptied = asyncio.Event()

    def put(self, event: Event) -> None:
        self.events.append(event)
        if self.reader is not None:
            self.wake()

    def wake(self, _: object = None) -> None:
        reader, self.reader = self.reader, None
        if reader is not None and not reader.done():
            reader.set_result(None)

    async def room(self) -> None:
        while len(self.events) >= CAPACITY:
            self.emptied.clear()
            await self.emptied.wait()


class Hold:
    """Awaiting it waits for room in the channel. It keeps the time spent so, which no timeout may count."""

    def __init__(self, channel: Channel, outer: Hold | None) -> None:
        self.channel = channel
        self._outer = outer
        """That of the subgraph's step, if this is a step inside one."""
        self._seconds = self._since = 0.0
        self._waiting = 0

    @property
    def seconds(self) -> float:
        return self._seconds + (perf_counter() - self._since if self._waiting else 0.0)

    def __await__(self) -> Generator[Any, None, None]:
        if len(self.channel.events) >= CAPACITY:
            self._count(+1)
            try:
                yield from self.channel.room().__await__()
            finally:
                self._count(-1)

    def _count(self, change: int) -> None:
        self._seconds, self._since = self.seconds, perf_counter()
        self._waiting += change
        if self._outer is not None:
            self._outer._count(change)

    @types.coroutine
    def pace(self, node: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Await `node`, but let it go on from each of its awaits only when there is room."""
        error = None
        while True:
            try:
                awaited = node.send(None) if error is None else node.throw(error)
            except StopIteration as stop:
                return stop.value
            try:
                error = None
                yield awaited
                yield from self.__await__()
            except BaseException as thrown:
                error = thrown


class Streaming:
    """The layer that tells the channel of each step's start, end and route."""

    def __init__(self, execution: Execution, channel: Channel, perform: Perform) -> None:
        self._prefix = execution.prefix
        self._channel = channel
        self._perform = perform
        self._hold = execution.hold or Hold(channel, None)
        self._spread: dict[LiveStep, str] = {}

    async def perform(self, step: LiveStep) -> Sequence[LiveStep]:
        node, channel = step.node, self._channel
        if not step.parents:
            return await self._perform(step)
        if len(channel.events) >= CAPACITY:
            await self._hold
        gathers = step.items is not None
        if not gathers:
            step_id = self._prefix + step.id
            channel.put(StepStarted(step_id, node.name))
        else:
            step_id = self._spread.pop(step)
        try:
            return await self._perform(step)
        finally:
            if step.items is None or gathers:
                self._ended(step, step_id)
            else:
                self._spread[step] = step_id

    def close(self) -> None:
        for step, step_id in self._spread.items():
            self._ended(step, step_id)

    def _ended(self, step: LiveStep, step_id: str) -> None:
        node, leads = step.node, step.next
        self._channel.put(
            StepEnded(
                step_id,
                node.name,
                step.status,
                len(step.retries) + step.calls,
                FrozenDict(step.writes if node.graph is None and step.items is None else step.shown_writes()),
                leads,
                step.duration,
                None if step.error is None else describe(step.error),
            )
        )
        if (node.chooses or step.chosen is not None) and step.route is not None and step.owner is None:
            self._channel.put(Routed(step_id, node.name, leads))
