"""The layer that holds steps back until their node's `Limit` has room.

A step that waits has no task. It stands in a queue, and one *feeder* for each queue waits at the limit. So a run with
a million items takes its turn there like a run with one.
"""

import asyncio
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any

from .limit import Limit
from .steps import LiveStep
lazy from .execution import Execution, Perform

_Place = tuple[Limit, Hashable]


class Limited:
    def __init__(self, execution: Execution, perform: Perform) -> None:
        self._execution = execution
        self._perform = perform
        self._queues: dict[_Place, deque[LiveStep]] = {}
        self._feeders: dict[_Place, asyncio.Task[Any]] = {}
        self._holders: set[LiveStep] = set()

    async def perform(self, step: LiveStep) -> Sequence[LiveStep]:
        try:
            started = await self._perform(step)
        finally:
            self._release(step)
        return self.admit(started)

    def admit(self, steps: Sequence[LiveStep]) -> list[LiveStep]:
        """The steps that may start now. The others are queued."""
        admitted = []
        keyed, key = None, None
        for step in steps:
            limit = step.node.limit
            if limit is not None and step.calls:
                try:
                    if step.node.each is None or step.owner is not keyed:  # The items of a step share their state.
                        keyed, key = None, self._execution.limit_key(step, limit)
                        keyed = step.owner
                except Exception as error:
                    step.error, step.calls = error, False
                else:
                    if not self._take(step, (limit, key)):
                        continue
            admitted.append(step)
        return admitted

    def stop_feeding(self) -> None:
        """End the feeders whose steps will not run after all."""
        draining = self._execution.run.draining
        for place, task in list(self._feeders.items()):
            if draining or all(step.dropped for step in self._queues[place]):
                del self._feeders[place], self._queues[place]
                task.cancel()
        if draining:
            self.give_back()

    def give_back(self) -> None:
        """Release the slots of steps that are not about to start. One that starts after all takes a new one."""
        for step in list(self._holders):
            self._release(step)

    def _take(self, step: LiveStep, place: _Place) -> bool:
        execution = self._execution
        if execution.run.draining:
            return False
        if place not in self._queues:
            if not (execution.hold and execution.hold.full) and (lane := place[0].try_take(place[1])) is not None:
                step.slot = lane
                self._holders.add(step)
                return True
            self._queues[place] = deque()
            execution.workers.spawn(lambda: self._feed(place))
        self._queues[place].append(step)
        return False

    async def _feed(self, place: _Place) -> None:
        limit, key = place
        queue, hold = self._queues[place], self._execution.hold
        task: Any = asyncio.current_task()
        self._feeders[place] = task
        try:
            while queue and not self._execution.run.draining:
                if queue[0].dropped:
                    queue.popleft()
                    continue
                if hold is not None:
                    await hold
                lane = await limit.take(key)
                if hold is not None and hold.full:  # A slot must not wait for this run's reader.
                    limit.release(lane)
                    continue
                step = queue.popleft()
                step.slot = lane
                self._holders.add(step)
                self._execution.workers.add(step)
        except asyncio.CancelledError:
            if self._feeders.get(place) is task:
                raise
            task.uncancel()
        else:
            del self._feeders[place], self._queues[place]

    def _release(self, step: LiveStep) -> None:
        """Give back a slot that no attempt has used."""
        self._holders.discard(step)
        if step.slot is not None and step.node.limit is not None:
            step.node.limit.release(step.slot)
            step.slot = None
