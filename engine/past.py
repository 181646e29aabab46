"""The steps of one graph's run, be it going on, over, or read from a store."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from . import history
from .memo import Ask
from .schema import Schema, Values
from .steps import LiveStep, join_order
from .tracing.records import Usage


class Entrance(NamedTuple):
    """How a subgraph's state comes from the view of its step."""

    reads: frozenset[str] | None
    """The only fields that it inherits. None: all that it has."""
    overlay: Mapping[str, Any]
    """Its item and its defaults."""

    def inherited(self, schema: Schema, values: Values) -> dict[str, Any]:
        reads = self.reads
        return {name: value for name, value in values.items() if schema.has(name) and (reads is None or name in reads)}


def entered(schema: Schema, entrance: Entrance, values: Values) -> Values:
    if entrance.reads is None and not entrance.overlay and schema.empty.keys() <= values.keys() <= schema.fields.keys():
        return values
    return schema.start({**entrance.inherited(schema, values), **entrance.overlay})


@dataclass(eq=False)
class Past:
    schema: Schema
    start: LiveStep
    finished: Sequence[LiveStep]
    """In the order in which they ended."""
    unfinished: Collection[LiveStep]
    expiries: Mapping[int, Sequence[str]]
    """The joins whose grace period ran out, by how many steps had finished then."""
    base: Values | None = None
    """The state before the input. A subgraph has an `entrance` instead."""
    entrance: Entrance | None = None
    version: str | None = None
    """Of the graph, when the run began."""
    visits: list[int] | None = None
    """If it begins at a mark: the visits by then. `start` is then the last step before the mark."""

    @cached_property
    def order(self) -> list[LiveStep]:
        """Merge order, from the steps that led nowhere else, or nowhere yet."""
        kept = [step for step in self.finished if not step.dropped] or [self.start]
        followed = {
            parent for parents in {id(step.parents): step.parents for step in kept}.values() for parent in parents
        }
        tips = [step for step in kept if step not in followed or (step.route and step.route.ends)]
        return history.merge_order(sorted(tips, key=join_order))

    def steps(self, prefix: str = "", lost: bool = False) -> Iterator[tuple[str, LiveStep, bool]]:
        """Each with the prefix of its id, and whether it is in an arm that has lost a race.

        Parts come before the step that they belong to, and the unfinished last.
        """
        others = [step for step in self.finished if step.dropped]
        others += (step for step in self.unfinished if step.owner is None)
        for whole in (*self.order[1:], *sorted(others, key=join_order)):
            items = [item for item in whole.items or () if item.route is not None or item in self.unfinished]
            for step in (*items, whole):
                if step.inner is not None:
                    yield from step.inner.steps(f"{prefix}{step.id}/", lost or whole.dropped)
                yield prefix, step, lost or whole.dropped

    def waiting(self, hosts: tuple[LiveStep, ...] = ()) -> Iterator[tuple[tuple[LiveStep, ...], LiveStep, Ask]]:
        """The open questions: each with the steps of the subgraphs around it, and its own."""
        for step in sorted(self.unfinished, key=lambda step: (*join_order(step), step.position)):
            if (ask := step.question) is not None:
                yield hosts, step, ask
            elif step.inner is not None and not step.dropped:
                yield from step.inner.waiting((*hosts, step))

    def assignees(self) -> frozenset[str]:
        """Under which the store lists its open questions. Each is also under the empty name, which is for all."""
        return frozenset(name for _, _, ask in self.waiting() for name in ("", ask.assignee or ""))

    def calls(self) -> int:
        """How many steps count toward `max_steps`."""
        return sum(step.calls and (step.route is not None or step.inner is not None) for _, step, _ in self.steps())

    def usage(self) -> Usage:
        return sum((step.memo.usage for _, step, _ in self.steps() if step.memo is not None), Usage())

    def scope(self) -> Scope:
        assert self.base is not None
        return Scope(self, self.base)


def prefix_of(hosts: Sequence[LiveStep]) -> str:
    return "".join(f"{host.id}/" for host in hosts)


class Scope(NamedTuple):
    """A `Past` with its place in the run, from which its views can be rebuilt."""

    past: Past
    base: Values

    def values(self, after: Sequence[LiveStep] | None = None) -> Values:
        """The view after some steps, or all. It must be readable after a failed merge too: the last write stands."""
        steps = self.past.order if after is None else history.merge_order(after)
        return history.replay(self.past.schema, self.base, steps)

    def inside(self, step: LiveStep) -> Scope:
        assert step.inner is not None and step.inner.entrance is not None
        return Scope(step.inner, entered(step.inner.schema, step.inner.entrance, self.values(step.parents)))
