"""What a stored run met in the world: the state that it began with, its answers, and how its writes went."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fanin import Run, Step, Store

from ..frozen import thaw
from ..schema import Values
from .outline import is_outermost


class Reply(NamedTuple):
    """How a question was closed."""

    step_id: str
    question: Any
    answer: Any
    expired: bool


class Outcome(NamedTuple):
    """How a step's outside write ended."""

    step_id: str
    operation: str
    key: str
    status: str
    receipt: str | None
    digest: str | None


async def thread_state(store: Store, run: Run[Any]) -> dict[str, Any] | None:
    """What the earlier turns of its thread had left."""
    stored = await store.load(run.id)
    if stored is None or stored.info.thread is None or stored.turn == 1:
        return None
    state: dict[str, Any] = thaw(Values(run._past.base or {}))
    return state


def was_cut_off(run: Run[Any]) -> bool:
    """Whether a failure cancelled other branches. How far those had come was a matter of timing."""
    return run.status == "failed" and any(step.status == "cancelled" for step in run.steps)


def path_to_the_end(run: Run[Any]) -> list[str]:
    """With the steps that are paused, or have failed the run."""
    steps = [step for step in run.steps if is_outermost(step.id) and step.status != "skipped"]
    return [*run.path, *(step.node for step in steps[len(run.path) :] if step.status in ("paused", "failed"))]


def replies(run: Run[Any]) -> list[Reply]:
    """In the order in which the questions were asked."""
    closed = [
        (ask.asked, Reply(prefix + step.id, thaw(ask.value), thaw(ask.answer), ask.expired))
        for prefix, step, _ in run._past.steps()
        if step.memo is not None
        for ask in step.memo.asks.values()
        if ask is not step.memo.open
    ]
    return [reply for _, reply in sorted(closed, key=lambda pair: pair[0])]


def outcomes(run: Run[Any]) -> list[Outcome]:
    last = {
        (step.id, call.idempotency_key): Outcome(
            step.id, call.tool, call.idempotency_key, call.status, _receipt(step), call._digest
        )
        for step in run.steps
        for call in step.tool_calls
        if call.idempotency_key is not None
    }
    return list(last.values())


def _receipt(step: Step) -> str | None:
    holders = (step.writes, *(part for part in step.writes.values() if isinstance(part, Mapping)))
    return next((holder["external_operation_id"] for holder in holders if "external_operation_id" in holder), None)
