"""A run from beginning to end: its span, its place in the store, and how it ends."""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from opentelemetry import context as otel
from opentelemetry.trace import set_span_in_context

from .errors import BadInput, BadWrite, MergeError, RunFailed, StoreError
from .execution import Execution
from .frozen import Watched, check_unchanged
from .run import Past, Run
from .schema import Values
from .tracing.errors import FaninError, describe
from .tracing.records import RunStatus
from .tracing.spans import Spans

if TYPE_CHECKING:
    from .app import App
    from .recorder import Recorder


class LiveRun:
    """What all the steps of one run share."""

    recorder: Recorder | None = None
    spans: Spans | None = None
    trace_id: str | None = None

    def __init__(self, app: App[Any], run_id: str, deps: Any) -> None:
        self.app = app
        self.graph = app.plan.name
        self.id = run_id
        self.deps = deps
        self.watched: Watched = {}

    async def start(self, given: Any) -> Run[Any]:
        app, schema = self.app, self.app.plan.schema
        try:
            defaults, writes = schema.begin(given, Values(), self.watched)
            if app.archive is not None:
                self.recorder = app.archive.begin(self.id, defaults, writes)
        except BadWrite as error:
            raise _bad_input(error) from error.__cause__
        spans = Spans.start(app.tracer_provider, self.graph, self.id, app.trace_values)
        if spans is None:
            return await self._run(defaults, writes)
        self.trace_id = spans.trace_id
        if self.trace_id is not None:
            self.spans = spans
        token = otel.attach(set_span_in_context(spans.run))
        status: RunStatus = "stopped"
        failure = None
        try:
            run = await self._run(defaults, writes)
            status = run.status
            return run
        except Exception as error:
            status, failure = "failed", error.__cause__ if isinstance(error, RunFailed) else error
            raise
        finally:
            otel.detach(token)
            spans.end(status, failure)

    async def _run(self, defaults: dict[str, Any], writes: dict[str, Any]) -> Run[Any]:
        execution = Execution(self, self.app.plan)
        schema, scheduler, recorder = execution.schema, execution.scheduler, self.recorder
        base = Values({**schema.empty, **defaults}) if defaults else schema.empty
        past = Past(schema, base, scheduler.finished, execution.unfinished)
        first = scheduler.begin(base, writes)
        try:
            if recorder is not None:
                await recorder.created()
        except asyncio.CancelledError:
            await self._end("stopped")
            raise
        try:
            await execution.drive([first] if first.node.chooses else scheduler.end(first, first.node.route))
            values = scheduler.result()[1]
            if self.watched:
                check_unchanged(self.watched)
            if recorder is not None:
                await recorder.end("done", None, self.trace_id)
        except Exception as error:
            node = _node_at_fault(error, execution)
            place = "" if node is None else f" at {node!r}"
            reason = str(error) if isinstance(error, FaninError) else describe(error)
            await self._end("failed", describe(error))
            run: Run[Any] = Run(self.id, "failed", past, None, describe(error), self.trace_id)
            failure = RunFailed(f"Run {self.id!r} of {self.graph!r} failed{place}: {reason}", run, node)
            raise failure from error
        except BaseException:
            await self._end("stopped")
            raise
        return Run(self.id, "done", past, values, None, self.trace_id)

    async def _end(self, status: RunStatus, error: str | None = None) -> None:
        """Record an end that the caller is about to hear of. A store that cannot must not hide the reason."""
        if self.recorder is not None:
            with contextlib.suppress(StoreError):
                await self.recorder.end(status, error, self.trace_id)


def _bad_input(error: BadWrite) -> BadInput:
    bad = BadInput(f"The input {error.args[0]}")
    for note in getattr(error, "__notes__", ()):
        bad.add_note(note)
    return bad


def _node_at_fault(error: Exception, execution: Execution) -> str | None:
    if execution.failed is not None:
        return execution.failed.node.name
    return error.steps[-1].partition("#")[0] if isinstance(error, MergeError) and error.steps else None
