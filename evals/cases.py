"""A case, once it has been read and found to fit its graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

FaultKind = Literal[
    "timeout", "error", "crash", "timeout_after_write", "crash_after_write", "lookup_error", "no_answer"
]
Status = Literal["done", "paused", "failed"]

ALWAYS = float("inf")


class Fault(NamedTuple):
    node: str
    kind: FaultKind
    times: float = 1
    error: type[Exception] = ConnectionError
    message: str | None = None


class ToolResult(NamedTuple):
    node: str
    tool: str
    result: Any
    key: str | None = None
    """Of the call that gave it, if it was recorded. It tells apart the parallel calls of one tool."""


class ExactPath(NamedTuple):
    groups: Sequence[Sequence[str]]
    """In order. The nodes of one group may come in any order."""


class LoosePath(NamedTuple):
    includes: Sequence[str]
    excludes: Sequence[str]


class ExpectedWrite(NamedTuple):
    operation: str
    idempotent: bool = False
    arguments: Mapping[str, Any] = {}


class Check(NamedTuple):
    name: str
    fn: Callable[..., Any]


@dataclass(frozen=True)
class Case:
    case_id: str
    input: Mapping[str, Any]
    file: str = ""
    line: int | None = None
    tags: Sequence[str] = ()

    # What happens before and around the run
    thread_state: Mapping[str, Any] | None = None
    earlier_inputs: Sequence[Mapping[str, Any]] = ()
    answers: Sequence[Any] | Mapping[str, Sequence[Any]] = ()
    node_results: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    tool_results: Sequence[ToolResult] = ()
    faults: Sequence[Fault] = ()

    # What must come of it
    expected_status: Status | None = None
    expected_path: ExactPath | LoosePath | None = None
    expected_state: Mapping[str, Any] = field(default_factory=dict)
    expected_evidence: Sequence[Any] = ()
    expected_writes: Sequence[ExpectedWrite] | None = None
    checks: Sequence[Check] = ()

    @cached_property
    def idempotent(self) -> set[str]:
        """The operations that a second submit of the input must not make again."""
        return {write.operation for write in self.expected_writes or () if write.idempotent}
