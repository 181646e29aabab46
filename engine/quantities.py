"""Durations and counts, as options take them."""

import math
from datetime import timedelta

Seconds = float | timedelta


def seconds(duration: Seconds) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def is_duration(value: object, *, zero: bool = False) -> bool:
    if not isinstance(value, int | float | timedelta) or isinstance(value, bool):
        return False
    return 0 < seconds(value) < math.inf or (zero and seconds(value) == 0)


def is_count(value: object) -> bool:
    return type(value) is int and value >= 1
