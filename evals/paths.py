"""Compares the path of a run with an expected one.

An exact path is walked name by name. A name fits if a step of that node is *ready*: all the steps that led to it have
been walked. So parallel branches fit in any order, and steps that follow from each other in one order only.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from fanin import END, START, Run, Step

from ..tracing.names import listed
from .cases import ExactPath, LoosePath
from .checks import Finding
from .outline import Outline, is_outermost, place_of

START_ID = f"{START}#1"


class Walked(NamedTuple):
    finding: Finding | None
    right: int
    """How many routing decisions were as expected."""
    decisions: int
    """How many were made before the path differed, or made it differ."""


def compare_loosely(expected: LoosePath, run: Run[Any]) -> Iterator[Finding]:
    passed = {place_of(step.id): step for step in reversed(run.steps) if step.status not in ("skipped", "cancelled")}
    # A step that was cancelled halfway has not been passed, but has done what it must not.
    started = {place_of(step.id): step for step in run.steps if step.status == "cancelled" and step.started} | passed
    for place in expected.excludes:
        if place in started:
            yield Finding(f"The run passed {place!r}, and must not.", started[place].id)
    if missing := [place for place in expected.includes if place not in passed]:
        yield Finding(f"The run did not pass {listed(missing)}.")


def walk(expected: ExactPath, run: Run[Any], outline: Outline) -> Walked:
    walker = _Walker(run, outline)
    for group in expected.groups:
        left = list(group)
        while left:
            name = next((name for name in left if walker.take(name)), None)
            if name is None:
                return walker.stop(left)
            left.remove(name)
    return walker.stop([])


class _Walker:
    def __init__(self, run: Run[Any], outline: Outline) -> None:
        self._nodes = outline.app.plan.by_name
        self._status = run.status
        outermost = [step for step in run.steps if is_outermost(step.id)]
        steps = [step for step in outermost if step.status != "skipped"]
        # The rest, such as the step that is paused or has failed the run, may be named or left out.
        self._required = steps[: len(run.path)]
        first = [step.node for step in outermost if not step.after]
        start = Step(START_ID, START, "done", 0, [], {}, [], first or [END], 0.0, 0.0, None)
        self._steps = {step.id: step for step in (start, *outermost)}
        self._walked = {START_ID: start}
        self._queues: dict[str, deque[Step]] = defaultdict(deque)
        for step in steps:
            self._queues[step.node].append(step)

    def _parents(self, step: Step) -> set[str]:
        """Looking through the joins that were skipped."""
        found, seen, pending = set(), set(), list(step.after or [START_ID])
        while pending:
            parent = self._steps.get(pending.pop())
            if parent is not None and parent.id not in seen:
                seen.add(parent.id)
                if parent.status == "skipped":
                    pending += parent.after
                else:
                    found.add(parent.id)
        return found

    def _is_ready(self, step: Step) -> bool:
        return step.id not in self._walked and all(parent in self._walked for parent in self._parents(step))

    def take(self, name: str) -> bool:
        queue = self._queues.get(name)
        if not queue or not self._is_ready(queue[0]):
            return False
        step = queue.popleft()
        self._walked[step.id] = step
        return True

    def _decides(self, step: Step) -> bool:
        """An error edge is no decision, and neither is a write node's way out."""
        node = self._nodes[step.node]
        return bool(node.routers or (node.destinations and not node.outside)) and step.status in ("done", "degraded")

    def stop(self, wanted: list[str]) -> Walked:
        """`wanted`: the names of which none fits, or nothing at the end of the expected path."""
        deciders = [step for step in self._walked.values() if self._decides(step)]
        ready = [step for step in (self._steps.values() if wanted else self._required) if self._is_ready(step)]
        ready = [step for step in ready if step.status != "skipped"]
        if not wanted and not ready:
            return Walked(None, len(deciders), len(deciders))

        last = next(reversed(self._walked.values()))
        before_ready = {parent for step in ready for parent in self._parents(step)}
        near = [step for step in reversed(deciders) if step.id in {last.id, *self._parents(last), *before_ready}]
        # What could follow from the last step is no branch that an earlier one left out.
        beside = [name for name in wanted if all(name != node.name for node in self._nodes[last.node].successors())]
        passed_over = [step for step in near if self._could_have_chosen(step, wanted if step is last else beside)]
        strayed = [step for step in near if step.id in before_ready]
        wrong = next(iter(passed_over + strayed), None)
        right = len(deciders) - (wrong is not None)

        expected = listed(wanted) if wanted else "the end"
        if wrong is not None:
            why = f", going by {listed(wrong.chosen_on)}" if wrong.chosen_on else ""
            finding = Finding(f"Expected {expected}, but {wrong.node!r} chose {_names(wrong.next)}{why}.", wrong.id)
        elif ready:
            parent = next(step for step in reversed(self._walked.values()) if step.id in before_ready)
            how = f" after {parent.error}" if parent.status == "failed" else ""
            found = _names([step.node for step in ready])
            finding = Finding(f"Expected {expected}, but the run went on to {found}{how}.", parent.id)
        else:
            finding = Finding(f"Expected {expected}, but the run went no further: it is {self._status}.", last.id)
        return Walked(finding, right, len(deciders))

    def _could_have_chosen(self, step: Step, names: list[str]) -> bool:
        targets = {name for router in self._nodes[step.node].choices() for name in router.nodes}
        return any(name in targets and name not in step.next for name in names)


def _names(nodes: list[str]) -> str:
    return listed(node for node in nodes if node != END) or "the end"
