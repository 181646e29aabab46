"""Brings a new scheduler to where an earlier one stood, by telling it how the same steps ended. No node runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .past import Past
from .plan import Plan, Route
from .races import RacingScheduler
from .steps import LiveStep

if TYPE_CHECKING:
    from .execution import Execution


def replay(execution: Execution, first: LiveStep, past: Past) -> list[LiveStep]:
    """Gives the steps that are due, each with what its earlier tries have left."""
    plan, scheduler = execution.plan, execution.scheduler
    due = {first.id: first}

    def expire(tick: int) -> None:
        for name in past.expiries.get(tick, ()):
            assert isinstance(scheduler, RacingScheduler)
            due.update((step.id, step) for step in scheduler.expire(plan.by_name[name]))

    for tick, old in enumerate(past.finished):
        if old.route is None and first.node.chooses:
            break
        step = due.pop(old.id)
        adopt(plan, step, old)
        if old.items is not None:
            _restore_items(execution, step, old)
        route = step.node.route
        if old.route is not None and (old.route.names != route.names or old.sends):
            route = step.chosen or _route(plan, step, old.route)
        due.update((started.id, started) for started in scheduler.end(step, route))
        expire(tick + 1)
    if isinstance(scheduler, RacingScheduler):
        scheduler.decisions.clear()

    earlier = {old.id: old for old in past.unfinished}
    for step in due.values():
        if step.id in earlier:
            carry_over(step, earlier[step.id])
        if step.dropped and step.visit:
            step.status = "cancelled"
            execution.unfinished[step] = None
    return [step for step in due.values() if not step.dropped]


def resume_items(execution: Execution, step: LiveStep, items: Sequence[LiveStep], old: LiveStep) -> list[LiveStep]:
    """End the items of `step` that had ended in `old`. Gives the steps that are due."""
    earlier = {item.position: item for item in old.items or ()}
    due = []
    for item in items:
        before = earlier.get(item.position) if item.owner is not None else None
        if before is not None and before.route is not None:
            adopt(execution.plan, item, before)
            due += execution.scheduler.end_item(item, step)
        else:
            if before is not None:
                carry_over(item, before)
            due.append(item)
    return due


def adopt(plan: Plan, step: LiveStep, old: LiveStep) -> None:
    """Give `step` the outcome of `old`."""
    step.status, step.error, step.retries, step.calls = old.status, old.error, old.retries, old.calls
    step.writes, step.started, step.duration = old.writes, old.started, old.duration
    step.inner, step.memo, step.span = old.inner, old.memo, old.span
    step.chosen = None if old.chosen is None else _route(plan, step, old.chosen)
    step.sends = old.sends and {plan.by_name[target.name]: args for target, args in old.sends.items()}


def carry_over(step: LiveStep, old: LiveStep) -> None:
    """Give `step` what an unfinished try has left."""
    step.memo, step.inner = old.memo, old.inner
    if old.items is not None:
        step.earlier = old


def _route(plan: Plan, step: LiveStep, old: Route) -> Route:
    return Route(step.node, [plan.by_name[name] for name in old.names])


def _restore_items(execution: Execution, step: LiveStep, old: LiveStep) -> None:
    step.items = old.items
    if step.node.each is not None:
        step.sent = old.sent
    if failed := [item for item in old.items or () if item.status == "failed"]:  # Their handler is told their values.
        arguments = execution.item_arguments(step)
        for item in failed:
            item.args = arguments[item.position]
