"""Percentiles of any number of durations, in a space that does not grow with their number."""

import math
from collections import Counter

_GROWTH = 1.01
_LEAST = 1e-7


class Durations:
    """Counts in buckets that each end 1% above the last, so a percentile is off by at most that."""

    def __init__(self) -> None:
        self.buckets: Counter[int] = Counter()
        self._longest = 0.0

    def add(self, seconds: float) -> None:
        self.buckets[math.ceil(math.log(max(seconds, _LEAST), _GROWTH))] += 1
        self._longest = max(self._longest, seconds)

    def percentile(self, percent: int) -> float | None:
        """By nearest rank. The 100th is exact."""
        left = math.ceil(self.buckets.total() * percent / 100)
        for bucket in sorted(self.buckets):
            if (left := left - self.buckets[bucket]) <= 0:
                return min(_GROWTH**bucket, self._longest)
        return None
