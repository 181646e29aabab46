"""What is kept of a case once its run is gone. All text in it is masked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fanin import Run, Usage

from ..tracing.records import jsonable
from ..tracing.redaction import SECRET
from .matching import shown
from .paths import START_ID


@dataclass(frozen=True)
class Difference:
    kind: str
    """One of "status", "path", "state", "evidence", "writes", "script", "check" and "call"."""
    message: str
    step: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}{f' at {self.step}' if self.step else ''}: {self.message}"


class Share(NamedTuple):
    hits: int = 0
    of: int = 0


@dataclass(frozen=True)
class CaseResult:
    case_id: str
    file: str
    line: int | None
    tags: Sequence[str]
    status: str
    path: Sequence[str]
    differences: Sequence[Difference]
    """In the order of their steps."""
    writes: Sequence[Mapping[str, Any]] = ()
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    shares: Mapping[str, Share] = field(default_factory=dict, repr=False)
    """What it adds to each metric."""

    @property
    def passed(self) -> bool:
        return not self.differences

    @property
    def first_step(self) -> str | None:
        """The id of the first step that differs."""
        return self.differences[0].step if self.differences else None

    def record(self) -> dict[str, Any]:
        """In strict JSON's types."""
        return {**jsonable(self), "passed": self.passed, "first_step": self.first_step}


def in_step_order(differences: Iterable[Difference], run: Run[Any]) -> list[Difference]:
    """Masked, and with those that belong to no step last."""
    order = {START_ID: -1} | {step.id: position for position, step in enumerate(run.steps)}
    masked = (Difference(found.kind, run.redactor.text(found.message), found.step) for found in differences)
    return sorted(masked, key=lambda found: order.get(found.step or "", len(order)))


def last_writer(run: Run[Any], key: str) -> str | None:
    """The step that last wrote the field that `key` is, or is in."""
    names = (key, key.partition(".")[0])
    return next((step.id for step in reversed(run.steps) if any(name in step.writes for name in names)), None)


def masked(key: str, value: Any, *runs: Run[Any]) -> str:
    """The value under `key`, fit to show."""
    for run in runs:
        if any(name in run.redactor.fields for name in (key, *key.split("."))):
            return SECRET
        value = run.redactor.value(value)
    return shown(value)
