"""Merging what parallel steps wrote.

Finished steps form a history: each points at the steps that led to it. The *merge order* of some steps is theirs and
their ancestors', parents first and left to right, each once. A view is the writes of a history applied in that order.
A join starts from its first arrival's view and applies only the writes that this view lacks.
"""

import contextlib
from bisect import insort
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Protocol, Self

from .errors import BadWrite, Conflict, MergeError
from .frozen import MISSING, Watched
from .reducers import WRAPPERS, Several, overwrites
from .schema import Schema, Values, Writes
from .tracing.names import listed


class Finished(Protocol):
    """A finished step, as far as merging cares."""

    parents: tuple[Self, ...]
    writes: Writes
    tick: int
    """Its place among the steps in the order in which they finished, so it is greater than any ancestor's."""

    @property
    def id(self) -> str: ...


_TICK = attrgetter("tick")


def merge_order[P: Finished](tips: Iterable[P], within: Container[P] | None = None) -> list[P]:
    order: list[P] = []
    entered: dict[P, bool] = {}
    expanded: set[int] = set()
    stack = list(tips)[::-1]
    while stack:
        step = stack[-1]
        if step not in entered and (within is None or step in within):
            entered[step] = True
            # The steps of one layer of a mesh share one tuple of parents.
            if id(step.parents) not in expanded:
                expanded.add(id(step.parents))
                stack += step.parents[::-1]
        else:
            stack.pop()
            if entered.get(step):
                entered[step] = False
                order.append(step)
    return order


def join[P: Finished](
    schema: Schema, arrivals: Sequence[P], finished: Sequence[P], before: Values, watched: Watched
) -> Values:
    """The view after `arrivals`, given all steps by tick and the view that the first arrival started with."""
    first = arrivals[0]
    parents = first.parents
    for step in arrivals:
        if step.parents is not parents and step.parents != parents:
            reach = _diverged(arrivals, finished)
            steps = [first, *merge_order(arrivals[1:], {step for step, mask in reach.items() if not mask & 1})]
            break
    else:
        reach, steps = {}, list(arrivals)
    # What led to the first arrival has been checked, and matters only if the others could discard one of its writes.
    contested = _replaced(schema, steps[1:]) if reach else None
    if contested and any(mask & 1 and not contested.isdisjoint(step.writes) for step, mask in reach.items()):
        check_parallel(schema, merge_order(arrivals, reach), reach)
    elif contested or not reach:
        check_parallel(schema, steps, reach)
    values = apply(schema, before, steps, watched)
    if schema.validates and len(steps) > 1:
        try:
            schema.validate(values, {name: None for step in steps for name in step.writes})
        except BadWrite as error:
            ids = [step.id for step in arrivals]
            raise MergeError(f"Together, {listed(ids)} {error.args[0]}", error.field, ids) from error
    return values


def apply(schema: Schema, values: Values, steps: Sequence[Finished], watched: Watched) -> Values:
    try:
        return schema.apply(values, combine(schema, steps), watched)
    except MergeError as error:
        _blame(error, steps)
        raise


def after(schema: Schema, step: Finished, before: Values, watched: Watched) -> Values:
    """The view of `step` with its own writes."""
    try:
        return schema.apply(before, step.writes, watched)
    except MergeError as error:
        _blame(error, [step])
        raise


def replay(schema: Schema, base: Values, steps: Sequence[Finished]) -> Values:
    """The view after `steps`, which are in merge order. A field whose reducer fails stops at the write before."""
    values = dict(base)
    for name, write in combine(schema, steps).items():
        try:
            field = schema.reduced.get(name)
            values[name] = write if field is None else field.reduce(base.get(name, MISSING), write, {})
        except MergeError:
            with contextlib.suppress(MergeError):
                for step in steps:
                    if name in step.writes:
                        values[name] = schema.reduced[name].reduce(values.get(name, MISSING), step.writes[name], {})
    return Values(values)


def _blame(error: MergeError, steps: Iterable[Finished]) -> None:
    """Add to a reducer's error the steps whose writes it was given."""
    error.steps = [step.id for step in steps if error.field in step.writes]
    error.args = (f"{error}, on the writes of {listed(error.steps)}.",)


def combine(schema: Schema, steps: Iterable[Finished]) -> Writes:
    """The writes of `steps`, in their order, as one set of writes."""
    written = defaultdict(list)
    for step in steps:
        for name, write in step.writes.items():
            written[name].append(write)
    reduced = schema.reduced
    return {
        name: Several.of(writes) if name in reduced and len(writes) > 1 else writes[-1]
        for name, writes in written.items()
    }


def check_parallel[P: Finished](schema: Schema, steps: Sequence[P], reach: Mapping[P, int]) -> None:
    """Refuse a write that would discard one that it never saw. Steps are parallel unless their `reach` overlaps."""
    reduced = schema.reduced
    setters: dict[object, P] = {}
    for place, step in enumerate(steps):
        for name, write in step.writes.items():
            if name not in reduced:
                earlier = setters.get(name)
                if earlier is not None and not reach.get(earlier, 0) & reach.get(step, 0):
                    fix = (
                        "Set it in one of them"
                        if name in schema.once
                        else f"Give {name!r} a reducer, or set it in one of them"
                    )
                    raise _conflict(earlier, step, name, f"both set {name!r}. {fix}.")
                setters[name] = step
            elif reduced[name].kind == "namespace" and not overwrites(write):
                for key in {
                    key for part in (write.writes if type(write) is Several else [write]) for key in part or ()
                }:
                    earlier = setters.get((name, key))
                    if earlier is not None and not reach.get(earlier, 0) & reach.get(step, 0):
                        raise _conflict(
                            earlier, step, name, f"both set {key!r} in {name!r}. Give each its own namespace."
                        )
                    setters[name, key] = step
            elif type(write) in WRAPPERS and overwrites(write) and reduced[name].kind != "last":
                for earlier in (steps[before] for before in range(place - 1, -1, -1)):
                    if name in earlier.writes:
                        if not reach.get(earlier, 0) & reach.get(step, 0):
                            problem = f"the second's Overwrite of {name!r} would discard the first's write."
                            raise _conflict(earlier, step, name, f"{problem} Overwrite it after they join.")
                        if overwrites(earlier.writes[name]):
                            break


def _replaced(schema: Schema, steps: Iterable[Finished]) -> set[str]:
    """The fields of which `steps` replace the value, or a part of it."""
    reduced = schema.reduced
    return {
        name
        for step in steps
        for name, write in step.writes.items()
        if name not in reduced or reduced[name].kind == "namespace" or (type(write) in WRAPPERS and overwrites(write))
    }


def _conflict(earlier: Finished, later: Finished, field: str, problem: str) -> Conflict:
    return Conflict(f"{earlier.id!r} and {later.id!r} ran in parallel and {problem}", field, [earlier.id, later.id])


def _diverged[P: Finished](arrivals: Sequence[P], finished: Sequence[P]) -> dict[P, int]:
    """The steps that only some arrivals have seen, and the first arrival, each with a bit mask of who has.

    Walks back from the newest step until all that is left is shared, so the cost is that of the branches, not of the
    history before them. The first arrival has bit 0, and one that another has seen needs no bit of its own.
    """
    first = arrivals[0]
    reach = dict.fromkeys(map(_TICK, arrivals), 0)
    reach[first.tick] = everyone = 1
    pending = sorted(reach)
    oldest = pending[0]
    apart = []
    while pending:
        tick = pending.pop()
        mask = reach[tick]
        if mask != everyone or tick > oldest:
            apart.append(tick)
            if not mask:
                reach[tick] = mask = everyone + 1
                everyone |= mask
        else:
            for other in pending:
                if reach[other] != everyone:
                    break
            else:
                break
        for parent in finished[tick].parents:
            tick = parent.tick
            if tick in reach:
                reach[tick] |= mask
            else:
                reach[tick] = mask
                insort(pending, tick)
    return {finished[tick]: reach[tick] for tick in apart if reach[tick] != everyone} | {first: reach[first.tick]}


def last_writer[P: Finished](tips: Iterable[P], field: str) -> P | None:
    return next((step for step in reversed(merge_order(tips)) if field in step.writes), None)
