"""The layer that acts on what a `RacingScheduler` decides: it times grace periods and cancels the losers."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .races import RacingScheduler
from .retry import seconds
from .steps import LiveStep

if TYPE_CHECKING:
    from .execution import Execution, Perform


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
        self.settle()
        return started

    async def _time(self, timer: LiveStep) -> Sequence[LiveStep]:
        assert timer.node.wait is not None and timer.node.wait.grace is not None
        await asyncio.sleep(seconds(timer.node.wait.grace))
        return self._scheduler.expire(timer.node)

    def settle(self) -> None:
        execution = self._execution
        while self._scheduler.decisions:
            decision = self._scheduler.decisions.pop(0)
            for step in decision.dropped:
                if step in self._tasks:
                    self._tasks[step].cancel()
                elif step.route is None and step.visit:
                    execution.give_up(step, None)
            if execution.recorder is not None:
                execution.recorder.raced(execution.prefix, decision)
            if execution.limited is not None:
                execution.limited.stop_feeding()
