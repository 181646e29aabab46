"""The ready-made checks. A check is a `fn(trial)` that fails by giving False, text or a `Finding`, or by raising."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fanin import Step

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
        runs = {run.id: run for run in (*trial.earlier, trial.run)}
        for write in (write for write in trial.all_writes if write.run_id in runs):
            before = _led_to(write.step_id, runs[write.run_id].steps)
            if not any(place_of(step.id) == node and step.status in ("done", "degraded") for step in before):
                return Finding(f"{write.operation!r} was written before {node!r}.", write.step_id)
        return None

    return check


def _led_to(step_id: str, steps: Sequence[Step]) -> Iterator[Step]:
    by_id = {step.id: step for step in steps}
    hosts = [step for step in steps if step_id.startswith(f"{step.id}/") or step.id == step_id]
    pending = [parent for step in hosts for parent in step.after]
    seen = set(pending)
    while pending:
        step = by_id[pending.pop()]
        yield step
        pending += (parent for parent in step.after if parent not in seen)
        seen.update(step.after)
    # The parts of whatever came before came before too.
    for step in steps:
        if any(sign in "/[" and step.id[:end] in seen for end, sign in enumerate(step.id)):
            yield step
