"""When to try a step again, and how long to wait first."""

import random
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any
lazy from email.utils import mktime_tz, parsedate_tz

lazy import tenacity

from .errors import UNCATCHABLE, LoopLimit, QuestionExpired, Retryable
from .quantities import Seconds, is_count, is_duration, seconds

MAX_RETRY_AFTER = 300.0
"""A server that asks for a longer wait than this, and than `max_wait`, is not tried again."""

# By name, so that no client library has to be imported.
_LOST_CONNECTIONS = {
    "httpx": {"TimeoutException", "NetworkError", "RemoteProtocolError"},
    "httpx2": {"TimeoutException", "NetworkError", "RemoteProtocolError"},
    "aiohttp": {"ClientConnectionError", "ClientPayloadError"},
    "openai": {"APIConnectionError"},
    "anthropic": {"APIConnectionError"},
    "requests": {"ConnectionError", "Timeout", "ChunkedEncodingError"},
}


def is_error_type(value: object) -> bool:
    members = value if isinstance(value, tuple) else (value,)
    return all(isinstance(member, type) and issubclass(member, Exception) for member in members)


def transient(error: Exception) -> bool:
    """Timeouts, lost connections, HTTP 408, 429 and 5xx, and `Retryable`. Never a bug."""
    if isinstance(error, TimeoutError | ConnectionError | socket.gaierror | Retryable):
        return True
    if isinstance(error, ExceptionGroup):
        return all(map(transient, error.exceptions))
    if any(cls.__name__ in _LOST_CONNECTIONS.get(cls.__module__.partition(".")[0], ()) for cls in type(error).__mro__):
        return True
    for holder in (error, getattr(error, "response", None)):
        status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
        if isinstance(status, int):
            return status in (408, 429) or 500 <= status <= 599
    return False


@dataclass(frozen=True, slots=True)
class Retry:
    """Up to `attempts` tries in all. The nth wait is random, between 0 and `min(initial * 2**(n-1), max_wait)`.

    `on` is an exception type, a tuple of them, or a function that says whether an exception is worth another try.
    A `Retry-After` is waited out first.
    """

    attempts: int = 3
    initial: Seconds = 0.5
    max_wait: Seconds = 30
    on: type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool] = transient

    def problems(self) -> Iterator[str]:
        if not is_count(self.attempts):
            yield f"Retry's attempts must be a whole number from 1, not {self.attempts!r}"
        for name in ("initial", "max_wait"):
            if not is_duration(getattr(self, name), zero=True):
                yield f"Retry's {name} must be a number of seconds, not {getattr(self, name)!r}"
        if not is_error_type(self.on) and (isinstance(self.on, type) or not callable(self.on)):
            yield f"Retry's on must be an Exception type, a tuple of them or a function, not {self.on!r}"

    def covers(self, error: BaseException) -> bool:
        if not isinstance(error, Exception) or isinstance(error, (*UNCATCHABLE, LoopLimit, QuestionExpired)):
            return False
        if _retry_after(error) > max(MAX_RETRY_AFTER, seconds(self.max_wait)):
            return False
        on: Any = self.on
        return isinstance(error, on) if isinstance(on, type | tuple) else bool(on(error))

    def allows(self, attempt: int, error: BaseException) -> bool:
        """Whether another try follows the `attempt`th, which raised `error`."""
        return attempt < self.attempts and self.covers(error)

    def wait(self, attempt: int, error: BaseException, chance: float) -> float:
        """Seconds until that try. The caller draws `chance`, from 0 to 1, since a replay must draw the same."""
        most = min(seconds(self.initial) * 2.0 ** min(attempt - 1, 1000), seconds(self.max_wait))
        return _retry_after(error) + chance * most

    async def after[T](
        self,
        failure: Exception,
        attempt: Callable[[], Awaitable[T]],
        wait: Callable[[BaseException, float], Awaitable[None]],
    ) -> T:
        """Go on from a first attempt that raised `failure`. Tenacity costs several steps, so success never meets it."""
        first = True

        def give_up(_: object) -> None:
            raise failure  # Not `reraise=`, which loses an exception that is falsy.

        async def sleep(delay: float) -> None:
            await wait(failure, float(delay))

        async def next_attempt() -> T:
            nonlocal failure, first
            if first:
                first = False
                raise failure
            try:
                return await attempt()
            except Exception as error:
                failure = error
                raise

        retrying = tenacity.AsyncRetrying(
            stop=lambda state: not self.allows(state.attempt_number, failure),
            wait=lambda state: self.wait(state.attempt_number, failure, random.random()),
            sleep=sleep,
            retry_error_callback=give_up,
        )
        return await retrying(next_attempt)


def _retry_after(error: BaseException) -> float:
    if isinstance(error, Retryable):
        return error.after or 0.0
    headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
    text = (headers.get("Retry-After") or headers.get("retry-after")) if hasattr(headers, "get") and headers else None
    if text is None:
        return 0.0
    try:
        return max(0.0, float(text))
    except ValueError:
        moment = parsedate_tz(text)
        return max(0.0, mktime_tz(moment) - time.time()) if moment else 0.0
