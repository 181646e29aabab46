"""The calls that a node makes through its context.

A tool call is traced and recorded, and one that succeeded is not made again by the same step. An outside write goes
through the store's table of idempotency keys, which all runs share.
"""

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterator
from time import perf_counter, time
from typing import Any

from .deadline import Deadline
from .errors import BadWrite, KeyReused, StoreError
from .frozen import freeze, thaw
from .functions import Function, is_async
from .memo import fingerprint
from .stores.rows import Intention, Settlement, checked_name
from .threads import in_thread
from .tracing.errors import describe, printable
from .tracing.records import Intent, ToolCall, WriteStatus
lazy from .context import Context
lazy from .recorder import Recorder


class _Call:
    """Made, and ended, on the event loop."""

    def __init__(self, ctx: Context, name: str, identity: str) -> None:
        self._ctx = ctx
        self._name = printable(name)
        self._key = ctx._numbered(identity)
        self._started, self._began = time(), perf_counter()
        self._results = ctx._memo().results
        self.known = self._key in self._results
        hooks = ctx._execution.hooks
        if not self.known and hooks is not None and (recalled := hooks.recall(ctx, name, self._key)) is not None:
            self._keep(recalled[0])
            self.known = True

    def result(self) -> Any:
        return thaw(self._results[self._key])

    @contextlib.contextmanager
    def traced(self) -> Iterator[None]:
        spans = self._ctx._execution.spans
        with contextlib.nullcontext() if spans is None else spans.tool(self._name):
            yield

    def _keep(self, result: Any) -> None:
        # A frozen copy: the node may go on to change the result that it was given.
        kept = freeze(result, f"the result of {self._name}", {})
        self._record("done", None, kept)
        self._results[self._key] = kept

    async def succeeded(self, result: Any) -> None:
        self._keep(result)
        if (recorder := self._ctx._execution.recorder) is not None:
            await recorder.journal.committed()

    async def failed(self, error: BaseException) -> None:
        failed = isinstance(error, Exception)
        self._record("failed" if failed else "cancelled", describe(error) if failed else None, None)

    def _record(self, status: str, error: str | None, result: Any) -> None:
        call = ToolCall(self._name, status, self._started, perf_counter() - self._began, error)
        execution = self._ctx._execution
        if execution.recorder is not None:
            execution.recorder.called(execution.prefix, self._ctx._step, call, self._key, result)
        self._ctx._memo().tool_calls.append(call)


def _identity(ctx: Context, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    if not isinstance(name, str):
        raise BadWrite("must give ctx.call a name first: ctx.call('search', search, query).")
    return fingerprint((name, args, kwargs), ctx.deps)


def call(
    ctx: Context, name: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Awaitable[Any]:
    # Numbered now and not when awaited, so that parallel calls count in the order in which the node made them.
    return _call(_Call(ctx, name, _identity(ctx, name, args, kwargs)), functools.partial(fn, *args, **kwargs))


async def _call(made: _Call, fn: Callable[[], Any]) -> Any:
    if made.known:
        return made.result()
    try:
        with made.traced():
            result = fn() if is_async(fn) else await in_thread(fn)
            if inspect.isawaitable(result):
                result = await result
    except BaseException as error:
        await made.failed(error)
        raise
    await made.succeeded(result)
    return result


def call_from_thread(
    ctx: Context, name: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A sync tool runs in the node's own thread, where its connections were made."""
    identity = _identity(ctx, name, args, kwargs)

    async def begin() -> _Call:
        return _Call(ctx, name, identity)

    async def wait_for(result: Awaitable[Any]) -> Any:
        return await result

    made = ctx._from_thread(begin())
    if made.known:
        return made.result()
    try:
        with made.traced():
            result = fn(*args, **kwargs)
            if inspect.isawaitable(result):
                result = ctx._from_thread(wait_for(result))
    except Exception as error:
        ctx._from_thread(made.failed(error))
        raise
    ctx._from_thread(made.succeeded(result))
    return result


async def invoke(ctx: Context, fn: Callable[..., Any], args: tuple[Any, ...], timeout: float | None) -> Any:
    function = _function(fn, len(args)) if isinstance(fn, Hashable) else _function.__wrapped__(fn, len(args))
    deadline = None if timeout is None else Deadline(timeout, ctx._step, ctx._hold)
    try:
        return await (function(args, ctx) if function.is_async else function.in_thread(args, ctx))
    finally:
        if deadline is not None and deadline.close():
            ctx._execution.check_going(ctx._step)
            if ctx._execution.monitored is not None:
                ctx._execution.monitored.timeout(ctx._step)
            raise TimeoutError(f"A call of {ctx.node!r} took more than its timeout of {timeout:g} s.")


@functools.lru_cache(maxsize=512)
def _function(fn: Callable[..., Any], arguments: int) -> Function:
    return Function(fn, ("argument",) * arguments)


async def intend(ctx: Context, key: str, operation: str, arguments: Any) -> Intent:
    intention = Intention(checked_name("idempotency key", key), fingerprint((operation, arguments), ctx.deps), ctx.key)
    ctx._intention = intention
    await _recorder(ctx).intend(intention)
    assert intention.found is not None
    if intention.found_digest != intention.digest:
        raise KeyReused(
            f"{ctx.node!r} has an idempotency key that was used before, for another operation or other arguments."
            " That write may have been made; this one was not sent. Make the key differ whenever the write does, or"
            " narrow the arguments to what is sent."
        )
    return intention.found


async def settle(
    ctx: Context, key: str, operation: str, status: WriteStatus, external_id: str | None, error: BaseException | None
) -> None:
    started, reason = ctx._step.started, None if error is None else describe(error)
    digest = ctx._intention.digest if ctx._intention is not None and ctx._intention.key == key else None
    call = ToolCall(printable(operation), status, started, time() - started, reason, key, digest)
    recorder = _recorder(ctx)
    recorder.called(ctx._execution.prefix, ctx._step, call, key, None)
    ctx._memo().tool_calls.append(call)
    if (spans := ctx._execution.spans) is not None:
        spans.outside_write(call.tool, status)
    await recorder.settle(Settlement(key, status, external_id and printable(external_id)))


def _recorder(ctx: Context) -> Recorder:
    if ctx._execution.recorder is None:
        raise StoreError(f"{ctx.node!r} writes to the outside, which needs a store. Use compile(store=...).")
    return ctx._execution.recorder
