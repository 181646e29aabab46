"""The OpenTelemetry SDK, recording. Only the traced cases import this."""

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider


class Recorder(SpanProcessor):
    """Counts spans and exports nothing, so that no exporter's cost hides the library's."""

    def __init__(self) -> None:
        self.ended = 0
        self.provider = TracerProvider()
        self.provider.add_span_processor(self)

    def on_end(self, span: ReadableSpan) -> None:
        self.ended += 1

    def take(self) -> int:
        """The number of spans that ended since the last call."""
        ended, self.ended = self.ended, 0
        return ended
