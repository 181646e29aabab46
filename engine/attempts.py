"""One step's attempts: its timeout, its retries, and its fallback or error edge."""

from __future__ import annotations

import asyncio
import inspect
import logging
from typing import TYPE_CHECKING, Any, cast

from opentelemetry import trace

from .context import Context
from .errors import BadWrite
from .functions import Function
from .routing import by_error
from .steps import LiveStep
from .threads import in_thread
from .tracing.errors import describe
from .tracing.records import Retried

if TYPE_CHECKING:
    from .execution import Execution

logger = logging.getLogger("fanin")

CLEANUP_SECONDS = 1.0
"""How long a node that has timed out may spend in `except` and `finally` before it is cancelled again."""


class Deadline:
    """Cancels the current task after `seconds`.

    `asyncio.timeout` cancels once, so a node that swallows the cancel runs on. An anyio scope cancels every await, so
    a node cannot close its connections. This leaves time to clean up, and then insists.
    """

    __slots__ = ("_task", "_timer", "cancels")

    def __init__(self, seconds: float) -> None:
        self._task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._timer = self._task.get_loop().call_later(seconds, self._expire)
        self.cancels = 0

    def _expire(self) -> None:
        self.cancels += 1
        self._task.cancel()
        self._timer = self._task.get_loop().call_later(CLEANUP_SECONDS, self._expire)

    def close(self) -> bool:
        """Whether it expired, and nothing else has cancelled the task."""
        self._timer.cancel()
        for _ in range(self.cancels):
            self._task.uncancel()
        return self.cancels > 0 and not self._task.cancelling()


async def attempt(execution: Execution, step: LiveStep, function: Function, args: tuple[Any, ...]) -> Any:
    """Call a node's body or its fallback once, under the node's timeout."""
    ctx = Context(execution, step) if function.wants_ctx else None
    seconds = step.node.timeout
    deadline = None if seconds is None else Deadline(seconds)
    try:
        if function.is_async:
            return await function(args, ctx)
        result = await in_thread(function, args, ctx)
        return (
            await result if result is not None and type(result) is not dict and inspect.isawaitable(result) else result
        )
    finally:
        # Whatever the node made of the cancel, be it a result or another error, it was too late.
        if deadline is not None and deadline.close():
            assert seconds is not None
            if execution.spans is not None:
                execution.spans.timeout(trace.get_current_span(), len(step.retries) + 1, seconds)
            raise TimeoutError(f"{step.node.name!r} took more than its timeout of {seconds:g} s.")


async def recover(execution: Execution, step: LiveStep, args: tuple[Any, ...], error: Exception) -> Any:
    """After a first attempt raised `error`: a later attempt's result, the fallback's, or None for the error edge."""
    node = step.node

    async def waiting(error: BaseException, delay: float) -> None:
        execution.check_going()
        if execution.spans is not None:
            execution.spans.retry(trace.get_current_span(), len(step.retries) + 1, error, delay)
        step.retries = [*step.retries, Retried(describe(error), delay)]

    if node.retry is not None:
        try:
            return await node.retry.after(error, lambda: attempt(execution, step, node.body, args), waiting)
        except Exception as last:
            error = last
    execution.check_going()
    if isinstance(error, BadWrite):
        raise error
    if by_error(step, error):
        return None
    if node.fallback is None:
        raise error
    result = node.fallback
    if isinstance(result, Function):
        try:
            result = await attempt(execution, step, result, (*args, error))
        except Exception as second:
            second.add_note(f"Raised by the fallback, after {describe(error)}")
            raise
    step.status, step.error = "degraded", error
    logger.warning(
        "Step %s of run %r used its fallback after %r", execution.prefix + step.id, execution.run.id, describe(error)
    )
    return result
