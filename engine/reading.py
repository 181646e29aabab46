"""Reads a run's log back into steps. It goes by the graph's shape as it was stored, so the code may have changed."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from . import history
from .commands import START
from .errors import NotFound, StoreError, nearest
from .frozen import freeze
from .memo import Memo
from .past import Entrance, Past, Scope
from .plan import Node, Plan, Route
from .reducers import Overwrite, Several
from .run import Run
from .scheduler import NO_VALUES
from .schema import Schema, Writes
from .shaping import schema_of
from .steps import PLAIN, LiveStep
from .stores.codec import Codec
from .stores.entries import Begin, Called, End, Entered, Entry, Outcome, Raced, Spread
from .stores.store import StoredRun
from .tracing.errors import FaninError, describe, recorded
from .tracing.records import Retried, Usage
from .tracing.shape import GraphShape, Shape

_STEP_ID = re.compile(r"([^#]+)#(\d+)(?:\[(\d+)\])?")
_PREFIX = re.compile(r"(?:[^#]+#\d+(?:\[\d+\])?/)*")
_DAMAGE = (FaninError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)


class _Graph:
    """What all the runs of one graph, or of one subgraph, share while they are read."""

    def __init__(self, shape: GraphShape, plan: Plan | None) -> None:
        self.shape = shape
        self.plan = plan
        self.schema = schema_of(shape) if plan is None else plan.schema
        self._nodes = {name: Node(name, index) for index, name in enumerate(shape.nodes)}
        self._routes: dict[tuple[str, ...], Route] = {}
        self.inner: dict[str, _Graph] = {}

    def node(self, name: str) -> Node:
        return self._nodes.get(name) or self._nodes.setdefault(name, Node(name, len(self._nodes)))

    def route(self, names: tuple[str, ...]) -> Route:
        if names not in self._routes:
            self._routes[names] = Route(self.node(START), map(self.node, names))
        return self._routes[names]


class _Level:
    """The run of the graph, or one run of a subgraph."""

    def __init__(self, graph: _Graph, host: tuple[_Level, LiveStep] | None) -> None:
        self.graph = graph
        self.host = host
        start = LiveStep(graph.node(START), 1, (), NO_VALUES, calls=False)
        self.steps = {start.id: start}
        self.finished = [start]
        self.unfinished: dict[LiveStep, None] = {}
        self.expiries: dict[int, list[str]] = {}
        self.past = Past(graph.schema, start, self.finished, self.unfinished, self.expiries)

    def step(self, step_id: str, after: list[str]) -> LiveStep:
        step = self.steps.get(step_id)
        if step is None:
            name, visit, position = _STEP_ID.fullmatch(step_id).groups()  # type: ignore[union-attr]
            parents = tuple([self.steps[parent] for parent in after])
            step = self.steps[step_id] = LiveStep(self.graph.node(name), int(visit), parents, NO_VALUES)
            step.status = "running"
            self.unfinished[step] = None
            if position is not None:
                owner: Any = self.steps[f"{name}#{visit}"]
                step.owner, step.position, step.parents = owner, int(position), owner.parents
                owner.items.append(step)
        return step

    def end(self, step: LiveStep, entry: Outcome) -> None:
        step.status, step.started, step.duration = entry.status, entry.started, entry.duration
        step.error = None if entry.error is None else recorded(entry.error)
        step.retries = [Retried(*retried) for retried in entry.retries] if entry.retries else ()
        step.calls = entry.writes is not None
        if entry.usage is not None:
            _memo(step).usage = Usage(*entry.usage)
        if entry.next is None:
            return
        step.route = self.graph.route(entry.next)
        step.chosen = step.route if entry.chosen else None
        if entry.sends is not None:
            step.sends = {
                self.graph.node(name): [freeze(arg[0], "Send.arg", {}) if arg else PLAIN for arg in args]
                for name, args in entry.sends.items()
            }
        if not step.parents:
            return
        del self.unfinished[step]
        if step.calls:
            step.writes = self.writes(entry.writes)
        elif step.items is not None:
            step.items.sort(key=lambda item: item.position)
            step.writes = history.combine(self.graph.schema, step.items)
        if step.owner is None:
            step.tick = len(self.finished)
            self.finished.append(step)

    def writes(self, stored: dict[str, Any]) -> Writes:
        return {name: _write(self.graph.schema, name, write) for name, write in stored.items()}

    def scope(self) -> Scope:
        return self.past.scope() if self.host is None else self.host[0].scope().inside(self.host[1])


class Reading:
    """Without a `plan`, the schema too is taken from the stored shape."""

    def __init__(self, stored: StoredRun, plan: Plan | None, codec: Codec) -> None:
        self.stored = stored
        self.end = End("running")
        decode = msgspec.msgpack.Decoder(Entry, ext_hook=codec.untag).decode
        try:
            self.shape = msgspec.msgpack.decode(stored.shape, type=Shape)
            self._top = _Level(_Graph(self.shape[0], plan), None)
            self._levels = {"": self._top}
            for data in stored.entries:
                self._take(decode(data))
            for level in self._levels.values():
                for step in level.unfinished:
                    if step.items:
                        step.items.sort(key=lambda item: item.position)
        except _DAMAGE as error:
            reason = error if isinstance(error, StoreError) else f"its log is damaged ({describe(error)})"
            raise StoreError(f"Run {stored.id!r} cannot be read, and was left as it is: {reason}.") from None
        self.past = self._top.past

    def run(self) -> Run[Any]:
        return Run(self.stored.id, self.stored.status, self.past, None, self.end.error, self.end.trace_id)

    def state_at(self, step_id: str) -> Any:
        level, step = self.find(step_id)
        return level.graph.schema.export(level.scope().values([step]))

    def find(self, step_id: str) -> tuple[_Level, LiveStep]:
        prefix, own = _split(step_id)
        if prefix not in self._levels or own not in self._levels[prefix].steps:
            known = (prefix + own for prefix, level in self._levels.items() for own in level.steps)
            raise NotFound(f"Run {self.stored.id!r} has no step {step_id!r}. {nearest(step_id, known)}")
        return self._levels[prefix], self._levels[prefix].steps[own]

    def _take(self, entry: Entry) -> None:
        match entry:
            case Outcome() | Spread() | Entered() | Called():
                prefix, own = _split(entry.id)
                level = self._levels[prefix]
                self._take_for_step(level, level.step(own, entry.after), entry)
            case Begin():
                top = self._top
                top.past.base = top.graph.schema.start(top.writes(entry.defaults))
                top.past.start.writes = top.writes(entry.input)
            case Raced():
                prefix, join = _split(entry.join)
                level = self._levels[prefix]
                for step_id in level.steps.keys() & entry.dropped:
                    level.steps[step_id].dropped = True
                if entry.expired:
                    level.expiries.setdefault(len(level.finished), []).append(join)
            case End():
                self.end = entry

    def _take_for_step(self, level: _Level, step: LiveStep, entry: Outcome | Spread | Entered | Called) -> None:
        match entry:
            case Outcome():
                level.end(step, entry)
            case Spread():
                step.items, step.calls, step.started = [], False, entry.started
                step.sent = freeze(entry.items, "each", {})
            case Entered():
                inner = self._levels[f"{entry.id}/"] = _Level(
                    self._subgraph(level.graph, step.node.name), (level, step)
                )
                reads = level.graph.shape.reads.get(step.node.name) if entry.inherits else ()
                inner.past.entrance = Entrance(None if reads is None else frozenset(reads), inner.writes(entry.overlay))
                step.inner, step.started = inner.past, entry.started
            case Called():
                _memo(step).tool_calls.append(entry.call)
                if entry.call.status == "done":
                    _memo(step).results[entry.key] = freeze(entry.result, entry.call.tool, {})

    def _subgraph(self, outer: _Graph, name: str) -> _Graph:
        if name not in outer.inner:
            node = outer.plan.by_name.get(name) if outer.plan else None
            outer.inner[name] = _Graph(self.shape[outer.shape.subgraphs[name]], node.graph if node else None)
        return outer.inner[name]


def _split(step_id: str) -> tuple[str, str]:
    """The prefix of a step's id, and the rest."""
    cut = _PREFIX.match(step_id).end() if "/" in step_id else 0  # type: ignore[union-attr]
    return step_id[:cut], step_id[cut:]


def _memo(step: LiveStep) -> Memo:
    step.memo = step.memo or Memo()
    return step.memo


def _write(schema: Schema, name: str, write: Any) -> Any:
    reduces = name in schema.reduced
    if type(write) is Several:
        writes = [_write(schema, name, part) for part in write.writes]
        return Several(writes) if reduces else writes[-1]
    if type(write) is Overwrite:
        value = freeze(write.value, name, {})
        return Overwrite(value) if reduces else value
    return freeze(write, name, {})
