"""One step's attempts: its timeout, its retries, and its fallback or error edge."""

from __future__ import annotations

import asyncio
import inspect
import logging
from typing import TYPE_CHECKING, Any, cast

from opentelemetry import trace

from .context import Context
from .errors import UNCATCHABLE, LoopLimit
from .functions import Function
from .routing import by_error
from .steps import LiveStep
from .streaming import Hold
from .subgraphs import run_subgraph
from .threads import in_thread
from .tracing.errors import describe
from .tracing.events import StepRetrying
from .tracing.records import Retried
from .workers import outlast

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

    __slots__ = ("_cancels", "_credited", "_hold", "_step", "_task", "_timer")

    def __init__(self, seconds: float, step: LiveStep, hold: Hold | None) -> None:
        self._task = cast("asyncio.Task[Any]", asyncio.current_task())
        self._timer = self._task.get_loop().call_later(seconds, self._expire)
        self._step = step
        self._hold = hold
        self._credited = 0.0
        self._cancels = 0

    def _expire(self) -> None:
        held = 0.0 if self._hold is None or self._cancels else self._hold.seconds - self._credited
        if held > 0:  # A slow reader is not the node's fault.
            self._credited += held
        else:
            self._step.expired = True
            self._cancels += 1
            self._task.cancel()
        self._timer = self._task.get_loop().call_later(held or CLEANUP_SECONDS, self._expire)

    def close(self) -> bool:
        """Whether it expired."""
        self._timer.cancel()
        self._step.expired = False
        for _ in range(self._cancels):
            self._task.uncancel()
        return self._cancels > 0


async def attempt(execution: Execution, step: LiveStep, function: Function, args: tuple[Any, ...]) -> Any:
    """Call a node's body or its fallback once, under the node's limit and timeout."""
    node, channel = step.node, execution.run.channel
    limit = node.limit if function is node.body else None
    if limit is not None:
        slot, step.slot = step.slot or await limit.take(limit.key(args[0])), None
    graph = node.graph if function is node.body else None
    ctx = Context(execution, step) if function.wants_ctx else None
    hold = None
    if channel is not None and (ctx is not None or graph is not None):
        hold = Hold(channel, execution.hold)
        if ctx is not None:
            ctx._hold = hold
    deadline = None if node.timeout is None else Deadline(node.timeout, step, hold)
    try:
        if graph is not None:
            return await run_subgraph(execution, step, graph, hold)
        result = function(args, ctx) if function.is_async else await in_thread(function, args, ctx)
        if hold is not None and inspect.iscoroutine(result):
            return await hold.pace(result)
        if function.is_async or (result is not None and type(result) is not dict and inspect.isawaitable(result)):
            return await result
        return result
    finally:
        expired = deadline is not None and deadline.close()
        if limit is not None:
            limit.release(slot)
        if ctx is not None:
            ctx._over = True
            if ctx._tasks:
                for task in ctx._tasks:
                    task.cancel()
                await outlast(ctx._tasks)
        # Whatever the node made of the cancel, be it a result or another error, it was too late.
        if expired and node.timeout is not None:
            if execution.spans is not None:
                execution.spans.timeout(trace.get_current_span(), len(step.retries) + 1, node.timeout)
            raise TimeoutError(f"{node.name!r} took more than its timeout of {node.timeout:g} s.")


async def recover(execution: Execution, step: LiveStep, args: tuple[Any, ...], error: Exception) -> Any:
    """After a first attempt raised `error`: a later attempt's result, the fallback's, or None for the error edge."""
    node = step.node

    async def waiting(error: BaseException, delay: float) -> None:
        execution.check_going(step)
        if execution.spans is not None:
            execution.spans.retry(trace.get_current_span(), len(step.retries) + 1, error, delay)
        if execution.run.channel is not None:
            event = StepRetrying(execution.prefix + step.id, node.name, len(step.retries) + 1, describe(error), delay)
            execution.run.channel.put(event)
        step.retries = [*step.retries, Retried(describe(error), delay)]

    if node.retry is not None:
        try:
            return await node.retry.after(error, lambda: attempt(execution, step, node.body, args), waiting)
        except Exception as last:
            error = last
    execution.check_going(step)
    if isinstance(error, UNCATCHABLE):
        raise error
    if by_error(step, error):
        return None
    if node.fallback is None or isinstance(error, LoopLimit):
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
