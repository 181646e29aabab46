"""Metrics of runs and steps, through the OpenTelemetry API alone."""

from functools import lru_cache

from opentelemetry import metrics
from opentelemetry.metrics import MeterProvider

# A step may take microseconds, and a model call minutes.
_BUCKETS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300]


class Instruments:
    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter("fanin")
        self.run_duration, self.step_duration = (
            meter.create_histogram(f"fanin.{name}.duration", "s", about, explicit_bucket_boundaries_advisory=_BUCKETS)
            for name, about in (("run", "From a run's start or resume until it returns"), ("step", "With all attempts"))
        )
        self.retries = meter.create_counter("fanin.step.retries", "{attempt}", "Attempts that followed a failed one")
        self.timeouts = meter.create_counter("fanin.step.timeouts", "{attempt}", "Attempts that timed out")
        self.fallbacks = meter.create_counter("fanin.step.fallbacks", "{step}", "Steps that used their fallback")
        self.active = meter.create_up_down_counter("fanin.step.active", "{step}", "Steps in flight")


@lru_cache(maxsize=8)
def _instruments(provider: MeterProvider) -> Instruments:
    return Instruments(provider)


def instruments(provider: MeterProvider | None) -> Instruments | None:
    """Those of `provider`, or of the global one. None while the host has set none."""
    provider = provider or metrics.get_meter_provider()
    return None if type(provider).__module__.startswith("opentelemetry.metrics") else _instruments(provider)
