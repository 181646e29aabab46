"""The activity: one step, performed by the engine's own code, with all its attempts, its fallback and its routers.

Whatever the user's code raises goes into the report. So Temporal starts an activity again only when its worker is lost.
"""

import asyncio
import logging
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from opentelemetry import context as otel
from opentelemetry.trace import set_span_in_context
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from fanin.errors import GraphChanged
from fanin.execution import Execution
from fanin.failures import failure_of
from fanin.frozen import check_unchanged, freeze
from fanin.lifecycle import LiveRun
from fanin.plan import Route
from fanin.reading import remember
from fanin.recorder import Recorder
from fanin.scheduler import Scheduler
from fanin.schema import Values
from fanin.steps import LiveStep
from fanin.stores.codec import encode
from fanin.stores.entries import Called
from fanin.tracing import logs
from fanin.tracing.metrics import instruments
from fanin.tracing.spans import tracer_of
from fanin.workers import Workers, outlast

from . import keys, orders
from .errors import TooLarge
from .hosted import Hosted, Notebook
from .messages import STEP, Order, Report, checked, decode
from .spans import RemoteSpans, id_of

HEARTBEAT = timedelta(seconds=0.5)
"""A cancel reaches a step with the answer to its heartbeat."""
MAX_HEARTBEAT_BYTES = 256 * 2**10
KEPT_VIEWS = 16


class Performer:
    def __init__(self, hosted: Hosted, client: Client, deps: Any) -> None:
        self._hosted = hosted
        self._client = client
        self._deps = deps
        self._views: dict[tuple[str | None, str], asyncio.Future[bytes]] = {}

    @activity.defn(name=STEP)
    async def perform(self, data: bytes) -> bytes:
        order = decode(data, Order, self._hosted.codec)
        if order.digest != self._hosted.graph.digest:
            error = GraphChanged(f"The worker that took {order.node!r} has another version of the graph.")
            return encode(Report([], failure_of(error), failed=True))
        journal = _Heartbeats(self._client)
        try:
            report = await self._perform(order, journal)
        finally:
            journal.close()
        try:
            what = "The list of items of {!r}" if order.kind == "each" else "What {!r} wrote, asked or raised"
            return checked(encode(report), what.format(order.node))
        except TooLarge as error:
            return encode(Report([], failure_of(error), failed=True))

    async def _perform(self, order: Order, journal: _Heartbeats) -> Report:
        codec = self._hosted.codec
        view = order.view or await self._fetch(order.view_name)
        execution = self._execution(order, journal)
        run, entries = execution.run, journal.pending.entries
        values = Values({name: freeze(value, name, run.watched) for name, value in codec.decode(view).items()})
        step = orders.step_of(order, execution.plan, values, run.watched)
        for data in journal.inherited:
            if isinstance(entry := codec.decode_entry(data), Called):
                remember(step, entry)
                entries.append(data)

        token = otel.attach(set_span_in_context(run.spans.run) if run.spans else otel.get_current())
        driving = asyncio.create_task(execution.drive([step]))
        otel.detach(token)
        try:
            await asyncio.shield(driving)
            check_unchanged(run.watched)
        except asyncio.CancelledError:
            execution.workers.abort()
            await outlast([driving])
            driving.exception()
            details = activity.cancellation_details()
            if details is None or not details.cancel_requested:
                journal.beat()
                raise ApplicationError("The worker gave the step up.") from None
        except Exception as error:
            return Report(entries, failure_of(error), failed=True)
        handled = None if step.error is None else failure_of(step.error)
        return Report(entries, handled, span=id_of(step.span), refusals=run.refusals)

    def _execution(self, order: Order, journal: _Heartbeats) -> Execution:
        app, plan = self._hosted.app, self._hosted.plan
        run = LiveRun(app, order.run_id, self._deps, None)
        run.loop, run.usage = asyncio.get_running_loop(), order.usage
        run.recorder = Recorder(journal, self._hosted.codec)
        if order.kind == "call":
            if order.span is not None and (tracer := tracer_of(app.tracer_provider)) is not None:
                run.spans = RemoteSpans(tracer, order.span, app.trace_values, run.redactor)
            if logs.logger.isEnabledFor(logging.INFO):
                run.log = logs.StepLog(run.graph, run.id, order.span[0] if order.span else None, run.redactor)
            run.meters = instruments(app.meter_provider)
        for name in order.hosts:
            plan = plan.by_name[name].graph or plan
        execution = Execution(run, plan)
        execution.prefix, execution.budgets = order.prefix, ()
        execution.scheduler, execution.workers = _Elsewhere(plan, run.watched), Workers(run)
        return execution

    async def _fetch(self, name: str) -> bytes:
        """A large state is asked of the workflow, once for all the items of a step, and so stays out of its history."""
        info = activity.info()
        key = info.workflow_run_id, name
        view = self._views.pop(key, None)
        if view is None or (view.done() and (view.cancelled() or view.exception())):
            handle = self._client.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
            view = asyncio.ensure_future(handle.query("view", name, result_type=bytes))
        self._views[key] = view
        if len(self._views) > KEPT_VIEWS:
            del self._views[next(iter(self._views))]
        return await asyncio.shield(view)


class _Elsewhere(Scheduler):
    """What follows from the step is for the workflow to decide."""

    def end(self, step: LiveStep, route: Route, after: Values | None = None) -> list[LiveStep]:
        step.route = route
        return []

    def end_item(self, item: LiveStep, owner: LiveStep) -> list[LiveStep]:
        return self.end(item, item.node.route)

    def spread(self, step: LiveStep, arguments: Iterable[tuple[Any, ...]]) -> list[LiveStep]:
        return []


class _Heartbeats(Notebook):
    """Sends the step's tool calls with its heartbeats, for whoever takes over, and commits its outside writes."""

    def __init__(self, client: Client) -> None:
        super().__init__([])
        self._client = client
        self.inherited: list[bytes] = list(activity.info().heartbeat_details)
        self._details = self.inherited
        self._timer = asyncio.get_running_loop().call_later(HEARTBEAT.total_seconds(), self.beat)

    def committed(self) -> asyncio.Future[None]:
        if sum(map(len, self.pending.entries)) <= MAX_HEARTBEAT_BYTES:
            self._details = self.pending.entries.copy()
        if self.pending.writes:
            return asyncio.ensure_future(keys.commit(self._client, self.pending.writes.pop()))
        return super().committed()

    def close(self) -> None:
        self._timer.cancel()

    def beat(self) -> None:
        self._timer.cancel()
        activity.heartbeat(*self._details)
        self._timer = asyncio.get_running_loop().call_later(HEARTBEAT.total_seconds(), self.beat)
