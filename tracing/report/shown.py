"""A run with its secrets masked. The terminal, `--json` and the page are all made from this, never from the run.

Each value is masked alone, and the record around it is not: a secret field that is called "status" must not hide
the run's status. Step ids and node names come from the graph, not from its data, and stay as they are.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..records import Question, Retried, RunInfo, Step, ToolCall, Usage, jsonable
from ..redaction import Redactor
from ..shape import Shape
from .timing import Timing, timing, whole_of


@dataclass(frozen=True)
class Shown:
    info: RunInfo
    crashed: bool
    """Whether it is stored as running, and no process that is alive has it."""
    shape: Shape
    version: str | None
    trace_id: str | None
    error: str | None
    path: list[str]
    input: dict[str, Any]
    state: dict[str, Any]
    steps: list[Step]
    kept: set[str]
    """The ids of the steps that a fork has from the run that it was made of. Their time and cost were that run's."""
    chosen_values: dict[str, dict[str, Any]]
    """By step id: what the fields of its `chosen_on` held, if that is short."""
    questions: list[dict[str, Any]]

    @cached_property
    def timing(self) -> Timing:
        return timing(self.steps, self.kept)

    @property
    def usage(self) -> Usage:
        return sum((step.usage for step in self.steps if step.id not in self.kept), Usage())

    @cached_property
    def fault(self) -> str | None:
        """The id of the step that failed the run: the innermost of those whose failure nothing handled."""
        if self.info.status != "failed":
            return None
        unended = {step.id for step in self.steps if step.status == "failed" and not step.next}

        def is_unhandled(step_id: str) -> bool:
            return not step_id or (step_id in unended and is_unhandled(whole_of(step_id)))

        failed = [step for step in self.steps if step.status == "failed" and is_unhandled(step.id)]
        failed.sort(key=lambda step: step.error != self.error)  # Parts stay before their whole.
        return failed[0].id if failed else None

    def step_record(self, step: Step) -> dict[str, Any]:
        return {**jsonable(step), "chosen_values": self.chosen_values.get(step.id, {}), "kept": step.id in self.kept}

    def record(self) -> dict[str, Any]:
        """In strict JSON's types."""
        return {
            **info_record(self.info, self.crashed),
            "version": self.version,
            "trace_id": self.trace_id,
            "error": self.error,
            "failed_step": self.fault,
            "duration": self.timing.wall,
            "usage": jsonable(self.usage),
            "path": self.path,
            "critical_path": self.timing.critical,
            "input": self.input,
            "steps": [self.step_record(step) for step in self.steps],
            "questions": self.questions,
            "state": self.state,
        }


def info_record(info: RunInfo, crashed: bool) -> dict[str, Any]:
    facts = jsonable(info)
    return {"run_id": facts.pop("id"), **facts, "crashed": crashed}


def masked_info(info: RunInfo, redactor: Redactor) -> RunInfo:
    return replace(info, id=redactor.text(info.id), thread=redactor.value(info.thread))


def _masked_step(step: Step, redactor: Redactor) -> Step:
    return replace(
        step,
        writes=redactor.value(step.writes),
        error=redactor.value(step.error),
        retries=[Retried(redactor.text(error), delay) for error, delay in step.retries],
        tool_calls=[_masked_call(call, redactor) for call in step.tool_calls],
    )


def _masked_call(call: ToolCall, redactor: Redactor) -> ToolCall:
    tool, error, key = redactor.value([call.tool, call.error, call.idempotency_key])
    return replace(call, tool=tool, error=error, idempotency_key=key)


def masked_steps(steps: Iterable[Step], redactor: Redactor) -> list[Step]:
    return [_masked_step(step, redactor) for step in steps]


def masked_question(question: Question, redactor: Redactor) -> dict[str, Any]:
    theirs = {name: redactor.value(getattr(question, name)) for name in ("run_id", "value", "assignee", "suggestion")}
    return {**jsonable(question), **theirs}
