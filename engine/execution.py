"""Drives one graph's scheduler: performs each step that it hands out, and tells it when the step has ended.

A step goes: call the node → check its writes → choose its route → record it → tell the scheduler. A step with items
comes twice: to spread them, and to gather their writes. Everything else is a layer around that, there only if in use.
"""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence, Set
from itertools import islice
from time import perf_counter, time
from typing import Any

from . import history, routing, writes
from .attempts import attempt, recover
from .commands import Command
from .context import Context
from .errors import BadRoute, BadWrite, LoopLimit, StepLimit
from .frozen import freeze
from .functions import Function
from .jumps import JumpingScheduler
from .limit import Limit
from .limited import Limited
from .monitored import Monitored
from .past import Entrance, Past
from .plan import Plan
from .races import RacingScheduler
from .racing import Racing
from .replay import keep_unstarted, replay, resume_items
from .scheduler import Scheduler
from .schema import Values
from .steps import PLAIN, LiveStep, Suspended
from .streaming import Hold, Streaming
from .traced import Traced
from .tracing.errors import printable
from .workers import Guests, Workers
lazy from .lifecycle import LiveRun

Perform = Callable[[LiveStep], Awaitable[Sequence[LiveStep]]]

MAX_ITEMS = 5_000_000
SPREAD_AT_ONCE = 2000
"""How many items are made between two turns of the loop."""


class Execution:
    prefix = ""
    """Of the ids of its steps: that of its own step and a slash, if it is a subgraph."""
    outer: Execution | None = None
    hold: Hold | None = None
    limited: Limited | None = None
    streaming: Streaming | None = None
    monitored: Monitored | None = None
    failed: tuple[str, LiveStep] | None = None
    """The step whose error ends the run, with the prefix of its id."""
    steps = 0
    """How many steps have called a node, here or in a subgraph. Counted only under a `max_steps`."""
    workers: Workers[LiveStep]

    def __init__(self, run: LiveRun, plan: Plan) -> None:
        self.run = run
        self.plan = plan
        self.schema = plan.schema
        self.watched = run.watched
        self.recorder = run.recorder
        self.spans = run.spans
        self.hooks = run.app.hooks
        self.notes = run.recorder is not None or run.log is not None
        kind = JumpingScheduler if plan.leaders is not None else RacingScheduler if plan.has_waits else Scheduler
        self.scheduler = kind(plan, run.watched)
        self.unfinished: dict[LiveStep, None] = {}
        """Steps that were given up, and those whose items are out."""
        self.failed_inside: dict[LiveStep, tuple[Exception, tuple[str, LiveStep] | None]] = {}
        self.carried: dict[LiveStep, LiveStep] = {}
        """For each step that a replay has made due, its unfinished try."""
        self.budgets: tuple[Execution, ...] = () if plan.max_steps is None else (self,)

    def nested(self, plan: Plan, step: LiveStep, hold: Hold | None) -> Execution:
        inner = Execution(self.run, plan)
        inner.prefix, inner.outer, inner.hold = f"{self.prefix}{step.id}/", self, hold
        inner.budgets += self.budgets
        inner.workers = Guests(self.run, self.workers, step)
        return inner

    def past(self, first: LiveStep, *, base: Values | None = None, entrance: Entrance | None = None) -> Past:
        scheduler = self.scheduler
        return Past(self.schema, first, scheduler.finished, self.unfinished, scheduler.expiries, base, entrance)

    def first_steps(self, first: LiveStep, earlier: Past | None) -> Sequence[LiveStep]:
        """What is due after START, or where `earlier` stood."""
        if earlier is None:
            return [first] if first.node.chooses else self.scheduler.end(first, first.node.route)
        if self.plan.max_steps is not None:
            self.steps += earlier.calls()
        return replay(self, first, earlier)

    async def drive(self, steps: Sequence[LiveStep]) -> None:
        """Run until nothing is due. Raises what the first step to fail raised."""
        perform, closers = self._layers()
        if self.limited is not None:
            steps = self.limited.admit(steps)
        try:
            await self.workers.run(perform, steps)
        finally:
            for step in self.unfinished:
                if step.status == "done":
                    self.give_up(step, None)
            if self.carried:
                keep_unstarted(self)
            for close in closers:
                close()
            self.streaming = self.limited = self.monitored = None

    def _layers(self) -> tuple[Perform, list[Callable[[], None]]]:
        perform: Perform = self._perform
        closers = []
        if self.run.app.plan.secrets:
            perform = self._learning(perform)
        if self.run.log is not None or self.run.meters is not None:
            monitored = self.monitored = Monitored(self.plan.name, self.prefix, self.run.log, self.run.meters, perform)
            perform = monitored.perform
            closers.append(monitored.close)
        if self.spans is not None:
            traced = Traced(self.spans, self.prefix, perform)
            perform = traced.perform
            closers.append(traced.close)
        if isinstance(self.scheduler, RacingScheduler):
            perform = Racing(self, self.scheduler, perform).perform
        if self.recorder is not None:
            perform = self._committing(perform)
        if self.run.channel is not None:
            self.workers.hold = self.hold = Hold(self.run.channel, self.hold)
            journal = None if self.recorder is None else self.recorder.journal
            streaming = self.streaming = Streaming(self.prefix, self.run.channel, journal, perform)
            perform = streaming.perform
            closers.append(streaming.close)
        if self.budgets:
            perform = self._counting(perform)
        if self.plan.has_limits:
            limited = self.limited = Limited(self, perform)
            perform = limited.perform
            self.workers.on_hold = limited.give_back
            self.run.limited.add(limited)
            closers += limited.give_back, lambda: self.run.limited.discard(limited)
        return perform, closers

    def _committing(self, perform: Perform) -> Perform:
        assert self.recorder is not None
        recorder = self.recorder
        journal, scheduler, streamed = recorder.journal, self.scheduler, self.run.channel is not None

        async def committing(step: LiveStep) -> Sequence[LiveStep]:
            started = await perform(step)
            if len(scheduler.finished) >= recorder.next_mark and self.outer is None and len(started) == 1:
                recorder.mark(self, started[0])
            if streamed:
                await recorder.commit()  # Its event says whether it was stored.
            elif started and step.owner is None:
                await journal.committed()  # Commit first: after a crash, no step that ran may lack its cause.
            elif scheduler.width:
                journal.push()  # The last step of all shares its commit with what follows from that.
            return started

        return committing

    def _learning(self, perform: Perform) -> Perform:
        learn = self.run.redactor.learn

        async def learning(step: LiveStep) -> Sequence[LiveStep]:
            for seen in (step.values, *(step.args or ())):
                if isinstance(seen, Mapping):
                    learn(seen)
            try:
                return await perform(step)
            finally:
                learn(step.writes)

        return learning

    def _counting(self, perform: Perform) -> Perform:
        def counting(step: LiveStep) -> Awaitable[Sequence[LiveStep]]:
            for budget in self.budgets if step.calls and step.inner is None else ():
                budget.steps += 1
                if budget.steps > (most := budget.plan.max_steps or 0):
                    step.calls = False
                    step.error = StepLimit(f"{budget.plan.name!r} needs more than its max_steps of {most}.")
            return perform(step)

        return counting

    def now(self) -> float:
        return time()

    def check_going(self, step: LiveStep) -> None:
        """A node may swallow its cancel, or turn it into another error. Its step is cancelled all the same."""
        if self.workers.stopping or step.dropped:
            raise asyncio.CancelledError

    async def _perform(self, step: LiveStep) -> Sequence[LiveStep]:
        node, values, owner = step.node, step.values, step.owner
        began = perf_counter()
        after = result = None
        try:
            if step.calls:
                step.started = time()
                args = step.args or (values if node.view is None else node.view(values),)
                direct = node.direct if self.hooks is None else None
                try:
                    result = await (direct(*args) if direct else attempt(self, step, node.body, args))
                except Exception as error:
                    result = await recover(self, step, args, error)
                if self.workers.stopping or step.dropped:
                    raise asyncio.CancelledError
                if type(result) is dict and not node.restricts:
                    step.writes = self.schema.check(result, values, self.watched, owner is None)
                elif result is not None:
                    writes.accept(self.schema, step, result, self.watched)
            elif step.amended:
                began -= step.duration
            elif step.items is not None:
                began -= time() - step.started
                self._gather(step, step.items)
            else:
                step.started = time()
                if step.error is not None:
                    self._refused(step, step.error)
                elif step.chosen is None and step.parents:
                    return await self._spread(step)

            route = step.chosen or node.route
            if node.chooses and step.chosen is None and owner is None:
                choices = []
                read: dict[str, None] | None = {} if self.notes else None
                for router in node.routers:
                    if after is None:
                        after = history.after(self.schema, step, values, self.watched)
                    choice = self._call_on_loop(router.fn, step, after, read)
                    choices.append(choice if type(choice) is str else await self._settled(step, choice))
                route = routing.by_routers(step, choices, self.watched)
                if read:
                    step.chosen_on = [printable(name) for name in read if self.schema.has(name)]
            step.duration = perf_counter() - began
            if self.recorder is not None:
                self.recorder.ended(self.prefix, step, route)
        except Suspended as pause:
            step.duration = perf_counter() - began
            if pause.ask is not None and step.memo is not None and self.recorder is not None:
                step.memo.open_question(pause.ask)
                self.recorder.asked(self.prefix, step, pause.ask)
            self.give_up(step, None)
            return ()
        except BaseException as error:
            step.duration = perf_counter() - began
            self._learn_refused(result)
            raise self.give_up(step, error)  # noqa: B904 (it keeps its own cause)
        return self.scheduler.end(step, route, after) if owner is None else self.scheduler.end_item(step, owner)

    def _learn_refused(self, result: Any) -> None:
        """A router or a validator may have quoted a secret of writes that will never reach the state."""
        update = result.update if isinstance(result, Command) else result
        if self.run.app.plan.secrets and isinstance(update, Mapping):
            with contextlib.suppress(RecursionError):
                self.run.redactor.learn(update)
                if self.recorder is not None:
                    self.recorder.withhold(self.run.app.plan.secrets, update)

    def _refused(self, step: LiveStep, error: BaseException) -> None:
        # The ceiling stops loop limits that are routed to each other.
        routable = isinstance(error, LoopLimit) and step.visit <= step.node.max_visits + self.plan.visit_ceiling
        if not routable or not routing.by_error(step, error):
            raise error

    async def _spread(self, step: LiveStep) -> Sequence[LiveStep]:
        each, earlier = step.node.each, self.carried.get(step)
        if earlier is not None and earlier.items is None:
            earlier = None
        if isinstance(each, Function):
            if earlier is not None and earlier.sent is not None:
                step.sent = earlier.sent
            else:
                given = await self._settled(step, self._call_on_loop(each, step, step.values, None))
                step.sent = freeze(_items(step, given, "its function"), "each", self.watched)
        arguments = self.item_arguments(step)
        if self.recorder is not None and earlier is None:
            self.recorder.spread(self.prefix, step, len(arguments), step.sent if each is not None else None)
        self.unfinished[step] = None
        items = self.scheduler.spread(step, arguments[:SPREAD_AT_ONCE])
        for done in range(SPREAD_AT_ONCE, len(arguments), SPREAD_AT_ONCE):
            await asyncio.sleep(0)
            self.scheduler.spread(step, arguments[done : done + SPREAD_AT_ONCE])
        return items if earlier is None else resume_items(self, step, items, earlier)

    def item_arguments(self, step: LiveStep) -> list[tuple[Any, ...]]:
        """What each item of `step` is called with."""
        each, view = step.node.each, step.node.view
        state = step.values if view is None else view(step.values)
        if each is None:
            return [(state if arg is PLAIN else arg,) for arg in step.sent or ()]
        items = _items(step, step.values.get(each), f"the field {each!r}") if isinstance(each, str) else step.sent or ()
        return [(state, item) for item in items]

    def limit_key(self, step: LiveStep, limit: Limit) -> Hashable:
        """From the whole state, whatever the node reads; or from a `Send`'s argument."""
        if step.args is not None and step.node.each is None:
            return limit.key(step.args[0])
        return limit.key(
            step.values if self.schema.view is None or limit.per is None else self.schema.view(step.values)
        )

    def _gather(self, step: LiveStep, items: Sequence[LiveStep]) -> None:
        history.check_parallel(self.schema, items, {})
        step.writes = history.combine(self.schema, items)
        if self.schema.validates and step.writes:
            self.schema.validate(history.after(self.schema, step, step.values, self.watched), step.writes)
        if step.node.on_error or step.node.destinations:
            step.chosen = routing.by_items(step, items)
            if failed := next((item for item in items if item.status == "failed"), None):
                step.status, step.error = "failed", failed.error
        del self.unfinished[step]

    def _call_on_loop(self, function: Any, step: LiveStep, values: Values, read: dict[str, None] | None) -> Any:
        if read is not None:
            state = self.schema.noting(values, read)
        else:
            state = values if self.schema.view is None else self.schema.view(values)
        return function((state,), Context(self, step)) if function.wants_ctx else function.fn(state)

    async def _settled(self, step: LiveStep, result: Any) -> Any:
        if inspect.isawaitable(result):
            result = await result
            self.check_going(step)
        return result

    def give_up(self, step: LiveStep, error: BaseException | None) -> BaseException:
        """`step` will not end in this execution. Gives the error to raise."""
        inside = self.failed_inside.pop(step, None)
        cancelled = self.workers.stopping or step.dropped
        if error is None or (cancelled and not isinstance(error, KeyboardInterrupt | SystemExit)):
            # A step whose item has ended the run has failed with it.
            fallen = (item.error for item in step.items or () if item.status == "failed" and item in self.unfinished)
            step.error = next(fallen, None)
            step.status = "failed" if step.error is not None else "paused" if _waits(step) else "cancelled"
            error = asyncio.CancelledError()
        else:
            if isinstance(error, asyncio.CancelledError):
                cause, error = error, RuntimeError(f"{step.node.name!r} was cancelled, but its run was not.")
                error.__cause__ = cause
            elif isinstance(error, BadWrite):
                writes.place(error, step)
            step.status, step.error = "failed", error
            if step.memo is not None:
                step.memo.forget_expired()
            self.failed = (inside and inside[0] is error and inside[1]) or (self.prefix, step)
        if step.parents:
            step.writes = step.writes if step.amended else {}
            if step.items is not None:
                step.duration = self.now() - step.started
            self.unfinished[step] = None
            if self.recorder is not None:
                self.recorder.ended(self.prefix, step, None)
        return error


def _waits(step: LiveStep) -> bool:
    """Whether it, or a part of it, has an open question."""
    parts = step.items or (step.inner.unfinished if step.inner is not None else ())
    return not step.dropped and (step.question is not None or any(part.status == "paused" for part in parts))


def _items(step: LiveStep, items: Any, source: str) -> list[Any]:
    if isinstance(items, str | bytes | Set) or not isinstance(items, Iterable):
        given = "nothing" if items is None else f"a {type(items).__name__.replace('FrozenSet', 'set')}"
        raise BadRoute(
            f"each= of {step.node.name!r} got {given} from {source}. It needs a list, or other items in order."
        )
    if not isinstance(items, list):
        items = list(islice(items, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise BadRoute(f"each= of {step.node.name!r} got more than {MAX_ITEMS:,} items from {source}. Give it batches.")
    checked: list[Any] = items
    return checked
