"""What a node learns about its step, and can do in it, through a parameter named `ctx`.

A sync node holds its context in another thread. Whatever touches the run is then handed to the event loop.
"""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from . import calls, questions, renaming
from .deadline import Deadline
from .errors import BadWrite, FailedItem, ItemsFailed
from .frozen import freeze
from .hooks import Hooks
from .memo import Memo
from .quantities import Seconds
from .steps import LiveStep, Suspended
from .stores.rows import Intention
from .streaming import READY, Hold
from .tracing.errors import describe
from .tracing.events import Emitted
from .tracing.names import listed
from .tracing.records import Intent, Usage, WriteStatus
lazy from .execution import Execution


class Context[Deps = Any]:
    """One attempt of one step. `Context[Desk]` tells a type checker what `deps` is."""

    _over = False
    _hold: Hold | None = None
    _deadline: Deadline | None = None
    _tasks: set[asyncio.Task[Any]] | None = None
    _counts: Counter[str] | None = None
    _intention: Intention | None = None
    _pause: Suspended | None = None

    def __init__(self, execution: Execution, step: LiveStep, *, in_attempt: bool = False) -> None:
        self._in_attempt = in_attempt
        self._execution = execution
        self._step = step
        self.attempt: int = len(step.retries) + 1
        """1 for the first try."""

    @property
    def run_id(self) -> str:
        return self._execution.run.id

    @property
    def step_id(self) -> str:
        return self._execution.prefix + self._step.id

    @property
    def node(self) -> str:
        return self._step.node.name

    @property
    def deps(self) -> Deps:
        """What the caller passed as `deps`: the place for clients and connections."""
        deps: Deps = self._execution.run.deps
        return deps

    @property
    def key(self) -> str:
        """An idempotency key: the same in every attempt and resume of this step, and in no other step."""
        run = self._execution.run
        identity = ascii((run.graph, run.id, renaming.first_id(self.step_id, run.renames)))
        return hashlib.sha256(identity.encode()).hexdigest()[:32]

    @property
    def error(self) -> BaseException | None:
        """In a node that was reached by an error edge, what was raised. Failed items come as one `ItemsFailed`."""
        return next(iter(self.errors.values()), None)

    @property
    def errors(self) -> dict[str, BaseException]:
        """The same by step id, for when several parallel steps took their error edge to this node."""
        errors: dict[str, BaseException] = {}
        for step in self._step.arrivals:
            failed = [
                FailedItem(item.position, item.args[-1], item.error)
                for item in step.items or ()
                if item.status == "failed" and item.args and item.error and self.node in item.next
            ]
            if failed:
                positions = listed(item.position for item in failed)
                message = f"Items {positions} of {step.id!r} failed, the first with {describe(failed[0].error)}"
                errors[step.id] = ItemsFailed(message, failed)
            elif step.status == "failed" and step.error is not None and step.items is None:
                errors[step.id] = step.error
        return errors

    @property
    def usage(self) -> Usage:
        """All that the run's steps have reported so far."""
        return self._execution.run.usage

    def emit(self, data: Any) -> Awaitable[None]:
        """Send `data` to whoever streams the run.

        If the reader is slow, a sync node is held here, and an async node at its next await. One that emits much
        between awaits can await this too.
        """
        channel = self._execution.run.channel
        if channel is None or self._over:
            return READY
        if type(data) in (list, dict):
            data = freeze(data, "the emitted data", {})  # As it is now, whenever it is read.
        if not self._on_loop():
            self._from_thread(self._emit_and_wait(data))
            return READY
        channel.put(Emitted(self.step_id, self.node, self.attempt, data))
        return READY if self._hold is None else self._hold

    def call[**P](self, name: str, fn: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Call a tool, async or not: `await ctx.call(...)`, or without `await` in a sync node.

        The call is traced. If it succeeds, its result is recorded, and a later attempt that makes the same call gets
        that instead. A call is known by its name, its arguments and its count among equal calls.
        """
        if self._on_loop():
            return calls.call(self, name, fn, args, kwargs)
        if asyncio._get_running_loop() is not None:  # A sync node with a loop of its own.
            return asyncio.to_thread(calls.call_from_thread, self, name, fn, args, kwargs)
        return calls.call_from_thread(self, name, fn, args, kwargs)

    def ask(
        self,
        value: Any,
        *,
        type: Any = Any,
        assignee: str | None = None,
        timeout: Seconds | None = None,
        default: Any = questions.NO_DEFAULT,
        suggestion: Any = None,
    ) -> Any:
        """Pause this step until `value` is answered, and give the answer. The node then runs again from its top.

        An answer that is no `type` is refused. After `timeout` seconds this gives `default`, or else raises
        `QuestionExpired`. `suggestion` is shown to the person.
        """
        return questions.ask(self, value, type, assignee, timeout, default, suggestion)

    async def invoke(self, fn: Callable[..., Any], /, *args: Any, timeout: float | None = None) -> Any:
        """Call `fn` as a node is called: in a thread if it is sync, and with this context if it has a parameter `ctx`.

        For ready-made nodes that take functions. Nothing is recorded.
        """
        return await calls.invoke(self, fn, args, timeout)

    async def intend(self, key: str, operation: str, arguments: Any) -> Intent:
        """Commit that this step is about to make an outside write, and learn whether anyone has tried it before.

        Send only if the status is "new", and then `settle`. Raises `KeyReused` if the key had other arguments.
        """
        return await calls.intend(self, key, operation, arguments)

    async def settle(
        self,
        key: str,
        operation: str,
        status: WriteStatus,
        external_id: str | None = None,
        error: BaseException | None = None,
    ) -> None:
        """Commit how an outside write went. "failed" frees the key to be sent again, so it must be certain."""
        await calls.settle(self, key, operation, status, external_id, error)

    @property
    def timeout(self) -> float | None:
        """The node's `timeout`, in seconds."""
        return self._step.node.timeout

    def untimed(self) -> contextlib.AbstractContextManager[None]:
        """In an async node, a block whose time is not part of the `timeout`: a wait in a queue."""
        return contextlib.nullcontext() if self._deadline is None else self._deadline.paused()

    @property
    def reads(self) -> frozenset[str] | None:
        """The node's `reads`. None if it sees every field."""
        return self._step.node.reads

    @property
    def hooks(self) -> Hooks:
        """A node that writes to the outside makes its requests through `hooks.outside`, so that tests can stand in."""
        return self._execution.hooks or Hooks()

    def masked(self, text: str) -> str:
        """`text` fit for a log: without the run's secrets, and anything that the filter recognises."""
        return self._execution.run.redactor.text(text)

    def will_retry(self, error: Exception) -> bool:
        """Whether raising `error` now would lead to another attempt."""
        retry = self._step.node.retry
        return retry is not None and retry.allows(self.attempt, error)

    def report(self, *, input_tokens: int = 0, output_tokens: int = 0, cost: float = 0.0) -> None:
        """Add to the step's and the run's `usage`. What a failed attempt has spent counts too."""
        if not all(type(count) is int and 0 <= count < 2**53 for count in (input_tokens, output_tokens)):
            raise BadWrite("reported tokens that are not whole numbers from 0.")
        if not 0 <= float(cost) < math.inf:
            raise BadWrite("reported a cost that is not a number from 0.")
        usage = Usage(input_tokens, output_tokens, float(cost))
        if self._on_loop():
            self._add(usage)
        elif not self._over:
            self._execution.run.loop.call_soon_threadsafe(self._add, usage)

    # The rest is for the engine.

    def _add(self, usage: Usage) -> None:
        self._memo().usage += usage
        self._execution.run.usage += usage

    def _memo(self) -> Memo:
        if self._step.memo is None:
            self._step.memo = Memo()
        return self._step.memo

    def _numbered(self, fingerprint: str) -> str:
        """`fingerprint` with its count among equal ones in this attempt."""
        if self._counts is None:
            self._counts = Counter()
        self._counts[fingerprint] += 1
        return f"{fingerprint}:{self._counts[fingerprint]}"

    async def _emit_and_wait(self, data: Any) -> None:
        await self.emit(data)

    def _on_loop(self) -> bool:
        return asyncio._get_running_loop() is self._execution.run.loop

    def _from_thread[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the loop, in a task that ends with the attempt. A thread that was left behind is cancelled."""
        outcome: concurrent.futures.Future[asyncio.Task[T] | None] = concurrent.futures.Future()

        def start() -> None:
            if self._over:
                outcome.set_result(None)
                return
            task = asyncio.create_task(work)
            tasks = self._tasks = self._tasks or set()
            tasks.add(task)
            task.add_done_callback(tasks.discard)
            task.add_done_callback(outcome.set_result)

        ended = None
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            if not self._over:
                self._execution.run.loop.call_soon_threadsafe(start)
                ended = outcome.result()
        if ended is None:
            work.close()
            raise asyncio.CancelledError
        return ended.result()
