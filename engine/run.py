"""What a caller gets back from a run. Everything but the status is worked out when first asked for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from . import history
from .frozen import thaw
from .reducers import Overwrite
from .schema import Schema, Values
from .steps import LiveStep, join_order
from .tracing.errors import describe
from .tracing.records import RunStatus, Step, jsonable

State = TypeVar("State")


class Past:
    """The steps of one graph's run: those that ended, in the order in which they did, and those that did not."""

    def __init__(
        self, schema: Schema, base: Values, finished: Sequence[LiveStep], unfinished: Collection[LiveStep]
    ) -> None:
        self.schema = schema
        self.base = base
        self.finished = finished
        self.unfinished = unfinished

    @cached_property
    def order(self) -> list[LiveStep]:
        """Merge order, from the steps that led nowhere else, or nowhere yet."""
        followed = {parent for parents in {step.parents for step in self.finished} for parent in parents}
        tips = [step for step in self.finished if step not in followed or (step.route and step.route.ends)]
        return history.merge_order(sorted(tips, key=join_order))

    def steps(self) -> Iterator[LiveStep]:
        """Items come before the step that they belong to, and the unfinished last."""
        for step in self.order[1:]:
            yield from step.items or ()
            yield step
        for step in sorted(self.unfinished, key=join_order):
            if step.owner is None:
                items = (item for item in step.items or () if item.route or item in self.unfinished)
                yield from sorted(items, key=lambda item: item.position)
                yield step

    def values(self) -> Values:
        """The state so far. It must be readable after a failed merge too: there the last write stands."""
        return history.replay(self.schema, self.base, self.order)


class Run(Generic[State]):
    """One execution of a graph."""

    def __init__(
        self,
        id: str,
        status: RunStatus,
        past: Past,
        values: Values | None,
        error: str | None = None,
        trace_id: str | None = None,
    ) -> None:
        self.id = id
        self.status = status
        self.error = error
        """Why it failed."""
        self.trace_id = trace_id
        """The id of its OpenTelemetry trace, if one was recorded."""
        self._past = past
        self._values = values

    def __repr__(self) -> str:
        return f"<Run {self.id!r} {self.status}>"

    @cached_property
    def state(self) -> State:
        """The caller's own ordinary copy: a dict, or an instance of a dataclass or pydantic schema."""
        state: State = self._past.schema.export(self._final)
        return state

    @property
    def _final(self) -> Values:
        if self._values is None:
            self._values = self._past.values()
        return self._values

    @cached_property
    def path(self) -> list[str]:
        """The nodes that ran, in merge order. A node with items appears once for all of them."""
        return [step.node.name for step in self._past.order[1:] if step.status != "skipped"]

    @cached_property
    def steps(self) -> list[Step]:
        return [_record(step, self._past.schema) for step in self._past.steps()]

    @property
    def degraded(self) -> list[str]:
        """The ids of the steps that used their fallback."""
        return [step.id for step in self._past.steps() if step.status == "degraded"]

    def record(self) -> dict[str, Any]:
        """The run in strict JSON's types."""
        steps = jsonable(self.steps)
        return {
            "run_id": self.id,
            "status": self.status,
            "error": self.error,
            "path": list(self.path),
            "degraded": self.degraded,
            "steps": steps,
            "state_diffs": [{"node": step["node"], "diff": step["writes"]} for step in steps if step["writes"]],
            "final_state": jsonable(self._final),
        }


def _record(step: LiveStep, schema: Schema) -> Step:
    # The items of a step carry its writes.
    writes = (
        {} if step.items is not None else {name: _shown(schema, name, write) for name, write in step.writes.items()}
    )
    return Step(
        id=step.id,
        node=step.node.name,
        status=step.status,
        attempts=len(step.retries) + 1 if step.calls else 0,
        retries=list(step.retries),
        writes=writes,
        after=[parent.id for parent in step.parents if parent.parents],
        next=list(step.next),
        started=step.started,
        duration=step.duration,
        error=None if step.error is None else describe(step.error),
    )


def _shown(schema: Schema, name: str, write: Any) -> Any:
    return Overwrite(thaw(write.value)) if type(write) is Overwrite else thaw(write)
