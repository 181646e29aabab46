"""A stored run, seen as LangGraph's checkpoints.

There are no supersteps, but each step has a depth: the length of the longest path to it. Checkpoint n is the steps of
depth n or less. To go on from a checkpoint, or to update it, a new run of the thread begins with its values, and with a
stand-in for each step that still had somewhere to lead. Such a run's id says so, and its stand-ins are depth 0.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from datetime import UTC, datetime
from typing import Any

from msgspec import msgpack

from fanin import END, START, NotFound, Question, Send
from fanin.frozen import thaw
from fanin.memo import Ask
from fanin.plan import Plan
from fanin.reading import Reading
from fanin.schema import Values
from fanin.steps import PLAIN, LiveStep, join_order
from fanin.stores.codec import encode
from fanin.stores.entries import Asked, Entry

from .stepping import BREAKPOINT, Rerouted, node_of
from .types import Interrupt, PregelTask, RunnableConfig, StateSnapshot

RESTARTS = ("update", "fork")


def config_of(thread: str | None, checkpoint: str | None = None) -> RunnableConfig:
    place = {} if checkpoint is None else {"checkpoint_ns": "", "checkpoint_id": checkpoint}
    return {"configurable": {"thread_id": thread, **place}}


def interrupt_of(question: Question | Ask) -> Interrupt:
    """Its id is 32 hex digits, as in LangGraph, and no question of another turn has the same."""
    name = f"{question.id} {question.asked}".encode(errors="replace")
    return Interrupt(thaw(question.value), hashlib.sha256(name).hexdigest()[:32])


def is_by_id(resume: Any) -> bool:
    """Whether it maps ids to answers. Those of interrupts that are no longer open must not pass for an answer."""
    keys = resume if isinstance(resume, dict) else ()
    return bool(keys) and all(isinstance(key, str) and re.fullmatch("[0-9a-f]{32}", key) for key in keys)


def _top(entry: Entry) -> str:
    """The step of the outermost graph that it belongs to, if any."""
    found = re.match(r"[^#]+#\d+", getattr(entry, "id", ""))
    return found[0] if found else ""


class Checkpoints:
    """A run's id is `source.number.random`, where the number is the `step` of its first checkpoint."""

    def __init__(self, reading: Reading, plan: Plan) -> None:
        self._added = plan.leaders or ()
        self.reading = reading
        self.past = past = reading.past
        source, number, *_ = [*reading.id.split("."), "0"]
        self.source, self.offset = source, int(number) if number.lstrip("-").isdecimal() else 0
        self.depths = {past.start: -1 if source in RESTARTS else 0}
        self._levels: dict[int, list[LiveStep]] = defaultdict(list)
        for step in (*past.finished[1:], *past.unfinished):
            if step.owner is None:
                self.depths[step] = 1 + max(self.depths[parent] for parent in step.parents)
                self._levels[self.depths[step]].append(step)
        self.last = max(0, *(self.depths[step] for step in past.finished))
        self.first = 0 if source in RESTARTS else -1

    def depth_of(self, checkpoint: str | None) -> int:
        depth = checkpoint.rpartition(":")[2] if checkpoint else str(self.last)
        if not depth.lstrip("-").isdecimal() or not self.first <= int(depth) <= self.last:
            raise NotFound(f"There is no checkpoint {checkpoint!r}.")
        return int(depth)

    def values(self, depth: int) -> Values:
        scope = self.past.scope()
        if depth < 0 or depth == self.last:
            return scope.base if depth < 0 else scope.values()
        steps = self._through(depth)
        followed = {parent for step in steps for parent in step.parents}
        return scope.values(sorted((step for step in steps if step not in followed), key=join_order))

    def stand_ins(self, depth: int) -> dict[str, Any]:
        """For each node that still had somewhere to lead. START's are the entry's own."""
        steps = self._through(depth)
        taken = {(parent, step.node.name) for step in steps for parent in step.parents}
        legs: dict[str, list[Any]] = defaultdict(list)
        for step in steps:
            for target in step.route.targets if step.route else ():
                if target.name != END and (step, target.name) not in taken:
                    legs[step.node.name] += (
                        target.name if arg is PLAIN else Send(target.name, arg) for arg in step.sent_to(target)
                    )
        return {name: Rerouted(goto) for name, goto in legs.items()}

    def carried_into(self, later: Reading, reopened: Container[str], fresh: Container[str]) -> list[bytes]:
        """The log of `later`, which has halted where this run stands, with what the unfinished steps had done here.

        That is their answers, and the items and inner steps that have ended. The questions in `reopened` will be asked
        again, and the nodes in `fresh` begin anew.
        """
        due = {step.node.name: step for step in later.past.unfinished if step.owner is None}
        heirs = {
            step.id: due[name]
            for step in self.past.unfinished
            if step.owner is None and (name := step.node.name) in due and name not in fresh
        }
        taken = {heir.id for heir in heirs.values()}
        log = [
            data for entry, data in zip(later.entries, later.stored.entries, strict=True) if _top(entry) not in taken
        ]
        for data in self.reading.stored.entries:
            entry: Any = msgpack.decode(data, type=Entry)  # Its values stay as they are stored.
            if (top := _top(entry)) in heirs and not (isinstance(entry, Asked) and entry.question in reopened):
                if entry.id == top and hasattr(entry, "after"):
                    entry.after = [parent.id for parent in heirs[top].parents]
                entry.id = heirs[top].id + entry.id.removeprefix(top)
                log.append(encode(entry))
        return log

    def latest_node(self, depth: int) -> str:
        """The node that an update is taken to come from."""
        return max(self._through(depth), key=lambda step: (self.depths[step], step.node.index)).node.name

    def snapshot(self, depth: int) -> StateSnapshot:
        info, tasks = self.reading.stored.info, tuple(self._tasks(depth))
        source = "input" if depth < 0 else self.source if depth == self.first else "loop"
        ended = max((step.started + step.duration for step in self._levels[depth] if step.route), default=info.created)
        return StateSnapshot(
            values=thaw(self.values(depth)),
            next=tuple(task.name for task in tasks),
            config=config_of(info.thread, f"{info.id}:{depth}"),
            metadata={"source": source, "step": self.offset + depth - self.first, "parents": {}},
            created_at=datetime.fromtimestamp(ended, UTC).isoformat(),
            parent_config=config_of(info.thread, f"{info.id}:{depth - 1}") if depth > self.first else None,
            tasks=tasks,
            interrupts=tuple(interrupt for task in tasks for interrupt in task.interrupts),
        )

    def _through(self, depth: int) -> list[LiveStep]:
        return [step for step in self.past.finished if self.depths[step] <= depth or step is self.past.start]

    def _tasks(self, depth: int) -> Iterator[PregelTask]:
        if depth < 0:
            yield PregelTask(START, START, result=thaw(Values(self.reading.input)))
            return
        asked = defaultdict(list)
        for hosts, step, ask in self.past.waiting() if depth == self.last else ():
            if ask.value != BREAKPOINT:
                asked[(*hosts, step)[0]].append(interrupt_of(ask))
        due = (
            self._levels[depth + 1] if depth < self.last else [step for step in self.past.unfinished if not step.owner]
        )
        # LangGraph merges by name, but lists tasks in the order in which their nodes were added.
        places = {index: place for place, index in enumerate(self._added)} if len(due) > 1 else {}
        for whole in sorted(due, key=lambda step: (places.get(step.node.index, 0), step.visit)):
            for step in whole.items or (whole,):
                if depth < self.last or step.route is None:
                    if depth < self.last and step.memo is not None:  # The past shows what was last asked there.
                        asks = [ask for ask in step.memo.asks.values() if ask.value != BREAKPOINT]
                        asked[step] = [interrupt_of(ask) for ask in asks[-1:]]
                    result = thaw(Values(step.shown_writes())) if step.route else None
                    yield PregelTask(step.id, step.node.name, step.error, tuple(asked[step]), result)
        if depth == self.last and not due:  # It crashed, or was stopped, between two steps.
            legs = (leg for stand_in in self.stand_ins(depth).values() for leg in stand_in.goto)
            yield from (PregelTask(name, name) for name in dict.fromkeys(map(node_of, legs)))
