"""A step on its way to a worker, and on its way back."""

import copy
import dataclasses
from typing import Any

from fanin.failures import brief, error_of, failure_of
from fanin.frozen import Watched, freeze
from fanin.functions import Function
from fanin.memo import Ask, Memo
from fanin.plan import Node, Plan, Route
from fanin.routing import Leg
from fanin.scheduler import NO_VALUES
from fanin.schema import Values
from fanin.steps import PLAIN, LiveStep
from fanin.stores.codec import Codec
from fanin.stores.entries import Outcome
from fanin.tracing.records import Usage

from .messages import Order, Parent
from .spans import context_of, id_of

_ASK_FIELDS = [field.name for field in dataclasses.fields(Ask)]

# In the workflow


def parents_of(step: LiveStep, codec: Codec) -> list[Parent]:
    arrivals = set(step.arrivals)
    parents = []
    for parent in step.parents:
        error, items = None, []
        if parent in arrivals and parent.status == "failed" and parent.error is not None:
            error = failure_of(parent.error)
            items = [
                (item.position, codec.tag_field("the item", item.args[-1]), brief(item.error))
                for item in parent.items or ()
                if item.status == "failed" and item.args and item.error and step.node.name in item.next
            ]
        parents.append(Parent(parent.node.name, parent.visit, parent in arrivals, id_of(parent.span), error, items))
    return parents


def item_of(step: LiveStep, codec: Codec) -> tuple[Any, ...]:
    """Its item or the argument of its `Send`, if it has one."""
    if step.owner is None or step.args is None:
        return ()
    plain = step.node.each is None and (step.owner.sent or ())[step.position] is PLAIN
    return () if plain else (codec.tag_field("the item", step.args[-1]),)


def memo_of(step: LiveStep, codec: Codec) -> Any:
    if (memo := step.memo) is None:
        return None
    asks = [[getattr(ask, name) for name in _ASK_FIELDS] for ask in memo.asks.values()]
    return codec.tag_field("the calls and answers", [memo.results, asks, memo.asked, dataclasses.astuple(memo.usage)])


def legs_of(outcome: Outcome, plan: Plan, watched: Watched) -> list[Leg]:
    sends = outcome.sends or {}
    return [
        (plan.by_name[name], freeze(arg[0], "Send.arg", watched) if arg else PLAIN)
        for name in outcome.next or ()
        for arg in sends.get(name, [()])
    ]


# In the activity


def step_of(order: Order, plan: Plan, values: Values, watched: Watched) -> LiveStep:
    node = plan.by_name[order.node]
    if order.failure is not None:
        node = _failing(node, error_of(order.failure))
    parents = tuple(_parent(parent, plan, node, watched) for parent in order.parents)
    step = LiveStep(node, order.visit, parents, values, calls=order.kind == "call", amended=order.kind == "route")
    if order.position is not None:
        step.owner, step.position = LiveStep(node, order.visit, parents, values), order.position
        state = values if node.view is None else node.view(values)
        item = freeze(order.item, "the item", watched)
        step.args = (item or (state,)) if node.each is None else (state, *item)
    if order.memo is not None:
        results, asks, asked, usage = freeze(order.memo, "the calls and answers", {})
        step.memo = Memo(dict(results), [], Usage(*usage), {ask[0]: Ask(*ask) for ask in asks}, None, asked)
    return step


def _parent(parent: Parent, plan: Plan, target: Node, watched: Watched) -> LiveStep:
    step = LiveStep(plan.by_name[parent.node], parent.visit, (), NO_VALUES)
    step.route = Route(step.node, [target] if parent.arrived else [])
    step.span = parent.span and context_of(parent.span)
    if parent.error is not None:
        step.status, step.error = "failed", error_of(parent.error)
    for position, value, failure in parent.failed_items:
        item = LiveStep(step.node, step.visit, (), NO_VALUES, step, position, (freeze(value, "the item", watched),))
        item.status, item.error, item.chosen = "failed", error_of(failure), step.route
        step.items = step.items or []
        step.items.append(item)
    return step


def _failing(node: Node, error: Exception) -> Node:
    """A subgraph's node, as an ordinary one whose last attempt raises `error`."""

    async def body(*arguments: Any) -> None:
        raise error

    node = copy.copy(node)
    node.body, node.graph, node.retry = Function(body, ()), None, None
    return node
