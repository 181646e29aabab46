"""A run from beginning to end: its entry, its span, its place in the store, and how it ends."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel
from opentelemetry.trace import set_span_in_context

from .errors import BadInput, BadWrite, MergeError, RunFailed, StoreError, listed
from .execution import Execution
from .frozen import Watched, check_unchanged
from .limited import Limited
from .past import Past
from .retry import Seconds, is_duration, seconds
from .run import Run
from .schema import Values, Writes
from .streaming import Channel
from .tracing.errors import FaninError, describe
from .tracing.records import RunStatus, Usage
from .tracing.spans import Spans
from .workers import Workers

if TYPE_CHECKING:
    from .app import App
    from .recorder import Recorder

_NO_USAGE = Usage()


class LiveRun:
    """What all the steps of one run share."""

    loop: asyncio.AbstractEventLoop
    recorder: Recorder | None = None
    spans: Spans | None = None
    trace_id: str | None = None
    channel: Channel | None = None
    result: Run[Any] | None = None
    usage = _NO_USAGE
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

    async def start(self, given: Any) -> Run[Any]:
        app, plan = self.app, self.app.plan
        try:
            if plan.inputs is not None and isinstance(given, Mapping) and (others := given.keys() - plan.inputs):
                raise BadWrite(f"has {listed(sorted(others, key=str))}, which the graph's inputs= doesn't list.")
            defaults, writes = plan.schema.begin(given, Values(), self.watched)
            if app.archive is not None:
                self.recorder = app.archive.begin(self.id, defaults, writes)
        except BadWrite as error:
            raise _bad_input(error) from error.__cause__
        base = plan.schema.start(defaults)
        if app.limit is None:
            return await self._observed(base, writes)
        state = plan.schema.apply(base, writes, self.watched)
        lane = await app.limit.enter(app.limit.key(state if plan.schema.view is None else plan.schema.view(state)))
        try:
            return await self._observed(base, writes)
        finally:
            app.limit.release(lane)

    def drain(self) -> None:
        """Start no more steps. Call it on the run's loop."""
        self.draining = True
        for limited in self.limited:
            limited.stop_feeding()

    def stop(self) -> None:
        """Cancel the steps that are running. Call it on the run's loop."""
        self.drain()
        if self._workers is not None:
            self._workers.stop()

    def when_over(self, watcher: Callable[[], object]) -> None:
        """Call it on the run's loop."""
        if self._watchers is None:
            watcher()
        else:
            self._watchers += (watcher,)

    def _observed(self, base: Values, writes: Writes) -> Awaitable[Run[Any]]:
        spans = Spans.start(self.app.tracer_provider, self.graph, self.id, self.app.trace_values)
        return self._run(base, writes) if spans is None else self._traced(spans, self._run(base, writes))

    async def _traced(self, spans: Spans, running: Awaitable[Run[Any]]) -> Run[Any]:
        self.trace_id = spans.trace_id
        if self.trace_id is not None:
            self.spans = spans
        token = otel.attach(set_span_in_context(spans.run))
        status: RunStatus = "stopped"
        failure = None
        try:
            run = await running
            status = run.status
            return run
        except Exception as error:
            status, failure = "failed", error.__cause__ if isinstance(error, RunFailed) else error
            raise
        finally:
            otel.detach(token)
            spans.usage(spans.run, self.usage)
            spans.end(status, failure)

    async def _run(self, base: Values, writes: Writes) -> Run[Any]:
        self.loop = asyncio.get_running_loop()
        execution = Execution(self, self.app.plan)
        execution.workers = self._workers = Workers(self)
        first = execution.scheduler.begin(base, writes)
        past = execution.past(first, base=base)
        self.app.live.add(self)
        self.draining = self.app.draining  # After the line above, so that a drain in another thread cannot miss it.
        try:
            if self.recorder is not None:
                await self.recorder.created()
            if self.channel is not None:
                self.channel.wake()
            return await self._drive(execution, past)
        except BaseException as error:
            if not isinstance(error, Exception):
                await self._end(past, "stopped")
            raise
        finally:
            self.app.live.discard(self)
            watchers, self._watchers, self._workers = self._watchers or (), None, None
            for watcher in watchers:
                watcher()

    async def _drive(self, execution: Execution, past: Past) -> Run[Any]:
        timer = None
        if self.timeout is not None:
            late = TimeoutError(f"The run took more than its timeout of {seconds(self.timeout):g} s.")
            timer = self.loop.call_later(seconds(self.timeout), execution.workers.stop, late)
        try:
            await execution.drive(past.start)
            values = None if execution.scheduler.width else execution.scheduler.result()[1]
            if self.watched:
                check_unchanged(self.watched)
            status: RunStatus = "stopped" if values is None else "done"
            if self.recorder is not None:
                await self.recorder.end(status, None, self.trace_id)
        except Exception as error:
            raise await self._failure(error, execution, past) from error
        finally:
            if timer is not None:
                timer.cancel()
        self.result = Run(self.id, status, past, values, None, self.trace_id)
        return self.result

    async def _failure(self, error: Exception, execution: Execution, past: Past) -> RunFailed:
        node = step_id = None
        if execution.failed is not None:
            prefix, step = execution.failed
            node, step_id = step.node.name, prefix + step.id
        elif isinstance(error, MergeError) and error.steps:
            node, step_id = error.steps[-1].partition("#")[0], error.steps[-1]
        place = "" if step_id is None else f" at {node if step_id.count('#') == 1 else step_id!r}"
        reason = str(error) if isinstance(error, FaninError) else describe(error)
        run = await self._end(past, "failed", describe(error))
        return RunFailed(f"Run {self.id!r} of {self.graph!r} failed{place}: {reason}", run, node, step_id)

    async def _end(self, past: Past, status: RunStatus, error: str | None = None) -> Run[Any]:
        """Record an end that the caller is about to hear of. A store that cannot must not hide the reason."""
        run = self.result = self.result or Run(self.id, status, past, None, error, self.trace_id)
        if self.recorder is not None:
            with contextlib.suppress(StoreError):
                await self.recorder.end(status, error, self.trace_id)
        return run


def _bad_input(error: BadWrite) -> BadInput:
    bad = BadInput(f"The input {error.args[0]}")
    for note in getattr(error, "__notes__", ()):
        bad.add_note(note)
    return bad
