"""One span for a run and one for each step, through the OpenTelemetry API alone.

A run that is not recorded has no `Spans`, so its steps pay one comparison each.
"""

import json
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanContext, StatusCode, Tracer, TracerProvider

from .errors import describe, printable
from .records import RunStatus, StepStatus, Usage
from .redaction import Redactor

MAX_LINKS = 128  # The SDK drops the rest.
_NO_PROVIDER = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


@lru_cache(maxsize=8)
def _tracer(provider: TracerProvider) -> Tracer:
    return provider.get_tracer("fanin")


def tracer_of(provider: TracerProvider | None) -> Tracer | None:
    """That of `provider`, or of the global one. None while the host has set none."""
    provider = provider or trace.get_tracer_provider()
    return None if type(provider) in _NO_PROVIDER else _tracer(provider)


class Spans:
    """The spans of one run, under the caller's current one. `values` adds the values of each step's writes."""

    def __init__(self, tracer: Tracer, graph: str, run_id: str, values: bool, redactor: Redactor) -> None:
        self.redactor = redactor
        self._tracer = tracer
        self._values = values
        self.run = tracer.start_span(
            f"invoke_workflow {graph}",
            attributes={
                "gen_ai.operation.name": "invoke_workflow",
                "gen_ai.workflow.name": graph,
                "fanin.run.id": run_id,
            },
        )

    @property
    def trace_id(self) -> str | None:
        return trace.format_trace_id(self.run.get_span_context().trace_id) if self.run.is_recording() else None

    def end(self, status: RunStatus, error: BaseException | None) -> None:
        self.run.set_attribute("fanin.run.status", status)
        if error is not None:
            self._mark_failed(self.run, error)
        self.run.end()

    def start_step(self, node: str, parent: Context | None, fed_by: Sequence[SpanContext]) -> Span:
        if not fed_by:
            return self._tracer.start_span(node, parent)
        links = [Link(context) for context in fed_by[:MAX_LINKS]]
        return self._tracer.start_span(node, parent, links=links, attributes={"fanin.step.arrivals": len(fed_by)})

    def retry(self, span: Span, attempt: int, error: BaseException, delay: float) -> None:
        span.add_event("retry", {"attempt": attempt, "delay_seconds": delay, "error": self._describe(error)})

    def timeout(self, span: Span, attempt: int, seconds: float) -> None:
        span.add_event("timeout", {"attempt": attempt, "timeout_seconds": seconds})

    @contextmanager
    def tool(self, name: str) -> Iterator[None]:
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        with self._tracer.start_as_current_span(
            f"execute_tool {name}", attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield
            except Exception as error:
                self._mark_failed(span, error)
                raise

    def outside_write(self, operation: str, status: str) -> None:
        trace.get_current_span().add_event("write", {"operation": operation, "status": status})

    def usage(self, span: Span, usage: Usage) -> None:
        if usage != Usage():
            span.set_attributes(
                {
                    "gen_ai.usage.input_tokens": usage.input_tokens,
                    "gen_ai.usage.output_tokens": usage.output_tokens,
                    "fanin.usage.cost": usage.cost,
                }
            )

    def end_step(
        self,
        span: Span,
        step_id: str,
        status: StepStatus,
        attempts: int,
        writes: Mapping[str, Any],
        route: Sequence[str] | None,
        error: BaseException | None,
    ) -> None:
        # Each attribute costs a tenth of a span, so those with their usual value are left out.
        span.set_attribute("fanin.step.id", step_id)
        if writes:
            span.set_attribute("fanin.step.writes", printable(",".join(writes)))
            if self._values:
                span.set_attribute("fanin.step.values", json.dumps(self.redactor.value(writes), ensure_ascii=False))
        if route is not None:
            span.set_attribute("fanin.step.next", ",".join(route))
        if attempts > 1:
            span.set_attribute("fanin.step.attempts", attempts)
        if status != "done":
            span.set_attribute("fanin.step.status", status)
            if error is None:
                span.add_event(status)
            elif status == "degraded":
                span.add_event("fallback", {"error": self._describe(error)})
            else:
                self._mark_failed(span, error)
                self._record(span, error)
        span.end()

    def _describe(self, error: BaseException) -> str:
        return self.redactor.text(describe(error))

    def _mark_failed(self, span: Span, error: BaseException) -> None:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(StatusCode.ERROR, self._describe(error))

    def _record(self, span: Span, error: BaseException) -> None:
        # Not `record_exception`: it would export the error's notes and causes, which quote state values.
        kind, _, message = self._describe(error).partition(": ")
        frames = self.redactor.text(printable("".join(traceback.format_tb(error.__traceback__))))
        span.add_event(
            "exception", {"exception.type": kind, "exception.message": message, "exception.stacktrace": frames}
        )
