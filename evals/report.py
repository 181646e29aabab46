"""The metrics of many cases, in the same space however many there are."""

import math
from collections.abc import Mapping
from typing import Any

from fanin import BadInput, Usage

from ..tracing.durations import Durations
from ..tracing.names import nearest
from .results import CaseResult, Share

RATES = (
    "pass_rate",
    "path_accuracy",
    "routing_accuracy",
    "state_accuracy",
    "evidence_coverage",
    "validation_recall",
    "human_escalation_rate",
    "recovery_success_rate",
    "duplicate_write_rate",
)
METRICS = (*RATES, "cost", "cost_per_case", "tokens", "latency_p50", "latency_p95", "latency_max")
KEPT_FAILURES = 100


class Report:
    """`minimum` and `maximum` are thresholds by metric. Rates run from 0 to 1, and latencies are seconds."""

    def __init__(self, minimum: Mapping[str, float] | None = None, maximum: Mapping[str, float] | None = None) -> None:
        self._minimum, self._maximum = dict(minimum or {}), dict(maximum or {})
        for name, bound in (*self._minimum.items(), *self._maximum.items()):
            if name not in METRICS:
                raise BadInput(f"{name!r} is not a metric. {nearest(name, METRICS)}")
            if not 0 <= bound <= (1 if name in RATES else math.inf):
                scale = "from 0 to 1, such as 0.95" if name in RATES else "from 0"
                raise BadInput(f"A threshold for {name} is a number {scale}, not {bound:g}.")
        self.shares = dict.fromkeys(RATES, Share())
        self.usage = Usage()
        self.failures: list[CaseResult] = []
        """The first 100."""
        self._latencies = Durations()

    def add(self, result: CaseResult) -> None:
        for name, share in result.shares.items():
            self.shares[name] = Share(self.shares[name].hits + share.hits, self.shares[name].of + share.of)
        self.usage += result.usage
        if result.seconds:
            self._latencies.add(result.seconds)
        if not result.passed and len(self.failures) < KEPT_FAILURES:
            self.failures.append(result)

    @property
    def cases(self) -> int:
        return self.shares["pass_rate"].of

    @property
    def failed(self) -> int:
        return self.cases - self.shares["pass_rate"].hits

    @property
    def metrics(self) -> dict[str, float | None]:
        """None stands for a metric that no case bears on."""
        cost = self.usage.cost or None
        return {
            **{name: share.hits / share.of if share.of else None for name, share in self.shares.items()},
            "cost": cost,
            "cost_per_case": cost and cost / self.cases,
            "tokens": self.usage.input_tokens + self.usage.output_tokens or None,
            "latency_p50": self._latencies.percentile(50),
            "latency_p95": self._latencies.percentile(95),
            "latency_max": self._latencies.percentile(100),
        }

    @property
    def missed(self) -> list[str]:
        """The thresholds that were missed, in words. One on a metric that has no cases is missed too."""
        missed, metrics = [], self.metrics
        for bounds, side, sign in ((self._minimum, "below", -1), (self._maximum, "above", 1)):
            for name, bound in bounds.items():
                if (value := metrics[name]) is None:
                    missed.append(f"{name} has a threshold, but no case bears on it.")
                elif sign * (value - bound) > 1e-12:
                    missed.append(f"{name} is {value:.6g}, {side} its threshold of {bound:g}.")
        return missed

    @property
    def passed(self) -> bool:
        """A minimum for `pass_rate` says how many cases may fail. Without one, none may."""
        return self.cases > 0 and not self.missed and (not self.failed or "pass_rate" in self._minimum)

    def record(self) -> dict[str, Any]:
        """All but the cases, in strict JSON's types."""
        return {
            "passed": self.passed,
            "total": self.cases,
            "failed": self.failed,
            "metrics": self.metrics,
            "counts": {name: share._asdict() for name, share in self.shares.items()},
            "missed": self.missed,
        }
