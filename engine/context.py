"""What a node learns about its step, through a parameter named `ctx`."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

from .errors import FailedItem, ItemsFailed, listed
from .tracing.errors import describe

if TYPE_CHECKING:
    from .execution import Execution
    from .steps import LiveStep


class Context:
    """One attempt of one step."""

    __slots__ = ("_execution", "_step", "attempt")

    def __init__(self, execution: Execution, step: LiveStep) -> None:
        self._execution = execution
        self._step = step
        self.attempt: int = len(step.retries) + 1
        """1 for the first try."""

    @property
    def run_id(self) -> str:
        return self._execution.run.id

    @property
    def step_id(self) -> str:
        return self._execution.prefix + self._step.id

    @property
    def deps(self) -> Any:
        """What the caller passed as `deps`: the place for clients and connections."""
        return self._execution.run.deps

    @property
    def key(self) -> str:
        """An idempotency key: the same in every attempt of this step, and in no other step."""
        identity = ascii((self._execution.run.graph, self.run_id, self.step_id))
        return hashlib.sha256(identity.encode()).hexdigest()[:32]

    @property
    def error(self) -> BaseException | None:
        """In a node that was reached by an error edge, what was raised. Failed items come as one `ItemsFailed`."""
        return next(iter(self.errors.values()), None)

    @property
    def errors(self) -> dict[str, BaseException]:
        """The same by step id, for when several parallel steps took their error edge to this node."""
        errors: dict[str, BaseException] = {}
        node = self._step.node
        for step in self._step.arrivals:
            failed = [
                FailedItem(item.position, item.args[-1], item.error)
                for item in step.items or ()
                if item.status == "failed" and item.args and item.error and item.chosen and node in item.chosen.targets
            ]
            if failed:
                errors[step.id] = _items_failed(step, failed)
            elif step.status == "failed" and step.error is not None and step.items is None:
                errors[step.id] = step.error
        return errors


def _items_failed(step: LiveStep, failed: list[FailedItem]) -> ItemsFailed:
    positions = listed(item.position for item in failed)
    return ItemsFailed(f"Items {positions} of {step.id!r} failed, the first with {describe(failed[0].error)}", failed)
