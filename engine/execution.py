"""Drives one graph's scheduler: performs each step that it hands out, and tells it when the step has ended.

A step goes: call the node → check its writes → choose its route → record it → tell the scheduler. A step with items
comes twice: to spread them, and to gather their writes. Spans and commits are layers around that, there only if in use.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Set
from time import perf_counter, time
from typing import TYPE_CHECKING, Any

from . import history, routing
from .attempts import attempt, recover
from .commands import Command
from .context import Context
from .errors import BadRoute, BadWrite, ChangedInPlace, LoopLimit
from .frozen import freeze, holds
from .functions import Function
from .plan import Plan
from .reducers import Overwrite
from .scheduler import Scheduler
from .schema import Values
from .steps import PLAIN, LiveStep
from .traced import Traced
from .workers import Workers

if TYPE_CHECKING:
    from .lifecycle import LiveRun

Perform = Callable[[LiveStep], Awaitable[Sequence[LiveStep]]]


class Execution:
    workers: Workers[LiveStep]

    def __init__(self, run: LiveRun, plan: Plan, prefix: str = "") -> None:
        self.run = run
        self.plan = plan
        self.prefix = prefix
        self.schema = plan.schema
        self.watched = run.watched
        self.recorder = run.recorder
        self.spans = run.spans
        self.scheduler = Scheduler(plan, run.watched)
        self.unfinished: dict[LiveStep, None] = {}
        """Steps that failed or were cancelled, and those whose items are out."""
        self.failed: LiveStep | None = None

    async def drive(self, steps: Sequence[LiveStep]) -> None:
        """Run until nothing is due. Raises what the first step to fail raised."""
        perform: Perform = self._perform
        traced = None
        if self.spans is not None:
            traced = Traced(self.spans, self.prefix, perform)
            perform = traced.perform
        if self.recorder is not None:
            perform = self._committing(perform)
        self.workers = Workers()
        try:
            await self.workers.run(perform, steps)
        finally:
            for step in self.unfinished:
                if step.status == "done":
                    self._give_up(step, None)
            if traced is not None:
                traced.close()

    def check_going(self) -> None:
        """A node may swallow its cancel, or turn it into another error. Its step is cancelled all the same."""
        if self.workers.stopping:
            raise asyncio.CancelledError

    def _committing(self, perform: Perform) -> Perform:
        assert self.recorder is not None
        journal, scheduler = self.recorder.journal, self.scheduler

        async def committing(step: LiveStep) -> Sequence[LiveStep]:
            started = await perform(step)
            if started and step.owner is None:
                await journal.committed()  # Commit first: after a crash, no step that ran may lack its cause.
            elif scheduler.width:
                journal.push()  # The last step of all shares its commit with the run's end.
            return started

        return committing

    async def _perform(self, step: LiveStep) -> Sequence[LiveStep]:
        node, values, owner = step.node, step.values, step.owner
        began = perf_counter()
        after = None
        try:
            if step.calls:
                step.started = time()
                view = self.schema.view
                args = step.args or (values if view is None else view(values),)
                try:
                    result = await (node.direct(*args) if node.direct else attempt(self, step, node.body, args))
                except Exception as error:
                    result = await recover(self, step, args, error)
                if self.workers.stopping:
                    raise asyncio.CancelledError
                if type(result) is not dict:
                    result = self._unpack(step, result)
                if result:
                    step.writes = self.schema.check(result, values, self.watched)
                    if self.schema.once:
                        self._check_once(step, result)
            elif step.items is not None:
                began -= time() - step.started
                self._gather(step, step.items)
            else:
                step.started = time()
                if step.error is not None:
                    self._refused(step, step.error)
                elif step.chosen is None and node is not self.plan.start:
                    return await self._spread(step)

            route = step.chosen or node.route
            if node.chooses and step.chosen is None and owner is None:
                choices = []
                for router in node.routers:
                    if after is None:
                        after = history.after(self.schema, step, values, self.watched)
                    choice = self._call_on_loop(router.fn, step, after)
                    choices.append(await choice if type(choice) is not str and inspect.isawaitable(choice) else choice)
                route = routing.by_routers(step, choices, self.watched)
            step.duration = perf_counter() - began
            if self.recorder is not None:
                self.recorder.ended(self.prefix, step, route)
        except BaseException as error:
            step.duration = perf_counter() - began
            raise self._give_up(step, error)  # noqa: B904 (it keeps its own cause)
        return self.scheduler.end(step, route, after) if owner is None else self.scheduler.end_item(step, owner)

    def _refused(self, step: LiveStep, error: BaseException) -> None:
        # The ceiling stops loop limits that are routed to each other.
        routable = isinstance(error, LoopLimit) and step.visit <= step.node.max_visits + self.plan.visit_ceiling
        if not routable or not routing.by_error(step, error):
            raise error

    async def _spread(self, step: LiveStep) -> Sequence[LiveStep]:
        each, made = step.node.each, None
        if isinstance(each, Function):
            given = self._call_on_loop(each, step, step.values)
            items = _items(step, await given if inspect.isawaitable(given) else given, "its function")
            made = freeze(list(items), "each", self.watched)
        arguments = self.item_arguments(step, made)
        if self.recorder is not None:
            self.recorder.spread(self.prefix, step, len(arguments), made)
        self.unfinished[step] = None
        return self.scheduler.spread(step, arguments)

    def item_arguments(self, step: LiveStep, made: Sequence[Any] | None) -> list[tuple[Any, ...]]:
        """What each item of `step` is called with. `made` is what the node's `each` function gave."""
        each, view = step.node.each, self.schema.view
        state = step.values if view is None else view(step.values)
        if each is None:
            return [(state if arg is PLAIN else arg,) for arg in step.sent or ()]
        items = _items(step, step.values.get(each), f"the field {each!r}") if isinstance(each, str) else made or ()
        return [(state, item) for item in items]

    def _gather(self, step: LiveStep, items: Sequence[LiveStep]) -> None:
        history.check_parallel(self.schema, items, {})
        step.writes = history.combine(self.schema, items)
        if step.node.on_error or step.node.destinations:
            step.chosen = routing.by_items(step, items)
            if failed := next((item for item in items if item.status == "failed"), None):
                step.status, step.error = "failed", failed.error
        del self.unfinished[step]

    def _unpack(self, step: LiveStep, result: Any) -> Mapping[str, Any] | None:
        if isinstance(result, Command):
            if result.goto is not None:
                step.chosen = routing.by_command(step, result.goto, self.watched)
            result = result.update
        if result is None or isinstance(result, Mapping):
            return result
        raise BadWrite(f"returned a {type(result).__name__}. Return a dict of writes, a Command or None.")

    def _check_once(self, step: LiveStep, writes: Mapping[str, Any]) -> None:
        for name in self.schema.once.intersection(writes):
            if name in step.values and type(writes[name]) is not Overwrite:
                earlier = history.last_writer(step.parents, name)
                if earlier is not None:
                    who = repr(earlier.id) if earlier.parents else "the input"
                    raise BadWrite(f"set {name!r}, which is set once in a run, and {who} already has.", name)

    def _call_on_loop(self, function: Any, step: LiveStep, values: Values) -> Any:
        state = values if self.schema.view is None else self.schema.view(values)
        return function((state,), Context(self, step)) if function.wants_ctx else function.fn(state)

    def _give_up(self, step: LiveStep, error: BaseException | None) -> BaseException:
        """`step` will not end. Gives the error to raise."""
        if error is None or (self.workers.stopping and not isinstance(error, KeyboardInterrupt | SystemExit)):
            step.status, step.error = "cancelled", None
            error = asyncio.CancelledError()
        else:
            if isinstance(error, asyncio.CancelledError):
                cause, error = error, RuntimeError(f"{step.node.name!r} was cancelled, but its run was not.")
                error.__cause__ = cause
            elif isinstance(error, BadWrite):
                _place(error, step)
            step.status, step.error = "failed", error
            self.failed = step
        if step.parents:
            step.writes = {}
            if step.items is not None:
                step.duration = time() - step.started
            self.unfinished[step] = None
            if self.recorder is not None:
                self.recorder.ended(self.prefix, step, None)
        return error


def _items(step: LiveStep, items: Any, source: str) -> Iterable[Any]:
    if isinstance(items, str | bytes | Set) or not isinstance(items, Iterable):
        given = "nothing" if items is None else f"a {type(items).__name__.replace('FrozenSet', 'set')}"
        raise BadRoute(
            f"each= of {step.node.name!r} got {given} from {source}. It needs a list, or other items in order."
        )
    return items


def _place(error: BadWrite, step: LiveStep) -> None:
    """Say who wrote, and which field was changed in place."""
    error.node = error.node or step.node.name
    if isinstance(error, ChangedInPlace) and error.container is not None:
        fields = [*step.values.items(), *step.writes.items()]
        error.field = next((name for name, value in fields if holds(value, error.container)), None)
        error.container = None
