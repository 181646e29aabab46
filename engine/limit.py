"""Concurrency and rate limits, shared by any runs, threads and event loops of one process.

Each key has a *lane*: its count of holders, its bucket of tokens and its queue. A slot goes straight to the head of the
queue, so nobody can barge in. Only the head keeps a timer for the next token.
"""

import asyncio
import contextlib
import math
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from .errors import BadInput, Overloaded
from .quantities import Seconds, is_count, is_duration, seconds

TIMER_SLACK = 0.005
"""Timers fire late. A bucket holds this many seconds of tokens at least, so that a high rate is still reached."""


@dataclass(slots=True, eq=False)
class _Waiter:
    cost: float
    wake: asyncio.Future[None]
    granted: bool = False
    timing: bool = False

    def nudge(self) -> None:
        if not self.wake.done():
            self.wake.set_result(None)

    def nudge_from_anywhere(self) -> None:
        loop = self.wake.get_loop()
        if asyncio._get_running_loop() is loop:
            self.nudge()
        else:
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                loop.call_soon_threadsafe(self.nudge)


@dataclass(slots=True, eq=False)
class Lane:
    key: Hashable
    tokens: float
    stamp: float
    holders: int = 0
    waking: int = 0
    """How many have been granted a slot and have not run since."""
    waiters: OrderedDict[_Waiter, None] = field(default_factory=OrderedDict)


class Limit:
    """At most `concurrency` at once and `per_second` starts a second, among all that are given this object.

    `burst` starts may come at once after a quiet spell. `per(state)` gives each key, such as a user, its own limit.
    At a run's entry, a wait longer than `max_wait` is refused with `Overloaded`.
    """

    def __init__(
        self,
        *,
        concurrency: int | None = None,
        per_second: float | None = None,
        burst: int = 1,
        per: Callable[[Any], Hashable] | None = None,
        max_wait: Seconds | None = None,
    ) -> None:
        for wrong, problem in (
            (concurrency is None and per_second is None, "needs concurrency= or per_second="),
            (concurrency is not None and not is_count(concurrency), "takes a whole number from 1 as concurrency"),
            (per_second is not None and not is_duration(per_second), "takes a number above 0 as per_second"),
            (not is_count(burst), "takes a whole number from 1 as burst"),
            (per is not None and not callable(per), "takes a function of the state as per"),
            (max_wait is not None and not is_duration(max_wait, zero=True), "takes seconds as max_wait"),
        ):
            if wrong:
                raise BadInput(f"A Limit {problem}.")
        self.concurrency = concurrency
        self.per_second = per_second
        self.per = per
        self.max_wait = None if max_wait is None else seconds(max_wait)
        self._capacity = max(burst, (per_second or 0) * TIMER_SLACK)
        self._lock = threading.RLock()  # Reentrant, since the collector may finalise a waiter at any point.
        self._lanes: dict[Hashable, Lane] = {}
        self._idle: OrderedDict[Lane, None] = OrderedDict()

    def __repr__(self) -> str:
        return f"Limit(concurrency={self.concurrency}, per_second={self.per_second})"

    @contextlib.asynccontextmanager
    async def hold(self, key: Hashable = None, *, cost: float = 1) -> AsyncIterator[None]:
        """Take a slot, and `cost` tokens, for a part of a node's own work."""
        lane = await self.take(key, cost)
        try:
            yield
        finally:
            self.release(lane)

    def key(self, state: Any) -> Hashable:
        key = None if self.per is None else self.per(state)
        hash(key)
        return key

    def try_take(self, key: Hashable) -> Lane | None:
        with self._lock:
            lane = self._lane(key)
            return lane if not lane.waiters and not lane.waking and self._grant(lane, 1) else None

    async def enter(self, key: Hashable, patience: float | None = None) -> Lane:
        """`take`, or refuse what would wait longer than `max_wait` or `patience`."""
        most = min((wait for wait in (self.max_wait, patience) if wait is not None), default=None)
        with self._lock:
            lane = self._lane(key)
            if not lane.waiters and self._grant(lane, 1):
                return lane
            delay = self._delay(lane, len(lane.waiters) + 1)
        if most is None or (most and delay <= most):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(most):
                    return await self.take(key)
            with self._lock:
                delay = self._delay(lane, len(lane.waiters) + 1)
        delay = delay or 1.0  # Nobody knows when a holder will finish.
        raise Overloaded(f"The run was refused by its {self!r}. Try again in {delay:.3g} s.", after=delay)

    async def take(self, key: Hashable, cost: float = 1) -> Lane:
        loop = asyncio.get_running_loop()
        waiter = _Waiter(cost, loop.create_future())
        with self._lock:
            lane = self._lane(key)
            lane.waiters[waiter] = None
            contended = lane.waking > 0
        try:
            while (delay := self._look(lane, waiter)) is not None:
                timer = None if delay == math.inf else loop.call_later(delay, waiter.nudge)
                try:
                    await waiter.wake
                finally:
                    if timer is not None:
                        timer.cancel()
                waiter.wake, contended = loop.create_future(), False
            if contended:
                await asyncio.sleep(0)  # Let those who were granted before get their next turn too.
        except BaseException:
            with self._lock:
                lane.waiters.pop(waiter, None)
                lane.holders -= waiter.granted
                self._serve(lane)
            raise
        finally:
            with self._lock:
                lane.waking -= waiter.granted
        return lane

    def release(self, lane: Lane) -> None:
        with self._lock:
            lane.holders -= 1
            self._serve(lane)

    def _look(self, lane: Lane, waiter: _Waiter) -> float | None:
        """None if `waiter` has its slot, or else how long it may sleep."""
        with self._lock:
            waiter.timing = True
            self._serve(lane)
            if waiter.granted:
                return None
            waiter.timing = next(iter(lane.waiters)) is waiter and lane.holders != self.concurrency
            return self._delay(lane, min(waiter.cost, self._capacity)) if waiter.timing else math.inf

    def _serve(self, lane: Lane) -> None:
        while lane.waiters:
            head = next(iter(lane.waiters))
            if not self._grant(lane, head.cost):
                if not head.timing and lane.holders != self.concurrency:
                    head.timing = True
                    head.nudge_from_anywhere()
                return
            del lane.waiters[head]
            head.granted = True
            lane.waking += 1
            head.nudge_from_anywhere()
        if not lane.holders:
            self._idle[lane] = None
            self._forget_idle()

    def _grant(self, lane: Lane, cost: float) -> bool:
        # A cost beyond the bucket's size takes a full bucket and leaves a debt.
        if lane.holders == self.concurrency or self._delay(lane, min(cost, self._capacity)):
            return False
        lane.tokens -= cost
        lane.holders += 1
        self._idle.pop(lane, None)
        return True

    def _delay(self, lane: Lane, tokens: float) -> float:
        """Seconds until the bucket has `tokens`."""
        if self.per_second is None:
            return 0.0
        now = monotonic()
        lane.tokens = min(self._capacity, lane.tokens + (now - lane.stamp) * self.per_second)
        lane.stamp = now
        return max(0.0, (tokens - lane.tokens) / self.per_second)

    def _lane(self, key: Hashable) -> Lane:
        if key not in self._lanes:
            self._forget_idle()
            self._lanes[key] = Lane(key, self._capacity, monotonic())
        return self._lanes[key]

    def _forget_idle(self) -> None:
        """A lane whose bucket has filled again is as good as a new one."""
        while self._idle:
            lane = next(iter(self._idle))
            if not lane.waiters:
                if self._delay(lane, self._capacity):
                    return
                del self._lanes[lane.key]
            del self._idle[lane]
