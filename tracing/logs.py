"""A log record for each step's start, end, error and edge, on the logger `fanin.steps`.

The logger has a level of its own, so that a service that logs at INFO doesn't get them unasked. At INFO a record has
field names, and at DEBUG the writes too. Its facts are attributes of the record, and all in `record.fanin`.
"""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from .errors import describe, printable
from .records import StepStatus, ToolCall, Usage
from .redaction import Redactor

logger = logging.getLogger("fanin.steps")
if logger.level == logging.NOTSET:
    logger.setLevel(logging.WARNING)


class JSONFormatter(logging.Formatter):
    """One line of JSON for each record of `fanin.steps`."""

    def format(self, record: logging.LogRecord) -> str:
        return json.dumps({"time": record.created, **getattr(record, "fanin", {"message": record.getMessage()})})


def log_steps(stream: IO[str] | None = None, *, diff: bool = False) -> None:
    """Turn the records on. With a `stream` they go there as JSON lines, and otherwise to the program's own handlers."""
    logger.setLevel(logging.DEBUG if diff else logging.INFO)
    for handler in [handler for handler in logger.handlers if isinstance(handler.formatter, JSONFormatter)]:
        logger.removeHandler(handler)
    logger.propagate = stream is None
    if stream is not None:
        handler = logging.StreamHandler(stream)
        handler.setFormatter(JSONFormatter())
        logger.addHandler(handler)


class StepLog:
    """The records of one run."""

    def __init__(self, graph: str, run_id: str, trace_id: str | None, redactor: Redactor) -> None:
        self._run = {"graph": graph, "run_id": run_id, "trace_id": trace_id}
        self._redactor = redactor

    def start(self, step_id: str, node: str, attempt: int, reads: Iterable[str]) -> None:
        self._log("start", step_id, node, attempt, {"input_fields": [printable(str(name)) for name in reads]})

    def error(self, step_id: str, node: str, attempt: int, error: BaseException, retry_in: float | None) -> None:
        kind, _, message = describe(error).partition(": ")
        facts = {"error_type": kind, "error_message": self._redactor.text(message), "retry_in": retry_in}
        self._log("error", step_id, node, attempt, facts)

    def end(
        self,
        step_id: str,
        node: str,
        attempt: int,
        status: StepStatus,
        duration: float,
        writes: Mapping[str, Any],
        calls: Sequence[ToolCall],
        usage: Usage,
    ) -> None:
        facts = {
            "status": status,
            "duration_ms": round(duration * 1e3, 3),
            "output_fields": [printable(name) for name in writes],
            "tool_calls": self._redactor.value(calls),
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost": usage.cost,
        }
        if logger.isEnabledFor(logging.DEBUG):
            facts["state_diff"] = self._redactor.value(writes)
        self._log("end", step_id, node, attempt, facts)

    def edge(self, step_id: str, node: str, attempt: int, targets: Sequence[str], chosen_on: Sequence[str]) -> None:
        self._log("edge", step_id, node, attempt, {"next": list(targets), "chosen_on": list(chosen_on)})

    def _log(self, event: str, step_id: str, node: str, attempt: int, facts: Mapping[str, Any]) -> None:
        facts = {"event_type": event, **self._run, "step_id": step_id, "node_id": node, "attempt": attempt, **facts}
        logger.info("%s %s of run %s", event, step_id, self._run["run_id"], extra={**facts, "fanin": facts})
