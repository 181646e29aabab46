"""Running a coroutine from code that has no event loop.

Each thread keeps its loop between calls. A new loop costs more than a small run, and clients in `deps` hold
connections that belong to the loop that opened them.
"""

import asyncio
import contextvars
import os
import threading
import weakref
from collections.abc import Coroutine
from typing import Any

from .errors import BadInput

_local = threading.local()


class _Loop:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.inner: _Loop | None = None
        self.loop = asyncio.new_event_loop()
        weakref.finalize(self, _close, self.loop, self.pid)


def _close(loop: asyncio.AbstractEventLoop, pid: int) -> None:
    # After a fork the loop's selector still belongs to the parent.
    if pid == os.getpid() and not loop.is_running():
        loop.close()


def block_on[T](call: Coroutine[Any, Any, T], instead: str) -> T:
    if asyncio._get_running_loop() is not None:
        call.close()
        raise BadInput(f"This call would block the event loop that is running here. Use `{instead}`.")
    kept: _Loop | None = getattr(_local, "kept", None)
    if kept is None or kept.pid != os.getpid():
        kept = _local.kept = _Loop()
    while kept.loop.is_running():  # Further up this thread's stack: see `outside_the_loop`.
        kept.inner = kept = kept.inner or _Loop()
    return run_on(kept.loop, call)


def run_on[T](loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, T]) -> T:
    task = loop.create_task(call, context=contextvars.copy_context())
    try:
        return loop.run_until_complete(task)
    finally:
        if not task.done():  # Ctrl-C: stop the run in order, as a cancel would.
            task.cancel()
            loop.run_until_complete(asyncio.gather(task, return_exceptions=True))


class outside_the_loop:
    """Hides this thread's running loop and task from blocking code, which may then run a loop of its own."""

    def __enter__(self) -> None:
        loop = self._loop = asyncio._get_running_loop()
        self._task = None if loop is None else asyncio.current_task(loop)
        if self._task is not None:
            asyncio._leave_task(self._task.get_loop(), self._task)
        asyncio._set_running_loop(None)

    def __exit__(self, *exception: object) -> None:
        asyncio._set_running_loop(self._loop)
        if self._task is not None:
            asyncio._enter_task(self._task.get_loop(), self._task)
