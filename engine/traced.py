"""The layer that gives each step a span, and makes it the current one while the step runs."""

from collections.abc import Sequence

from opentelemetry import context as otel
from opentelemetry.trace import Span, set_span_in_context

from .steps import LiveStep
from .tracing.spans import Spans
lazy from .execution import Perform


class Traced:
    def __init__(self, spans: Spans, prefix: str, perform: Perform) -> None:
        self._spans = spans
        self._prefix = prefix
        self._perform = perform
        self._parent = otel.get_current()
        self._spread: dict[LiveStep, tuple[Span, otel.Context]] = {}
        """The spans of steps whose items are out."""

    async def perform(self, step: LiveStep) -> Sequence[LiveStep]:
        if not step.parents:
            return await self._perform(step)
        gathers = step.items is not None
        span, context = self._spread.pop(step) if step in self._spread else self._start(step)
        token = otel.attach(context)
        try:
            return await self._perform(step)
        finally:
            otel.detach(token)
            if step.items is not None and not gathers:
                self._spread[step] = span, context
            else:
                self._end(step, span)

    def close(self) -> None:
        for step, (span, _) in self._spread.items():
            self._end(step, span)

    def _start(self, step: LiveStep) -> tuple[Span, otel.Context]:
        parent = self._parent
        fed_by = []
        if step.owner is not None:
            if step.owner in self._spread:  # Not so if it was spread on another machine.
                parent = self._spread[step.owner][1]
        elif len(step.parents) > 1:
            fed_by = [arrival.span for arrival in step.arrivals if arrival.span is not None]
        span = self._spans.start_step(step.node.name, parent, fed_by)
        step.span = span.get_span_context()
        return span, set_span_in_context(span, parent)

    def _end(self, step: LiveStep, span: Span) -> None:
        route = step.next if step.route and (step.chosen or (step.node.chooses and not step.owner)) else None
        attempts = len(step.retries) + 1
        if step.memo is not None:
            self._spans.usage(span, step.memo.usage)
        self._spans.end_step(span, self._prefix + step.id, step.status, attempts, step.writes, route, step.error)
