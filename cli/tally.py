"""Figures for each node over any number of runs, in memory that grows only with the number of nodes."""

from dataclasses import dataclass, field
from typing import Any

from fanin import Step, Usage
from fanin.tracing.durations import Durations


@dataclass
class NodeTally:
    """Of the steps of one node that came to an end of their own: done, degraded or failed."""

    steps: int = 0
    failed: int = 0
    degraded: int = 0
    retried: int = 0
    usage: Usage = field(default_factory=Usage)
    durations: Durations = field(default_factory=Durations)

    def add(self, step: Step) -> None:
        self.usage += step.usage  # What a paused or cancelled step has spent is spent all the same.
        if step.status in ("done", "degraded", "failed"):
            self.steps += 1
            self.failed += step.status == "failed"
            self.degraded += step.status == "degraded"
            self.retried += bool(step.retries)
            self.durations.add(step.duration)

    def record(self) -> dict[str, Any]:
        rates = {"failure_rate": self.failed, "fallback_rate": self.degraded, "retry_rate": self.retried}
        return {
            "steps": self.steps,
            **{name: count / self.steps if self.steps else None for name, count in rates.items()},
            **{f"p{percent}": self.durations.percentile(percent) for percent in (50, 95)},
            "cost": self.usage.cost,
            "input_tokens": self.usage.input_tokens,
            "output_tokens": self.usage.output_tokens,
        }
