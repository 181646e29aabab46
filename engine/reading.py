"""Reads a run's log back into steps. It goes by the graph's shape as it was stored, so the code may have changed."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from . import history, renaming
from .commands import START
from .errors import NotFound, StoreError
from .failures import error_of
from .frozen import Watched, freeze
from .memo import Ask, Memo
from .past import Entrance, Past, Scope
from .plan import Node, Plan, Route
from .reducers import Overwrite, Several
from .run import Run
from .scheduler import NO_VALUES
from .schema import Schema, Values, Writes
from .shaping import as_stored, schema_of, shape_of
from .steps import PLAIN, LiveStep
from .stores.codec import Codec
from .stores.entries import (
    Amended,
    Answered,
    Asked,
    Begin,
    Called,
    End,
    Entered,
    Entry,
    Mark,
    Outcome,
    Raced,
    Resumed,
    Spread,
)
from .stores.rows import StoredRun
from .tracing.errors import FaninError, describe, recorded
from .tracing.names import nearest
from .tracing.records import Retried, Usage
from .tracing.shape import GraphShape, Shape

_STEP_ID = re.compile(r"([^#]+)#(\d+)(?:\[(\d+)\])?")
_PREFIX = re.compile(r"(?:[^#]+#\d+(?:\[\d+\])?/)*")
_decode_shape = msgspec.msgpack.Decoder(Shape).decode
_DAMAGE = (FaninError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)


class _Graph:
    """What all the runs of one graph, or of one subgraph, share while they are read."""

    def __init__(self, shape: GraphShape, plan: Plan | None, watched: Watched, over: bool) -> None:
        self.over = over
        """Whether the run is done: then its fields take their writes as they did, whatever their reducers are now."""
        self.watched = watched
        self.shape = shape
        self.plan = plan
        self.schema = schema_of(shape) if plan is None else as_stored(plan.schema, shape) if over else plan.schema
        self._nodes = {name: Node(name, index) for index, name in enumerate(shape.nodes)}
        self._routes: dict[tuple[str, ...], Route] = {}
        self.inner: dict[str, _Graph] = {}

    def node(self, name: str) -> Node:
        return self._nodes.get(name) or self._nodes.setdefault(name, Node(name, len(self._nodes)))

    def route(self, names: tuple[str, ...]) -> Route:
        if names not in self._routes:
            self._routes[names] = Route(self.node(START), map(self.node, names))
        return self._routes[names]


class Level:
    """The run of the graph, or one run of a subgraph."""

    def __init__(self, graph: _Graph, host: tuple[Level, LiveStep] | None) -> None:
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
        if entry.failure is not None and self.graph.plan is not None:
            step.error = error_of(msgspec.structs.replace(entry.failure, description=entry.error))
        step.retries = [Retried(*retried) for retried in entry.retries] if entry.retries else ()
        step.calls = step.calls if step.amended else entry.writes is not None
        step.chosen_on = entry.chosen_on
        if entry.usage is not None:
            _memo(step).usage = Usage(*entry.usage)
        if entry.next is None:
            if entry.status == "failed" and step.memo is not None:
                step.memo.forget_expired()
            return
        step.route = self.graph.route(entry.next)
        step.chosen = step.route if entry.chosen else None
        if entry.sends is not None:
            step.sends = {
                self.graph.node(name): [
                    freeze(arg[0], "Send.arg", self.graph.watched) if arg else PLAIN for arg in args
                ]
                for name, args in entry.sends.items()
            }
        if not step.parents:
            return
        del self.unfinished[step]
        if entry.writes is not None:
            step.writes = self.writes(entry.writes)
        elif step.items is not None and not step.amended:
            step.items.sort(key=lambda item: item.position)
            step.writes = history.combine(self.graph.schema, step.items)
        if step.owner is None:
            step.tick = len(self.finished)
            self.finished.append(step)

    def writes(self, stored: dict[str, Any]) -> Writes:
        return frozen_writes(self.graph.schema, stored, self.graph.watched)

    def amend(self, step: LiveStep, entry: Amended) -> None:
        update = LiveStep(step.node, 0, (), NO_VALUES, writes=self.writes(entry.update))
        step.writes = history.combine(self.graph.schema, [step, update])
        if entry.reroute:
            step.route = step.sends = None
            if step.parents:
                place = self.finished.index(step)
                del self.finished[place]
                moved = {tick - (tick > place): joins for tick, joins in self.expiries.items()}
                self.expiries.clear()
                self.expiries.update(moved)
                self.unfinished[step], step.amended = None, True

    def scope(self) -> Scope:
        return self.past.scope() if self.host is None else self.host[0].scope().inside(self.host[1])


class Reading:
    """Without a `plan`, the schema too is taken from the stored shape.

    `inherited` is the state of the run's thread before it. `renamed` are new names that the log has not heard of.
    """

    def __init__(
        self,
        stored: StoredRun,
        plan: Plan | None,
        codec: Codec,
        watched: Watched,
        inherited: Writes,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        self.stored = stored
        self.id = stored.info.id
        self.end = End("running")
        self.superseded = False
        self.mark: Mark | None = None
        self._inherited = inherited
        with explaining(f"Run {self.id!r}"):
            self.stored_shape = _decode_shape(stored.graph.shape)
            self.shape = shape_of(plan) if renamed and plan else self.stored_shape
            self.entries: list[Entry] = list(map(codec.decode_entry, stored.entries))
            self.renames = renaming.apply(self.entries, renamed)
            self._top = Level(_Graph(self.shape[0], plan, watched, stored.info.status == "done"), None)
            self.levels = {"": self._top}
            if stored.mark is not None:
                self._begin_at(msgspec.msgpack.Decoder(Mark, ext_hook=codec.untag).decode(stored.mark))
            for entry in self.entries:
                self._take(entry)
            for level in self.levels.values():
                for step in level.unfinished:
                    if step.items:
                        step.items.sort(key=lambda item: item.position)
            self.past = self._top.past
            if self.past.base is None:
                raise ValueError("it has no beginning")

    def run(self) -> Run[Any]:
        return Run(
            self.id, self.stored.info.status, self.past, None, self.end.error, self.end.trace_id, self.superseded
        )

    def _begin_at(self, mark: Mark) -> None:
        self.mark, top = mark, self._top
        start = top.past.start
        start.node = top.graph.node(mark.node)
        start.visit, start.route = mark.visits[start.node.index], top.graph.route((mark.next,))
        values = top.writes(mark.values)
        start.writes = {name: values[name] for name in mark.once}
        top.steps = {start.id: start}
        top.past.base, top.past.visits = Values(values), mark.visits

    def state_at(self, step_id: str) -> Any:
        level, step = self.find(step_id)
        return level.graph.schema.export(level.scope().values([step]))

    def find(self, step_id: str) -> tuple[Level, LiveStep]:
        prefix, own = _split(step_id)
        if prefix not in self.levels or own not in self.levels[prefix].steps:
            known = (prefix + own for prefix, level in self.levels.items() for own in level.steps)
            raise NotFound(f"Run {self.id!r} has no step {step_id!r}. {nearest(step_id, known)}")
        return self.levels[prefix], self.levels[prefix].steps[own]

    def _take(self, entry: Entry) -> None:
        match entry:
            case Outcome() | Spread() | Entered() | Called() | Asked():
                prefix, own = _split(entry.id)
                level = self.levels[prefix]
                self._take_for_step(level, level.step(own, entry.after), entry)
            case Begin():
                top = self._top
                schema, top.past.version = top.graph.schema, entry.version
                self.input = top.past.start.writes = top.writes(entry.input)
                inherited = {
                    name: value for name, value in self._inherited.items() if schema.has(name) and not entry.whole
                }
                base = schema.start(inherited | top.writes(entry.defaults))
                # The input supplies the rest, and its reduced fields must not start from a default as well.
                filled = schema.complete(Values({**self.input, **base}), top.graph.watched)
                top.past.base = Values(
                    {name: filled[name] for name in filled if name in base or name not in self.input}
                )
            case Raced():
                prefix, join = _split(entry.join)
                level = self.levels[prefix]
                for step_id in level.steps.keys() & entry.dropped:
                    level.steps[step_id].dropped = True
                if entry.expired:
                    level.expiries.setdefault(len(level.finished), []).append(join)
            case Answered():
                level, step = self.find(entry.id)
                _memo(step).close_question(freeze(entry.answer, "the answer", {}), entry.expired)
            case Resumed():
                self.end = End("running", None, self.end.trace_id)
                for step_id, names in entry.rerouted.items():
                    level, step = self.find(step_id)
                    step.route = level.graph.route(names)
            case Amended():
                level, step = self.find(entry.id)
                level.amend(step, entry)
            case End(superseded=True):
                self.superseded = True
            case End():
                self.end = entry

    def _take_for_step(self, level: Level, step: LiveStep, entry: Outcome | Spread | Entered | Called | Asked) -> None:
        match entry:
            case Outcome():
                level.end(step, entry)
            case Spread():
                step.items, step.calls, step.started = [], False, entry.started
                step.sent = freeze(entry.items, "each", level.graph.watched)
            case Entered():
                inner = self.levels[f"{entry.id}/"] = Level(self._subgraph(level.graph, step.node.name), (level, step))
                reads = level.graph.shape.reads.get(step.node.name) if entry.inherits else ()
                inner.past.entrance = Entrance(None if reads is None else frozenset(reads), inner.writes(entry.overlay))
                step.inner, step.started = inner.past, entry.started
            case _:
                remember(step, entry)

    def _subgraph(self, outer: _Graph, name: str) -> _Graph:
        if name not in outer.inner:
            node = outer.plan.by_name.get(name) if outer.plan else None
            place = outer.shape.subgraphs.get(name)  # None if the node is no longer a graph.
            shape = GraphShape(name, [START], [], open=True) if place is None else self.shape[place]
            outer.inner[name] = _Graph(shape, node.graph if node else None, outer.watched, outer.over)
        return outer.inner[name]


@contextlib.contextmanager
def explaining(what: str) -> Iterator[None]:
    """Whatever stored bytes make go wrong comes out as a `StoreError`."""
    try:
        yield
    except _DAMAGE as error:
        reason = error if type(error) is StoreError else f"its log is damaged ({describe(error)})"
        raise StoreError(f"{what} cannot be read, and was left as it is: {reason}.") from None


def _split(step_id: str) -> tuple[str, str]:
    """The prefix of a step's id, and the rest."""
    cut = _PREFIX.match(step_id).end() if "/" in step_id else 0  # type: ignore[union-attr]
    return step_id[:cut], step_id[cut:]


def remember(step: LiveStep, entry: Asked | Called) -> None:
    """Add a question or a tool call to the memo of its step."""
    match entry:
        case Asked():
            value, suggestion = (freeze(part, "the question", {}) for part in (entry.value, entry.suggestion))
            facts = entry.asked, entry.deadline, entry.assignee
            _memo(step).open_question(
                Ask(entry.key, entry.question, value, *facts, suggestion, entry.expects, entry.form)
            )
        case Called():
            if entry.usage is not None:
                _memo(step).usage = Usage(*entry.usage)
            _memo(step).tool_calls.append(entry.call)
            if entry.call.status == "done":
                _memo(step).results[entry.key] = freeze(entry.result, entry.call.tool, {})


def _memo(step: LiveStep) -> Memo:
    step.memo = step.memo or Memo()
    return step.memo


def frozen_writes(schema: Schema, stored: dict[str, Any], watched: Watched) -> Writes:
    return {name: _write(name in schema.reduced, name, write, watched) for name, write in stored.items()}


def _write(reduces: bool, name: str, write: Any, watched: Watched) -> Any:
    if type(write) is Several:
        writes = [_write(reduces, name, part, watched) for part in write.writes]
        return Several(writes) if reduces else writes[-1]
    if type(write) is Overwrite:
        value = freeze(write.value, name, watched)
        return Overwrite(value) if reduces else value
    return freeze(write, name, watched)
