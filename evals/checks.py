"""The ready-made checks. A check is a `fn(trial)` that fails by giving False, text or a `Finding`, or by raising."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fanin import Step

from ..tracing.report.timing import whole_of
from .outline import place_of
from .trial import Trial


class Finding(NamedTuple):
    """A check's objection, with the id of the step that it is about."""

    message: str
    step: str | None = None


def no_key_written_twice(trial: Trial) -> Finding | None:
    seen = set()
    for write in trial.all_writes:
        if write.key in seen:
            return Finding(f"The key {write.key!r} was written twice.", write.step_id)
        seen.add(write.key)
    return None


def no_write_before(node: str) -> Callable[[Trial], Finding | None]:
    """A step of `node` must have led to each write. One that failed, or only happened to end earlier, doesn't count."""

    def check(trial: Trial) -> Finding | None:
        after = {run.id: _following(node, run.steps) for run in (*trial.earlier, trial.run)}
        for write in trial.all_writes:
            if write.run_id in after and after[write.run_id].isdisjoint(_with_wholes(write.step_id)):
                return Finding(f"{write.operation!r} was written before {node!r}.", write.step_id)
        return None

    return check


def _following(node: str, steps: Sequence[Step]) -> set[str]:
    """The ids of the steps that follow from one of `node`, or from a step that it is a part of."""
    successors = defaultdict(list)
    for step in steps:
        for parent in step.after:
            successors[parent].append(step.id)
    sound = (step.id for step in steps if place_of(step.id) == node and step.status in ("done", "degraded"))
    pending = [whole for step_id in sound for whole in _with_wholes(step_id)]
    found: set[str] = set()
    while pending:
        following = successors.pop(pending.pop(), [])
        found.update(following)
        pending += following
    return found


def _with_wholes(step_id: str) -> Iterator[str]:
    while step_id:
        yield step_id
        step_id = whole_of(step_id)
