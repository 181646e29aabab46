"""A timeout that lets a node clean up, and that a node cannot ignore."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any, cast

from .steps import LiveStep
from .streaming import Hold

CLEANUP_SECONDS = 1.0
"""How long a node that has timed out may spend in `except` and `finally` before it is cancelled again."""


class Deadline:
    """Cancels the current task after `seconds`.

    `asyncio.timeout` cancels once, so a node that swallows the cancel runs on. An anyio scope cancels every await, so
    a node cannot close its connections. This leaves time to clean up, and then insists.
    """

    __slots__ = ("_cancels", "_credited", "_due", "_hold", "_pauses", "_step", "_task", "_timer")

    def __init__(self, seconds: float, step: LiveStep, hold: Hold | None) -> None:
        self._task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._arm(seconds)
        self._step = step
        self._hold = hold
        self._credited = 0.0
        self._cancels = self._pauses = 0

    def _arm(self, seconds: float) -> None:
        loop = self._task.get_loop()
        self._timer, self._due = loop.call_later(seconds, self._expire), loop.time() + seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock, unless it has run out. While it stands, `_due` is the time that is left."""
        if self._cancels:
            yield
            return
        if not self._pauses:
            self._timer.cancel()
            self._due -= self._task.get_loop().time()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._arm(self._due)

    def _expire(self) -> None:
        held = 0.0 if self._hold is None or self._cancels else self._hold.seconds - self._credited
        if held > 0:  # A slow reader is not the node's fault.
            self._credited += held
        else:
            self._step.expired = True
            self._cancels += 1
            self._task.cancel()
        self._arm(held or CLEANUP_SECONDS)

    def close(self) -> bool:
        """Whether it expired."""
        self._timer.cancel()
        self._step.expired = False
        self._pauses += 1  # A pause that ends later must not start the clock.
        for _ in range(self._cancels):
            self._task.uncancel()
        return self._cancels > 0
