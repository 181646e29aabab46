"""Picks up the runs that are due: those that crashed, were drained, or have a question past its deadline."""

import asyncio
import logging
import math
from time import time
from typing import Any

from . import starting
from .errors import FaninError, NotFound, RunBusy, RunFailed, StoreError
from .lifecycle import LiveRun
from .run import Run
from .workers import outlast
lazy from .app import App

logger = logging.getLogger("fanin")

AT_ONCE = 200
"""How many runs are continued at a time."""
NOTICE = 0.25
"""Within how many seconds a drain is noticed."""


class Recovery:
    def __init__(self, app: App[Any], deps: Any) -> None:
        self._app = app
        self._deps = deps
        self._tasks: dict[str, asyncio.Task[Run[Any] | None]] = {}
        self._room = asyncio.Semaphore(AT_ONCE)
        self._warned: set[str] = set()

    async def once(self) -> list[Run[Any]]:
        try:
            tasks = await self._start_due()
            if tasks:
                await asyncio.wait(tasks)
            return [run for task in tasks if (run := task.result()) is not None]
        finally:
            await self._stop()

    async def forever(self, every: float) -> None:
        """Until the graph is drained."""
        try:
            while not self._app.draining:
                try:
                    await self._start_due()
                except StoreError as error:
                    logger.warning("Cannot look for runs to recover: %s", error)
                for _ in range(math.ceil(every / NOTICE)):
                    if not self._app.draining:
                        await asyncio.sleep(every / math.ceil(every / NOTICE))
            if self._tasks:
                await asyncio.wait(self._tasks.values())
        finally:
            await self._stop()

    async def _start_due(self) -> list[asyncio.Task[Run[Any] | None]]:
        store, started = self._app.stored().store, []
        for run_id in await store.due(self._app.name, time()):
            if run_id not in self._tasks and run_id not in store.live:
                await self._room.acquire()
                if self._app.draining:
                    break
                task = self._tasks[run_id] = asyncio.create_task(self._recover(run_id))
                started.append(task)
        return started

    async def _recover(self, run_id: str) -> Run[Any] | None:
        live = LiveRun(self._app, run_id, self._deps, None)
        live.recovering = True
        try:
            return await starting.resume(live)
        except RunBusy, NotFound:
            return None
        except FaninError as error:
            # One run's trouble must not keep the others waiting, nor fill the log on every round.
            if run_id not in self._warned:
                logger.warning("Recovering run %r: %r", run_id, live.redactor.text(str(error)))
            if not isinstance(error, RunFailed) and live.result is None:
                self._warned.add(run_id)
            return live.result
        finally:
            del self._tasks[run_id]
            self._room.release()

    async def _stop(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await outlast(tasks)
