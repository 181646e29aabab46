"""A tracer provider that keeps its spans."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Recording(TracerProvider):
    def __init__(self, **options):
        super().__init__(shutdown_on_exit=False, **options)
        self.exporter = InMemorySpanExporter()
        self.add_span_processor(SimpleSpanProcessor(self.exporter))

    @property
    def spans(self):
        return {span.attributes.get("fanin.step.id", span.name): span for span in self.exporter.get_finished_spans()}

    def parents(self):
        names = {span.context.span_id: name for name, span in self.spans.items()}
        return {name: names[span.parent.span_id] for name, span in self.spans.items() if span.parent}
