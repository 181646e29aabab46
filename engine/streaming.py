"""Getting a run's events to its reader, at the reader's pace.

An event is never refused, so events keep their order. But while the channel is full no step starts, and a node that
emits is held at its next await.
"""

import asyncio
import types
from collections import deque
from collections.abc import Coroutine, Generator, Sequence
from time import perf_counter
from typing import Any

from .frozen import FrozenDict
from .steps import LiveStep
from .tracing.errors import describe
from .tracing.events import Asked, Event, Routed, StepEnded, StepStarted
lazy from .execution import Perform
lazy from .stores.commits import Journal

CAPACITY = 256


class _Ready:
    """What there is no need to wait for."""

    def __await__(self) -> Generator[Any]:
        yield from ()


READY = _Ready()


class Channel:
    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.reader: asyncio.Future[None] | None = None
        self._writers: deque[asyncio.Future[None]] = deque()

    def put(self, event: Event) -> None:
        self.events.append(event)
        if self.reader is not None:
            self.wake()

    def wake(self, _: object = None) -> None:
        reader, self.reader = self.reader, None
        if reader is not None and not reader.done():
            reader.set_result(None)

    async def news(self) -> None:
        """For the reader, who has read all there is."""
        self.admit(32)
        self.reader = asyncio.get_running_loop().create_future()
        await self.reader

    def admit(self, count: int) -> None:
        """Wake a few of those who wait for room. Each passes it on while there still is some."""
        while count and self._writers:
            if not (writer := self._writers.popleft()).done():
                writer.set_result(None)
                count -= 1

    async def room(self) -> None:
        try:
            while len(self.events) >= CAPACITY:
                self._writers.append(asyncio.get_running_loop().create_future())
                await self._writers[-1]
        finally:
            if len(self.events) < CAPACITY:
                self.admit(1)


class Hold:
    """Awaiting it waits for room in the channel. It keeps the time spent so, which no timeout may count."""

    def __init__(self, channel: Channel, outer: Hold | None) -> None:
        self.channel = channel
        self._outer = outer
        """That of the graph that it is in, or of that graph's own step."""
        self._seconds = self._since = 0.0
        self._waiting = 0

    @property
    def full(self) -> bool:
        return len(self.channel.events) >= CAPACITY

    @property
    def seconds(self) -> float:
        return self._seconds + (perf_counter() - self._since if self._waiting else 0.0)

    def __await__(self) -> Generator[Any]:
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

    def __init__(self, prefix: str, channel: Channel, journal: Journal | None, perform: Perform) -> None:
        self._prefix = prefix
        self._channel = channel
        self._journal = journal
        self._perform = perform
        self._spread: dict[LiveStep, str] = {}

    async def perform(self, step: LiveStep) -> Sequence[LiveStep]:
        if not step.parents:
            return await self._perform(step)
        node, channel, spreads = step.node, self._channel, step.items is None
        if spreads or step not in self._spread:
            step_id = self._prefix + step.id
            channel.events.append(StepStarted(step_id, node.name))
            if channel.reader is not None:
                channel.wake()
        else:
            step_id = self._spread.pop(step)
        try:
            return await self._perform(step)
        finally:
            route = step.route
            if route is not None and self._journal is not None and (unsaved := self._journal.error) is not None:
                error = describe(unsaved)
                channel.put(StepEnded(step_id, node.name, "failed", step.attempts, {}, (), step.duration, error))
            elif (
                route is node.route
                and step.calls
                and step.error is None
                and step.inner is None
                and not node.routers
                and step.chosen is None
            ):
                # The usual step, for which all that `_ended` asks is known.
                leads, attempts = route.names if step.owner is None else (), len(step.retries) + 1
                writes = FrozenDict(step.writes)
                channel.events.append(
                    StepEnded(step_id, node.name, "done", attempts, writes, leads, step.duration, None)
                )
                if channel.reader is not None:
                    channel.wake()
            elif spreads and step.items is not None:
                self._spread[step] = step_id
            else:
                self._ended(step, step_id)

    def lost(self, step: LiveStep) -> None:
        """A step that had ended has lost a race after all, and so has all that is in it."""
        for prefix, part, _ in (*(step.inner.steps(f"{step.id}/") if step.inner else ()), ("", step, True)):
            if part.route is not None:
                step_id = self._prefix + prefix + part.id
                event = StepEnded(step_id, part.node.name, "cancelled", part.attempts, {}, (), part.duration, None)
                self._channel.put(event)

    def close(self) -> None:
        for step, step_id in self._spread.items():
            self._ended(step, step_id)

    def _ended(self, step: LiveStep, step_id: str) -> None:
        node, put, leads = step.node, self._channel.put, step.next
        if step.status == "paused" and (ask := step.question) is not None:
            put(Asked(step_id, node.name, ask.id, ask.value, ask.assignee, ask.deadline))
        writes, error = FrozenDict(step.shown_writes()), None if step.error is None else describe(step.error)
        put(StepEnded(step_id, node.name, step.status, step.attempts, writes, leads, step.duration, error))
        if (node.chooses or step.chosen is not None) and step.route is not None and step.owner is None:
            put(Routed(step_id, node.name, leads))
