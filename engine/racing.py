"""The layer that acts on what a `RacingScheduler` decides: it times grace periods and cancels the losers."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from .quantities import seconds
from .races import RacingScheduler
from .steps import LiveStep, Suspended
from .workers import insist
lazy from .execution import Execution, Perform


class Racing:
    def __init__(self, execution: Execution, scheduler: RacingScheduler, perform: Perform) -> None:
        self._execution = execution
        self._scheduler = scheduler
        self._perform = perform
        self._tasks: dict[LiveStep, Any] = {}

    async def perform(self, step: LiveStep) -> Sequence[LiveStep]:
        if step.dropped:
            return ()
        task = self._tasks[step] = asyncio.current_task()
        assert task is not None
        try:
            started = await (self._perform(step) if step.visit else self._time(step))
        except asyncio.CancelledError:
            if not step.dropped or self._execution.workers.stopping:
                raise
            task.uncancel()
            return ()
        finally:
            del self._tasks[step]
        self._settle()
        return started

    async def _time(self, timer: LiveStep) -> Sequence[LiveStep]:
        assert timer.node.wait is not None and timer.node.wait.grace is not None
        left, hold = seconds(timer.node.wait.grace), self._execution.hold
        try:
            while True:  # An arm that only waits for a slow reader is not late.
                held = hold.seconds if hold else 0.0
                await self._execution.run.unless_drained(partial(asyncio.sleep, left))
                if not hold or not (left := hold.seconds - held):
                    break
        except Suspended:
            return ()
        return self._scheduler.expire(timer.node)

    def _is_over(self, step: LiveStep) -> bool:
        return step not in self._tasks

    def _settle(self) -> None:
        execution = self._execution
        while self._scheduler.decisions:
            decision = self._scheduler.decisions.pop(0)
            for step in decision.dropped:
                if step in self._tasks:
                    self._tasks[step].cancel()
                    insist(self._tasks[step], partial(self._is_over, step))
                elif step.route is None and step.visit:
                    execution.give_up(step, None)
                if execution.streaming is not None:
                    execution.streaming.lost(step)
            if execution.recorder is not None:
                execution.recorder.raced(execution.prefix, decision)
            if execution.limited is not None:
                execution.limited.stop_feeding()
