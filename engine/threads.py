"""The threads that run sync nodes.

Not `ThreadPoolExecutor`: it joins its threads at exit, so one node that overran its timeout would keep the process
alive, and such threads would use up its slots. Here a thread that was left behind is a daemon and holds no slot.
"""

import asyncio
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from types import CoroutineType
from typing import Any

MAX_THREADS = 1024
IDLE_SECONDS = 10.0


class _Job:
    __slots__ = ("args", "context", "fn", "future", "left", "running")

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.fn = fn
        self.args = args
        self.context = contextvars.copy_context()
        self.future: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.get_running_loop().create_future()
        self.running = self.left = False

    def run(self) -> tuple[Any, BaseException | None]:
        try:
            return self.context.run(self.fn, *self.args), None
        except BaseException as error:
            return None, error

    def finish(self, outcome: tuple[Any, BaseException | None]) -> None:
        if not self.future.done():
            self.future.set_result(outcome)
        else:
            _drop(outcome)


def _drop(outcome: tuple[Any, BaseException | None]) -> None:
    """A lambda around an async function gives a coroutine, which would warn that it was never awaited."""
    if isinstance(outcome[0], CoroutineType):
        outcome[0].close()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._free = self._queued = 0

    def submit(self, job: _Job) -> None:
        with self._lock:
            self._queued += 1
            self._jobs.put(job)
        self._grow()

    def leave(self, job: _Job) -> None:
        with self._lock:
            job.left = True
            self._threads -= job.running
        self._grow()

    def _grow(self) -> None:
        # One thread at a time, and each starts the next: quick jobs need few, and the loop never starts hundreds.
        if self._free:
            return
        with self._lock:
            if self._free or not self._queued or self._threads >= MAX_THREADS:
                return
            self._threads += 1
            self._free += 1
        try:
            threading.Thread(target=self._serve, name="fanin", daemon=True).start()
        except RuntimeError:
            with self._lock:
                self._threads -= 1
                self._free -= 1
                if not self._threads:
                    raise

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        try:
            job = self._jobs.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                if not self._queued:
                    self._threads -= 1
                    self._free -= 1
                return bool(self._queued)
        with self._lock:
            self._queued -= 1
            if job.left:
                return True
            job.running = True
            self._free -= 1
        if self._queued:
            self._grow()
        outcome = job.run()
        with self._lock:
            job.running = False
            if job.left:
                _drop(outcome)
                return False
            self._free += 1
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            job.future.get_loop().call_soon_threadsafe(job.finish, outcome)
        return True


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


async def in_thread(fn: Callable[..., Any], *args: Any) -> Any:
    """Call `fn` in a thread, with the caller's context variables. On a cancel the thread is left behind."""
    job = _Job(fn, args)
    try:
        _pool.submit(job)
        result, error = await job.future
    except BaseException:
        _pool.leave(job)
        if job.future.done() and not job.future.cancelled():
            _drop(job.future.result())
        raise
    if error is not None:
        raise error
    return result
