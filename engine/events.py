"""The events of `App.stream`."""

from .tracing.events import Emitted, Event, Routed, RunEnded, StepEnded, StepRetrying, StepStarted

__all__ = ["Emitted", "Event", "Routed", "RunEnded", "StepEnded", "StepRetrying", "StepStarted"]
