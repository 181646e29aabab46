"""Drives the scheduler in a workflow.

Joins, merges, items, races and subgraphs are worked out here, by the engine's code. Nodes, routers, fallbacks and
`each` functions go to an activity. What stays must be the same on every replay: time and chance are the workflow's.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import astuple
from operator import sub
from typing import Any

from temporalio import workflow

from fanin import history, routing, writes
from fanin.deadline import Deadline
from fanin.errors import UNCATCHABLE
from fanin.execution import Execution, Perform
from fanin.failures import error_of, failure_of
from fanin.lifecycle import LiveRun
from fanin.memo import Memo
from fanin.plan import Node, Plan, Route
from fanin.quantities import seconds
from fanin.races import RacingScheduler
from fanin.racing import Racing
from fanin.reading import frozen_writes, remember
from fanin.schema import Values
from fanin.steps import LiveStep, Suspended
from fanin.stores.entries import Asked, Called, Outcome, Spread
from fanin.streaming import Hold
from fanin.subgraphs import run_subgraph
from fanin.tracing.errors import describe
from fanin.tracing.records import Retried, Usage

from . import orders
from .dispatch import Dispatch
from .hosted import Hosted, queue_of
from .messages import Kind, Log, Order, Report, Timer
from .spans import context_of
from .tasks import OrderedWorkers, reaches


class Driver(Execution):
    hosts: tuple[LiveStep, ...] = ()
    """The steps of the subgraphs around it."""

    def __init__(self, run: LiveRun, plan: Plan, hosted: Hosted, log: Log, dispatch: Dispatch) -> None:
        super().__init__(run, plan)
        self.workers = OrderedWorkers(run)
        self._hosted, self._log, self._dispatch = hosted, log, dispatch

    def nested(self, plan: Plan, step: LiveStep, hold: Hold | None) -> Execution:
        inner = Driver(self.run, plan, self._hosted, self._log, self._dispatch)
        inner.prefix, inner.outer, inner.hosts = f"{self.prefix}{step.id}/", self, (*self.hosts, step)
        inner.budgets += self.budgets
        inner.workers = OrderedWorkers(self.run, self.workers, step)
        return inner

    def now(self) -> float:
        return self.run.loop.time()  # A workflow's loop tells the time of its history.

    def _layers(self) -> tuple[Perform, list[Callable[[], None]]]:
        perform: Perform = self._perform
        if isinstance(self.scheduler, RacingScheduler):
            perform = _Racing(self, self.scheduler, perform).perform
        return self._counting(perform) if self.budgets else perform, []

    async def _perform(self, step: LiveStep) -> Sequence[LiveStep]:
        assert self.recorder is not None
        try:
            if step.items is None:
                step.started = self.now()
            if step.calls:
                route = await (self._call(step) if step.node.graph is None else self._host(step, step.node.graph))
            else:
                if step.items is not None:
                    self._dispatch.views.pop(self._view_name("call", step), None)
                    self._gather(step, step.items)
                elif step.error is not None:
                    self._refused(step, step.error)
                elif step.chosen is None and step.parents:
                    return await self._spread(step)
                route = await self._route(step)
            self.recorder.ended(self.prefix, step, route)
        except Suspended:
            self.give_up(step, None)
            return ()
        except GeneratorExit:  # Its worker has stopped, and left the workflow to the garbage collector.
            raise
        except BaseException as error:
            raise self.give_up(step, error)  # noqa: B904 (it keeps its own cause)
        return self.scheduler.end(step, route) if step.owner is None else self.scheduler.end_item(step, step.owner)

    async def _call(self, step: LiveStep, failure: Exception | None = None) -> Route:
        report, outcome = await self._order("call", step, step.values, failure)
        assert isinstance(outcome, Outcome)
        self._log.call.refusals += report.refusals
        if outcome.next is None:
            raise Suspended
        step.status, step.error = outcome.status, None if report.error is None else error_of(report.error)
        step.span, step.chosen_on = report.span and context_of(report.span), outcome.chosen_on
        step.writes = frozen_writes(self.schema, outcome.writes, self.watched)
        writes.check_once(self.schema, step, step.writes)
        route = routing.along(step, orders.legs_of(outcome, self.plan, self.watched))
        step.chosen = route if outcome.chosen else None
        return route

    async def _host(self, step: LiveStep, graph: Plan) -> Route:
        """The attempts of a subgraph."""
        node, name, timers = step.node, self.prefix + step.id, self._log.call.timers
        timer = timers.pop(name, None) or Timer(self.now())
        step.retries = timer.retries
        while True:
            try:
                result = await self._attempt(step, graph, timer.began)
                break
            except Suspended:
                if self.run.draining:  # Otherwise it waits for an answer, which no timeout counts.
                    timers[name] = timer
                raise
            except Exception as error:
                self.check_going(step)
                tried = len(timer.retries) + 1
                if node.retry is not None and node.retry.allows(tried, error):
                    delay = node.retry.wait(tried, error, workflow.random().random())
                    timer.began = self.now() + delay
                    timer.retries.append(Retried(describe(error), delay))
                elif isinstance(error, UNCATCHABLE):
                    raise
                elif routing.by_error(step, error):
                    return await self._route(step)
                elif node.fallback is None:
                    raise
                else:
                    return await self._call(step, error)
        self.check_going(step)
        writes.accept(self.schema, step, result, self.watched)
        return await self._route(step)

    async def _attempt(self, step: LiveStep, graph: Plan, begins: float) -> Any:
        if not await reaches(begins, unless=lambda: self.run.draining):
            raise Suspended
        if (timeout := step.node.timeout) is None:
            return await run_subgraph(self, step, graph, None)
        late = TimeoutError(f"{step.node.name!r} took more than its timeout of {timeout:g} s.")
        if (left := begins + timeout - self.now()) <= 0:
            raise late
        deadline = Deadline(left, step, None)
        try:
            return await run_subgraph(self, step, graph, None)
        finally:
            if deadline.close():
                raise late

    async def grace_passes(self, join: Node) -> bool:
        """False if the execution hands over first. It cannot while an arm runs, so until then the period goes on."""
        assert join.wait is not None and join.wait.grace is not None
        fork = next(step for step in reversed(self.scheduler.finished) if step.node is join.fork)
        name, timers = f"{self.prefix}{fork.id} {join.name}", self._log.call.timers
        timer = timers.pop(name, None) or Timer(self.now())
        ends = timer.began + seconds(join.wait.grace)
        if not (passed := await reaches(ends, unless=lambda: self.run.draining and not self._dispatch.pending)):
            timers[name] = timer
        return passed

    async def _route(self, step: LiveStep) -> Route:
        """Of a step whose writes were not made in an activity."""
        node = step.node
        route = step.chosen or node.route
        if node.routers and step.chosen is None and step.owner is None:
            _, outcome = await self._order("route", step, history.after(self.schema, step, step.values, self.watched))
            assert isinstance(outcome, Outcome)
            step.chosen_on = outcome.chosen_on
            legs = orders.legs_of(outcome, self.plan, self.watched)
            route = routing.along(step, routing.legs_of_items(step) + legs)
        elif node.chooses and step.chosen is None and step.owner is None:
            route = routing.by_routers(step, (), self.watched)
        step.duration = self.now() - step.started
        return route

    def _call_on_loop(self, function: Any, step: LiveStep, values: Values, read: Any) -> Awaitable[Any]:
        """Only an `each` function comes this way."""

        async def items() -> Any:
            _, spread = await self._order("each", step, values)
            assert isinstance(spread, Spread)
            return spread.items

        return items()

    async def _order(
        self, kind: Kind, step: LiveStep, values: Values, failure: Exception | None = None
    ) -> tuple[Report, Outcome | Spread | None]:
        """Raises what the user's code did, unless the step's error edge or fallback took it."""
        codec, around = self._hosted.codec, (*self.hosts, step)
        name, shared = self._view_name(kind, step), any(host.owner is not None for host in around)
        queue = next((host.node.task_queue for host in reversed(around) if host.node.task_queue), None)
        order = Order(
            kind,
            self.run.id,
            self._log.digest,
            hosts=[host.node.name for host in self.hosts],
            prefix=self.prefix,
            node=step.node.name,
            visit=step.visit,
            parents=orders.parents_of(step, codec),
            usage=self.run.usage,
            span=self._log.call.span,
            view_name=name,
            view=self._dispatch.view(name, values, shared=shared),
            position=None if step.owner is None else step.position,
            item=orders.item_of(step, codec),
            memo=orders.memo_of(step, codec),
            failure=None if failure is None else failure_of(failure),
        )
        try:
            report = await self._dispatch.send(
                order, self.prefix + step.id, queue_of(workflow.info().task_queue, queue)
            )
        finally:
            if step.owner is None:
                del self._dispatch.views[name]
        if report is None:
            raise asyncio.CancelledError
        result = self._take(step, report, ran=kind == "call" and failure is None)
        self.check_going(step)
        if workflow.info().is_continue_as_new_suggested():
            self.run.drain()
        if report.failed and report.error is not None:
            raise error_of(report.error)
        return report, result

    def _take(self, step: LiveStep, report: Report, *, ran: bool) -> Outcome | Spread | None:
        """Keep the calls and questions of `report`. How the step ended is recorded once it is known to count."""
        result, spent = None, Usage() if step.memo is None else step.memo.usage
        for data in report.entries:
            entry = self._hosted.codec.decode_entry(data)
            if isinstance(entry, Outcome | Spread):
                result = result or entry
            elif isinstance(entry, Asked | Called):
                self._log.entries.append(data)
                remember(step, entry)
        if isinstance(result, Outcome):
            if ran:
                step.started, step.duration = result.started, result.duration
                step.retries = [Retried(*retried) for retried in result.retries or ()]
            else:
                step.duration = self.now() - step.started
            if result.usage is not None:
                memo = step.memo = step.memo or Memo()
                self.run.usage += Usage(*map(sub, result.usage, astuple(spent), strict=False))
                memo.usage = Usage(*result.usage)
        return result

    def _view_name(self, kind: Kind, step: LiveStep) -> str:
        return f"{kind} {self.prefix}{(step.owner or step).id}"


class _Racing(Racing):
    _execution: Driver

    async def _time(self, timer: LiveStep) -> Sequence[LiveStep]:
        return self._scheduler.expire(timer.node) if await self._execution.grace_passes(timer.node) else ()
