"""A run for as long as this process has it: its span, what can stop it, and how it ends."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from time import perf_counter
from typing import Any

from opentelemetry import context as otel
from opentelemetry.trace import set_span_in_context

from .errors import BadAnswer, BadInput, GraphChanged, MergeError, NotFound, RunBusy, RunFailed, StoreError
from .execution import Execution
from .frozen import Watched, check_unchanged, watch_latest
from .limited import Limited
from .past import Past
from .quantities import Seconds, is_duration, seconds
from .renaming import Renames
from .replay import Mismatch
from .run import Run
from .schema import Values, Writes
from .steps import Suspended
from .stores.commits import Refused
from .stores.rows import Standing
from .streaming import Channel
from .tracing import logs
from .tracing.errors import FaninError, describe
from .tracing.logs import StepLog
from .tracing.metrics import Instruments, instruments
from .tracing.records import Usage
from .tracing.redaction import Redactor
from .tracing.spans import Spans, tracer_of
from .workers import Workers, outlast
lazy from .app import App
lazy from .reading import Reading
lazy from .recorder import Recorder

_NO_USAGE = Usage()
_DONE = Standing("done")


class LiveRun:
    """What all the steps of one run share. While it is entered, no other caller in this process can have the run."""

    loop: asyncio.AbstractEventLoop
    recorder: Recorder | None = None
    spans: Spans | None = None
    log: StepLog | None = None
    meters: Instruments | None = None
    trace_id: str | None = None
    channel: Channel | None = None
    result: Run[Any] | None = None
    usage = _NO_USAGE
    renames: Sequence[Renames] = ()
    refusals: tuple[str, ...] = ()
    """Of answers, by the nodes that asked."""
    recovering = False
    queued = 0.0
    """Seconds spent at the entry."""
    _cancelled = False
    _redactor: Redactor | None = None
    _waits: set[asyncio.Task[Any]] | None = None
    _workers: Workers[Any] | None = None
    _watchers: tuple[Callable[[], object], ...] | None = ()

    def __init__(self, app: App[Any], run_id: str, deps: Any, timeout: Seconds | None) -> None:
        if timeout is not None and not is_duration(timeout):
            raise BadInput(f"A run's timeout is a number of seconds above 0, not {timeout!r}.")
        self.app = app
        self.graph = app.plan.name
        self.id = run_id
        self.deps = deps
        self.timeout = timeout
        self.draining = False
        self.watched: Watched = {}
        self.limited: set[Limited] = set()

    @property
    def redactor(self) -> Redactor:
        if self._redactor is None:
            self._redactor = Redactor(self.app.plan.secrets)
        return self._redactor

    def __enter__(self) -> None:
        self.loop = asyncio.get_running_loop()
        archive = self.app.archive
        if archive is not None and archive.store.live.setdefault(self.id, self) is not self:
            raise RunBusy(f"Run {self.id!r} is being run by another caller.", self.id)
        self.app.live.add(self)
        self.draining = self.app.draining  # After the line above, so that a drain in another thread cannot miss it.

    def __exit__(self, *exception: object) -> None:
        self.app.live.discard(self)
        if self.app.archive is not None:
            del self.app.archive.store.live[self.id]
        watchers, self._watchers, self._workers = self._watchers or (), None, None
        for watcher in watchers:
            watcher()

    # Others call these on the run's loop.

    def drain(self) -> None:
        """Start no more steps."""
        self.draining = True
        for limited in self.limited:
            limited.stop_feeding()
        while self._waits:
            self._waits.pop().cancel()

    def stop(self) -> None:
        """Cancel the steps that are running."""
        self.drain()
        if self._workers is not None:
            self._workers.abort()

    def cancel(self) -> None:
        self._cancelled = True
        self.stop()

    def when_over(self, watcher: Callable[[], object]) -> None:
        if self._watchers is None:
            watcher()
        else:
            self._watchers += (watcher,)

    # Its own course

    async def unless_drained[T](self, wait: Callable[[], Awaitable[T]]) -> T:
        """Await what a drain should not have to wait for, such as a backoff. Raises Suspended instead."""
        if self.draining:
            raise Suspended
        task: Any = asyncio.current_task()
        waits = self._waits = self._waits or set()
        waits.add(task)
        cancels = task.cancelling()
        try:
            return await wait()
        except asyncio.CancelledError:
            if task in waits or task.uncancel() > cancels:
                raise
            raise Suspended from None
        finally:
            waits.discard(task)

    async def claim(self, recorder: Recorder) -> None:
        """Commit what `recorder` has pending, which makes the run ours. Raises Refused."""
        try:
            await recorder.journal.committed()
        except asyncio.CancelledError:
            with contextlib.suppress(StoreError):
                await recorder.end(self._left(), None, None, None)
            raise
        self.recorder = recorder

    async def as_stored(self, reading: Reading) -> Run[Any]:
        """There is nothing to do but to show the run."""
        self.result = (reading if reading.mark is None else await self.app.stored().load(self.id, {})).run()
        return self.result

    def execute(self, base: Values, input: Writes, earlier: Past | None = None, steps: int = 0) -> Awaitable[Run[Any]]:
        """Go from START, or from where `earlier` stood. `steps` were taken before `earlier` begins."""
        app = self.app
        if app.plan.secrets:
            for known in (base, input, *(step.writes for _, step, _ in (earlier.steps() if earlier else ()))):
                self.redactor.learn(known)
        running = self._run(base, input, earlier, steps)
        if (meters := instruments(app.meter_provider)) is not None:
            running = self._measured(meters, running)
        spans = None
        if (tracer := tracer_of(app.tracer_provider)) is not None:
            spans = Spans(tracer, self.graph, self.id, app.trace_values, self.redactor)
        return running if spans is None else self._traced(spans, running)

    async def _measured(self, meters: Instruments, running: Coroutine[Any, Any, Run[Any]]) -> Run[Any]:
        self.meters, began = meters, perf_counter()
        try:
            return await running
        finally:
            status = "stopped" if self.result is None else self.result.status
            meters.run_duration.record(perf_counter() - began, {"fanin.graph": self.graph, "fanin.status": status})

    async def _traced(self, spans: Spans, running: Awaitable[Run[Any]]) -> Run[Any]:
        self.trace_id = spans.trace_id
        if self.trace_id is not None:
            self.spans = spans
        token = otel.attach(set_span_in_context(spans.run))
        failure = None
        try:
            return await running
        except RunFailed as error:
            failure = error.__cause__
            raise
        finally:
            otel.detach(token)
            spans.usage(spans.run, self.usage)
            spans.end("stopped" if self.result is None else self.result.status, failure)

    async def _run(self, base: Values, input: Writes, earlier: Past | None, steps: int) -> Run[Any]:
        if logs.logger.isEnabledFor(logging.INFO):
            self.log = StepLog(self.graph, self.id, self.trace_id, self.redactor)
        execution = self._execution()
        self._workers = execution.workers
        scheduler = execution.scheduler
        for name in execution.schema.reduced:
            watch_latest(base.get(name), name, self.watched)
        if earlier is None or earlier.visits is None:
            first = scheduler.begin(base, input)
        else:
            first = scheduler.begin_at(execution.plan.by_name[earlier.start.node.name], earlier.visits, base)
            first.writes, execution.steps = input, steps
        past = execution.past(first, base=base)
        past.version = (earlier or execution.plan).version
        if self.channel is not None:
            self.channel.wake()
        timer = values = None
        if self.timeout is not None:
            late = TimeoutError(f"The run took more than its timeout of {seconds(self.timeout):g} s.")
            timer = self.loop.call_later(seconds(self.timeout) - self.queued, execution.workers.abort, late)
        try:
            await execution.drive(execution.first_steps(first, earlier))
            if not scheduler.width:
                values = scheduler.result()[1]
            if self.watched:
                check_unchanged(self.watched)
            standing = _DONE if values is not None else self._unfinished(past)
            if self.recorder is not None:
                await self.recorder.end(standing, None, self.trace_id, past)
        except Exception as error:
            return await self._fail(error, execution, past)
        except BaseException:
            await self._end(past, self._left())
            raise
        finally:
            if timer is not None:
                timer.cancel()
        self.result = Run(self.id, standing.status, past, values, None, self.trace_id, learnt=self._redactor)
        if first.node.index:
            await self._read_back()
        if self.refusals:
            raise BadAnswer(" ".join(self.refusals))
        return self.result

    def _execution(self) -> Execution:
        execution = Execution(self, self.app.plan)
        execution.workers = Workers(self)
        return execution

    def _unfinished(self, past: Past) -> Standing:
        if self._cancelled:
            return Standing("cancelled")
        if self.draining:
            return Standing("stopped", 0.0)
        asks = [ask for _, _, ask in past.waiting()]
        due = min((ask.deadline for ask in asks if ask.deadline is not None), default=None)
        return Standing("paused", due)

    def _left(self) -> Standing:
        """Its caller has gone. That ends the matter, unless it was for a shutdown or the caller was `recover`."""
        return Standing("stopped", 0.0 if self.draining or self.recovering else None)

    async def _fail(self, error: Exception, execution: Execution, past: Past) -> Run[Any]:
        """Raises RunFailed, unless all that happened is that the run was cancelled from elsewhere."""
        if isinstance(error, Refused):
            await self._read_back()
            if self.result is None or self.result.status == "cancelled":
                self.result = self.result or Run(self.id, "cancelled", past, None, None, self.trace_id)
                return self.result
            raise RunBusy(f"Run {self.id!r} has been taken over by another caller.", self.id) from None
        if isinstance(error, Mismatch):
            error = GraphChanged(
                f"{error.args[0]!r} has no place in the graph, now that the options of a node have changed."
            )
        node = step_id = None
        if execution.failed is not None:
            prefix, step = execution.failed
            node, step_id = step.node.name, prefix + step.id
        elif isinstance(error, MergeError) and error.steps:
            node, step_id = error.steps[-1].partition("#")[0], error.steps[-1]
        place = "" if step_id is None else f" at {node if step_id.count('#') == 1 else step_id!r}"
        reason = (str(error) if isinstance(error, FaninError) else "") or describe(error)
        run = await self._end(past, Standing("failed"), describe(error))
        raise RunFailed(f"Run {self.id!r} of {self.graph!r} failed{place}: {reason}", run, node, step_id) from error

    async def _end(self, past: Past, standing: Standing, error: str | None = None) -> Run[Any]:
        """Record an end that the caller is about to hear of. A store that cannot must not hide the reason."""
        self.result = Run(self.id, standing.status, past, None, error, self.trace_id, learnt=self._redactor)
        if self.recorder is not None:
            with contextlib.suppress(StoreError):
                await self.recorder.end(standing, error, self.trace_id, past)
                if past.start.node.index:
                    await self._read_back()
        return self.result

    async def _read_back(self) -> None:
        """Take the result from the store: this process has not seen the whole run, if it began at a mark."""
        reading = asyncio.ensure_future(self.app.stored().load(self.id, {}))
        cancelled = await outlast([reading])
        with contextlib.suppress(NotFound):
            self.result = reading.result().run()
        if cancelled:
            raise asyncio.CancelledError
