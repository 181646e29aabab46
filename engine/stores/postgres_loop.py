"""An event loop in a thread of its own.

Connections belong to one loop, and a store serves many. Here its heartbeat also goes on while a step blocks theirs.
"""

import asyncio
import concurrent.futures
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from ..errors import StoreError


class LoopThread:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._accepting, self._gate = True, threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="fanin-postgres", daemon=True)
        self._thread.start()

    def submit[T](self, work: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> asyncio.Future[T]:
        """`work` goes on to its end even if the future is cancelled, so no statement is cut in half."""
        if self._pid != os.getpid():
            raise StoreError("A PostgresStore cannot be used across a fork. Open one in each process.")
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        async def do() -> None:
            try:
                outcome.set_result(await work(*args))
            except Exception as error:
                outcome.set_exception(error)

        def start() -> None:
            self._tasks.add(task := self._loop.create_task(do()))
            task.add_done_callback(self._tasks.discard)

        with self._gate:
            if not self._accepting:
                raise StoreError("The store has been closed.")
            self._loop.call_soon_threadsafe(start, context=contextvars.Context())
        return asyncio.wrap_future(outcome)

    async def end(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Finish what was submitted, do `last`, and end the thread."""
        if self._pid != os.getpid():
            return

        async def wind_up() -> None:
            with self._gate:
                self._accepting = False
            await asyncio.sleep(0)  # What got through the gate has now started.
            await asyncio.gather(*self._tasks - {asyncio.current_task()})
            await last()
            await self._loop.shutdown_default_executor()

        try:
            await self.submit(wind_up)
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def _serve(self) -> None:
        try:
            self._loop.run_forever()
        finally:
            self._loop.close()
