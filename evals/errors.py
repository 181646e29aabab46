"""What grading raises."""

from collections.abc import Sequence

from fanin import BadInput, FaninError

from ..nodes.files.problems import Problem


class BadCases(BadInput):
    """Cases cannot be read, or don't fit the graph. None was run. `places` has each problem with its file and line."""

    def __init__(self, places: Sequence[Problem]) -> None:
        super().__init__(places)
        self.places = list(places)

    def __str__(self) -> str:
        return "\n".join(map(str, self.places))


class Mismatch(FaninError, AssertionError):
    """A case failed, or two finishing orders gave different results."""


class NotRecorded(FaninError):
    """Raised in a node of a shadow run, in place of a tool call that the stored run did not make."""
