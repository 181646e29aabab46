"""The events of `App.stream`."""

from .tracing.events import Asked, Emitted, Event, Routed, RunEnded, StepEnded, StepRetrying, StepStarted

__all__ = ["Asked", "Emitted", "Event", "Routed", "RunEnded", "StepEnded", "StepRetrying", "StepStarted"]
