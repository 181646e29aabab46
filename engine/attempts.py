"""One step's attempts: its timeout, its retries, and its fallback or error edge."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine
from typing import Any

from opentelemetry import trace

from .context import Context
from .deadline import Deadline
from .errors import UNCATCHABLE, LoopLimit
from .functions import Function
from .routing import by_error
from .steps import LiveStep
from .streaming import Hold
from .subgraphs import run_subgraph
from .tracing.errors import describe
from .tracing.events import StepRetrying
from .tracing.records import Retried
from .workers import outlast
lazy from .execution import Execution

logger = logging.getLogger("fanin")


async def attempt(execution: Execution, step: LiveStep, function: Function, args: tuple[Any, ...]) -> Any:
    """Call a node's body or its fallback once, under the node's limit and timeout."""
    node, channel = step.node, execution.run.channel
    limit = node.limit if function is node.body else None
    if limit is not None:
        slot, step.slot = (
            step.slot or await execution.run.unless_drained(lambda: limit.take(execution.limit_key(step, limit))),
            None,
        )
    graph = node.graph if function is node.body else None
    ctx = Context(execution, step, in_attempt=True) if function.wants_ctx else None
    hold = None
    if channel is not None and (ctx is not None or graph is not None):
        hold = Hold(channel, execution.hold)
        if ctx is not None:
            ctx._hold = hold
    deadline = None if node.timeout is None or node.outside else Deadline(node.timeout, step, hold)
    if ctx is not None:
        ctx._deadline = deadline
    try:
        if execution.hooks is not None and function is node.body:
            ctx = ctx or Context(execution, step, in_attempt=True)
            return await execution.hooks.attempt(ctx, lambda: _call(execution, step, function, args, ctx, hold))
        return await _call(execution, step, function, args, ctx, hold)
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
            if ctx._pause is not None:  # Even if the node caught it, or a task group wrapped it.
                raise ctx._pause
        # Whatever the node made of the cancel, be it a result or another error, it was too late.
        if expired and node.timeout is not None:
            if execution.spans is not None:
                execution.spans.timeout(trace.get_current_span(), len(step.retries) + 1, node.timeout)
            if execution.monitored is not None:
                execution.monitored.timeout(step)
            raise TimeoutError(f"{node.name!r} took more than its timeout of {node.timeout:g} s.")


def _call(
    execution: Execution,
    step: LiveStep,
    function: Function,
    args: tuple[Any, ...],
    ctx: Context | None,
    hold: Hold | None,
) -> Awaitable[Any]:
    if step.node.graph is not None and function is step.node.body:
        return run_subgraph(execution, step, step.node.graph, hold)
    running: Coroutine[Any, Any, Any] = function(args, ctx) if function.is_async else function.in_thread(args, ctx)
    return running if hold is None else hold.pace(running)


async def recover(execution: Execution, step: LiveStep, args: tuple[Any, ...], error: Exception) -> Any:
    """After a first attempt raised `error`: a later attempt's result, the fallback's, or None for the error edge."""
    node = step.node

    async def back_off(error: BaseException, delay: float) -> None:
        execution.check_going(step)
        if execution.spans is not None:
            execution.spans.retry(trace.get_current_span(), len(step.retries) + 1, error, delay)
        if execution.monitored is not None:
            execution.monitored.retry(step, error, delay)
        if execution.run.channel is not None:
            event = StepRetrying(execution.prefix + step.id, node.name, len(step.retries) + 1, describe(error), delay)
            execution.run.channel.put(event)
        step.retries = [*step.retries, Retried(describe(error), delay)]
        await execution.run.unless_drained(
            lambda: (execution.hooks.back_off if execution.hooks else asyncio.sleep)(delay)
        )

    if node.retry is not None:
        try:
            return await node.retry.after(error, lambda: attempt(execution, step, node.body, args), back_off)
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
    reason = execution.run.redactor.text(describe(error))
    logger.warning("Step %s of run %r used its fallback after %r", execution.prefix + step.id, execution.run.id, reason)
    return result
