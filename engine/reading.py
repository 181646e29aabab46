"""Reads a run's log back into steps. It goes by the graph's shape as it was stored, so the code may have changed."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from . import history
from .commands import START
from .errors import NotFound, StoreError, nearest
from .frozen import freeze
from .plan import Node, Route
from .reducers import Overwrite, Several
from .run import Past, Run
from .schema import Schema, Values, Writes
from .steps import LiveStep
from .stores.codec import Codec
from .stores.entries import Begin, End, Entry, Outcome, Shape, Spread
from .stores.store import StoredRun
from .tracing.errors import FaninError, Recorded, describe
from .tracing.records import Retried

_STEP_ID = re.compile(r"([^#]+)#(\d+)(?:\[(\d+)\])?")
_UNSEEN = Values()


class Reading:
    def __init__(self, stored: StoredRun, schema: Schema, codec: Codec) -> None:
        self.stored = stored
        self.schema = schema
        self._steps: dict[str, LiveStep] = {}
        self._finished: list[LiveStep] = []
        self._unfinished: dict[LiveStep, None] = {}
        self._routes: dict[tuple[str, ...], Route] = {}
        self._end: End | None = None
        decode = msgspec.msgpack.Decoder(Entry, ext_hook=codec.untag).decode
        try:
            shape = msgspec.msgpack.decode(stored.shape, type=Shape)
            self._nodes = {name: Node(name, index) for index, name in enumerate(shape.nodes)}
            for data in stored.entries:
                self._take(decode(data))
            self.past = Past(schema, self._base, self._finished, self._unfinished)
        except (
            FaninError,
            ArithmeticError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            RecursionError,
        ) as error:
            reason = error if isinstance(error, StoreError) else f"its log is damaged ({describe(error)})"
            raise StoreError(f"Run {stored.id!r} cannot be read, and was left as it is: {reason}.") from None

    def run(self) -> Run[Any]:
        end = self._end or End("running")
        return Run(self.stored.id, self.stored.status, self.past, None, end.error, end.trace_id)

    def state_at(self, step_id: str) -> Any:
        step = self._steps.get(step_id)
        if step is None:
            raise NotFound(f"Run {self.stored.id!r} has no step {step_id!r}. {nearest(step_id, self._steps)}")
        return self.schema.export(history.replay(self.schema, self._base, history.merge_order([step])))

    def _take(self, entry: Entry) -> None:
        match entry:
            case Begin():
                self._base = Values({**self.schema.empty, **self._writes(entry.defaults)})
                start = self._step(f"{START}#1", [])
                start.writes = self._writes(entry.input)
                self._finished.append(start)
            case Spread():
                step = self._step(entry.id, entry.after)
                step.items, step.calls, step.started = [], False, entry.started
                self._unfinished[step] = None
            case Outcome() if not entry.id.startswith(f"{START}#"):
                self._outcome(entry)
            case End():
                self._end = entry

    def _outcome(self, entry: Outcome) -> None:
        step = self._step(entry.id, entry.after)
        step.status, step.started, step.duration = entry.status, entry.started, entry.duration
        step.error = None if entry.error is None else Recorded(entry.error)
        step.retries = [Retried(*retried) for retried in entry.retries or ()]
        step.calls = entry.writes is not None
        if isinstance(step.items, list):
            step.items.sort(key=lambda item: item.position)
        if entry.next is None:
            self._unfinished[step] = None
            return
        self._unfinished.pop(step, None)
        if entry.next not in self._routes:
            self._routes[entry.next] = Route(step.node, [self._nodes[name] for name in entry.next])
        step.route = self._routes[entry.next]
        step.chosen = step.route if entry.chosen else None
        step.writes = self._writes(entry.writes) if step.calls else history.combine(self.schema, step.items or ())
        if step.owner is None:
            step.tick = len(self._finished)
            self._finished.append(step)

    def _step(self, step_id: str, after: list[str]) -> LiveStep:
        if step_id not in self._steps:
            name, visit, position = _STEP_ID.fullmatch(step_id).groups()  # type: ignore[union-attr]
            parents = tuple(self._steps[parent] for parent in after)
            step = self._steps[step_id] = LiveStep(self._nodes[name], int(visit), parents, _UNSEEN)
            if position is not None:
                owner: Any = self._steps[f"{name}#{visit}"]
                step.owner, step.position, step.parents = owner, int(position), owner.parents
                owner.items.append(step)
        return self._steps[step_id]

    def _writes(self, stored: dict[str, Any]) -> Writes:
        return {name: self._write(name, write) for name, write in stored.items()}

    def _write(self, name: str, write: Any) -> Any:
        reduces = name in self.schema.reduced
        if type(write) is Several:
            writes = [self._write(name, part) for part in write.writes]
            return Several(writes) if reduces else writes[-1]
        if type(write) is Overwrite:
            value = freeze(write.value, name, {})
            return Overwrite(value) if reduces else value
        return freeze(write, name, {})
