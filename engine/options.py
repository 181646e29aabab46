"""The values of node options that say when a node may start."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .quantities import Seconds, is_count, is_duration


@dataclass(frozen=True, slots=True, kw_only=True)
class Wait:
    """A join goes ahead once `first` arms have arrived, or `grace` seconds after the first did, or when no more can.

    The other arms are cancelled, and all that they wrote is dropped.
    """

    first: int | None = None
    grace: Seconds | None = None

    def problems(self) -> Iterator[str]:
        if self.first is None and self.grace is None:
            yield "Wait needs first= or grace="
        if self.first is not None and not is_count(self.first):
            yield f"Wait's first must be a whole number from 1, not {self.first!r}"
        if self.grace is not None and not is_duration(self.grace, zero=True):
            yield f"Wait's grace must be a number of seconds, not {self.grace!r}"


@dataclass(frozen=True, slots=True)
class Stall:
    """Refuse a node, with `Stalled`, once `score` has not risen above its best for `laps` visits in a row.

    `score` is a field or a pure `fn(state)`, read from what the node is about to see.
    """

    score: str | Callable[[Any], float | None]
    laps: int = 3

    def problems(self) -> Iterator[str]:
        if not isinstance(self.score, str) and not callable(self.score):
            yield f"Stall's score must be a field or a function, not {self.score!r}"
        if not is_count(self.laps):
            yield f"Stall's laps must be a whole number from 1, not {self.laps!r}"
