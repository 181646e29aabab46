"""A graph as a node. It starts from the fields that it shares with its parent, and hands back only its own writes."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from . import history
from .errors import BadWrite
from .past import Entrance, entered
from .plan import Plan
from .reducers import Overwrite, Several
from .schema import Schema, Values, Writes
from .steps import PLAIN, LiveStep, Suspended
from .streaming import Hold
lazy from .execution import Execution


class HandedBack:
    """A subgraph's writes to its parent, already checked."""

    __slots__ = ("writes",)

    def __init__(self, writes: Writes) -> None:
        self.writes = writes


async def run_subgraph(outer: Execution, step: LiveStep, plan: Plan, hold: Hold | None) -> HandedBack | Writes:
    """One attempt. A later one goes on from the steps that had not ended."""
    earlier = step.inner
    entrance = _enter(outer, step, plan) if earlier is None else earlier.entrance
    assert entrance is not None
    inner = outer.nested(plan, step, hold)
    base = entered(plan.schema, entrance, step.values)
    if earlier is not None:
        base = plan.schema.complete(base, outer.watched)
    first = inner.scheduler.begin(base, {})
    steps = inner.first_steps(first, earlier)
    step.inner = inner.past(first, entrance=entrance)
    if earlier is None and outer.recorder is not None:
        outer.recorder.entered(outer.prefix, step, entrance)
        if entrance.overlay:  # It may hold defaults that would not come out the same again.
            await outer.recorder.journal.committed()
    try:
        await inner.drive(steps)
    except Exception as error:
        outer.failed_inside[step] = error, inner.failed
        raise
    if inner.workers.stopping:
        raise asyncio.CancelledError
    if inner.scheduler.width:
        raise Suspended
    tips, values = inner.scheduler.result()
    return _hand_back(outer, step, plan.schema, history.merge_order(tips), values)


def _enter(outer: Execution, step: LiveStep, plan: Plan) -> Entrance:
    node, schema, given = step.node, plan.schema, {}
    sent = step.owner is not None and node.each is None and (step.owner.sent or ())[step.position] is not PLAIN
    if step.args is not None and (sent or node.each is not None):
        given = step.args[-1]
        if not isinstance(given, Mapping):
            raise BadWrite(f"is a subgraph, so it needs a dict of fields, but was given a {type(given).__name__}.")
    if not given and not sent and node.reads is None and plan.declared is outer.plan.declared:
        return Entrance(None, {})
    entrance = Entrance(frozenset() if sent else node.reads, {})
    inherited = entrance.inherited(schema, step.values)
    unsure = {name: value for name, value in inherited.items() if not _same_type(name, outer.schema, schema)}
    laid_over = {name: Overwrite(value) for name, value in {**unsure, **given}.items()}
    try:
        defaults, writes = schema.begin(
            laid_over, Values({name: inherited[name] for name in inherited.keys() - unsure.keys()}), outer.watched
        )
    except BadWrite as error:
        raise BadWrite(f"cannot start: its input {error.args[0]}", error.field) from error
    for name, write in writes.items():
        value = write.value if type(write) is Overwrite else write
        if name in given or value is not inherited.get(name):
            defaults[name] = value
    return Entrance(entrance.reads, defaults)


def _same_type(name: str, one: Schema, other: Schema) -> bool:
    """Whether a value that `one` has admitted needs no check by `other`."""
    theirs = other.fields.get(name)
    return theirs is None or (name in one.fields and one.fields[name].hint == theirs.hint and not other.validates)


def _replacing(step: LiveStep, name: str, value: Any) -> Any:
    """The last value of a field that has a reducer only in the parent. It goes through that as one write."""
    old = step.values.get(name)
    if isinstance(old, list) and isinstance(value, list) and 0 < len(old) < len(value) and value[: len(old)] == old:
        problem = (
            f"hands back {name!r} with the items that it inherited. Give the field its reducer in the subgraph too."
        )
        raise BadWrite(problem, name)
    return value


def _hand_back(
    outer: Execution, step: LiveStep, inner: Schema, steps: list[LiveStep], values: Values
) -> HandedBack | Writes:
    schema, node = outer.schema, step.node
    written = defaultdict(list)
    for done in steps:
        for name, write in done.writes.items():
            if node.graph is None or node.graph.outputs is None or name in node.graph.outputs:
                written[name].append(write)
    if node.namespace is not None:
        own = history.replay(inner, inner.empty, steps)
        return {name: own[name] for name in written if node.writes is None or name in node.writes}
    final = {name: values[name] for name in written if schema.has(name) and name not in schema.reduced}
    several = {
        name: Several.of(writes if name in inner.reduced else [_replacing(step, name, values[name])])
        for name, writes in written.items()
        if name in schema.reduced
    }
    if node.graph is not None and node.graph.declared is not outer.plan.declared:
        final = schema.check(final, step.values, outer.watched)
        for name, writes in several.items():
            writes.writes = [schema.check({name: write}, step.values, outer.watched)[name] for write in writes.writes]
    return HandedBack(
        final | {name: each.writes[0] if len(each.writes) == 1 else each for name, each in several.items()}
    )
