"""Brings a new scheduler to where an earlier one stood, by telling it how the same steps ended. No node runs."""

from collections.abc import Sequence
from typing import Any

from .past import Past
from .plan import Node, Plan, Route
from .races import RacingScheduler
from .steps import LiveStep
lazy from .execution import Execution


class Mismatch(Exception):
    """A step of the past has no place in the graph."""


def replay(execution: Execution, first: LiveStep, past: Past) -> list[LiveStep]:
    """Gives the steps that are due, each with what its earlier tries have left. Raises Mismatch."""
    plan, scheduler = execution.plan, execution.scheduler
    due = {first.id: first}
    for tick, old in enumerate(past.finished, 1):
        if old.route is None and first.node.chooses:
            break
        step = _matching(due.pop(old.id, None), old)
        if old.parents:
            adopt(plan, step, old)
        else:
            step.sends = _sends(plan, old)
        if old.items is not None:
            _restore_items(execution, step, old)
        route = step.node.route
        if old.route is not None and old.route.names != route.names:
            route = _route(plan, step, old.route)
        due.update((started.id, started) for started in scheduler.end(step, route))
        for name in past.expiries.get(tick, ()):
            if not isinstance(scheduler, RacingScheduler) or f"{name}#0" not in due:
                raise Mismatch(name)
            due.update((started.id, started) for started in scheduler.expire(plan.by_name[name]))
    if isinstance(scheduler, RacingScheduler):
        scheduler.decisions.clear()
        for old, step in zip(past.finished, scheduler.finished, strict=False):
            if old.dropped != step.dropped:
                raise Mismatch(old.id)

    for old in past.unfinished:
        if old.owner is None and not (old.dropped and old.id not in due):
            _carry_over(execution, _matching(due.get(old.id), old), old)
    for step in due.values():
        if step.dropped and step.visit:
            step.status = "cancelled"
            execution.unfinished[step] = None
    return [step for step in due.values() if step not in execution.unfinished and not step.dropped]


def _matching(step: LiveStep | None, old: LiveStep) -> LiveStep:
    if step is None or {parent.id for parent in step.parents} != {parent.id for parent in old.parents}:
        raise Mismatch(old.id)
    return step


def resume_items(execution: Execution, step: LiveStep, items: Sequence[LiveStep], old: LiveStep) -> list[LiveStep]:
    """End the items of `step` that had ended in `old`. Gives the steps that are due."""
    del execution.carried[step]
    earlier = {item.position: item for item in old.items or ()}
    due = []
    for item in items:
        before = earlier.get(item.position) if item.owner is not None else None
        if before is not None and before.route is not None:
            adopt(execution.plan, item, before)
            due += execution.scheduler.end_item(item, step)
        else:
            if before is not None and (before.started or before.memo):
                _carry_over(execution, item, before)
            if item.question is None:
                due.append(item)
    return due


def adopt(plan: Plan, step: LiveStep, old: LiveStep) -> None:
    """Give `step` the outcome of `old`."""
    step.status, step.error, step.retries, step.calls = old.status, old.error, old.retries, old.calls
    step.writes, step.started, step.duration = old.writes, old.started, old.duration
    step.inner, step.memo, step.span = old.inner, old.memo, old.span
    step.chosen = None if old.chosen is None else _route(plan, step, old.chosen)
    step.sends, step.amended, step.chosen_on = _sends(plan, old), old.amended, old.chosen_on


def _carry_over(execution: Execution, step: LiveStep, old: LiveStep) -> None:
    """Give `step` what an unfinished try has left. One that still waits for an answer stays as it was."""
    step.memo, step.inner = old.memo, old.inner
    if old.amended:
        adopt(execution.plan, step, old)
        step.calls, step.items = False, old.items
        step.status = "degraded" if old.status == "degraded" else "done"
        step.error = old.error if old.status == "degraded" else None
    elif step.question is not None:
        step.status, step.retries, step.started, step.duration = "paused", old.retries, old.started, old.duration
        execution.unfinished[step] = None
    if step not in execution.unfinished:
        execution.carried[step] = old


def keep_unstarted(execution: Execution) -> None:
    """Where a step did not get as far as its earlier try, keep that one, so that the next replay loses nothing."""
    unfinished = execution.unfinished
    for step, old in execution.carried.items():
        if step.route is not None or (step in unfinished and old.items is None):
            continue
        if step.owner is not None and step.owner.items is not None:
            step.owner.items[step.position] = old
        else:
            unfinished.pop(step, None)
            unfinished.update(
                (item, None) for item in old.items or () if item.route is None and (item.started or item.memo)
            )
        unfinished[old] = None


def _node(plan: Plan, name: str) -> Node:
    if name not in plan.by_name:
        raise Mismatch(name)
    return plan.by_name[name]


def _route(plan: Plan, step: LiveStep, old: Route) -> Route:
    return Route(step.node, [_node(plan, name) for name in old.names])


def _sends(plan: Plan, old: LiveStep) -> dict[Node, Sequence[Any]] | None:
    return {_node(plan, target.name): args for target, args in old.sends.items()} if old.sends else None


def _restore_items(execution: Execution, step: LiveStep, old: LiveStep) -> None:
    step.items = old.items
    if step.node.each is not None:
        step.sent = old.sent
    if failed := [item for item in old.items or () if item.status == "failed"]:  # Their handler is told their values.
        arguments = execution.item_arguments(step)
        for item in failed:
            item.args = arguments[item.position]
