"""Puts the spans of steps, on whichever worker, under the span that the client made for the run."""

from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, Tracer

from fanin.tracing.redaction import Redactor
from fanin.tracing.spans import Spans

from .messages import SpanId


class RemoteSpans(Spans):
    def __init__(self, tracer: Tracer, run: SpanId, values: bool, redactor: Redactor) -> None:
        self._tracer, self._values, self.redactor = tracer, values, redactor
        self.run = NonRecordingSpan(context_of(run))


def id_of(context: SpanContext | None) -> SpanId | None:
    if context is None or not context.is_valid:
        return None
    return f"{context.trace_id:032x}", f"{context.span_id:016x}", int(context.trace_flags)


def context_of(span: SpanId) -> SpanContext:
    return SpanContext(int(span[0], 16), int(span[1], 16), is_remote=True, trace_flags=TraceFlags(span[2]))
