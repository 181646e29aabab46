"""What is wrong with a file, and where."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NoReturn

from fanin import GraphError

MAX_PROBLEMS = 200
MAX_CODE = 200_000

Where = tuple[str | int, ...]
"""The keys and positions that lead to a value."""


class Problem(NamedTuple):
    file: str
    line: int | None
    key: str
    """Such as `nodes.triage.next[0]`. Empty for the file as a whole."""
    message: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return ": ".join(filter(None, (place, self.key, self.message)))


class GraphFileError(GraphError):
    """A graph file cannot be loaded. `places` has each of `problems` as a `Problem`."""

    def __init__(self, places: Sequence[Problem]) -> None:
        super().__init__([str(problem) for problem in places])
        self.places = list(places)
        self.args = (self.places,)


@dataclass(eq=False)
class Source:
    """One file: where its values stand, and the problems found in it so far."""

    path: Path
    lines: dict[Where, int] = field(default_factory=dict)
    spellings: dict[Where, str] = field(default_factory=dict)
    """How each number and boolean was written, for where it is a name: the version 1.10, a node called 404."""
    code: dict[Where, tuple[str, bool]] = field(default_factory=dict)
    """The text of each expression, and whether it is a condition."""
    fields: dict[Where, str] = field(default_factory=dict)
    """These two are noted as the form is checked, and held against the state once that is known."""
    problems: list[Problem] = field(default_factory=list)
    size: int = 0
    """Its characters, with the aliases written out."""
    _code_size: int = 0

    def note(self, where: Where, text: str, *, is_condition: bool) -> None:
        self._code_size += 0 if where in self.code else len(text)
        self.code[where] = text, is_condition
        if self._code_size > MAX_CODE:
            self.stop(f"A file's conditions and expressions may have {MAX_CODE:,} characters in all.")

    def report(self, where: Where, message: str, line: int | None = None) -> None:
        enclosing = (where[:length] for length in range(len(where), -1, -1))
        line = line or next((self.lines[outer] for outer in enclosing if outer in self.lines), None)
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in where).removeprefix(".")
        self.problems.append(Problem(str(self.path), line, key, message))
        if len(self.problems) >= MAX_PROBLEMS:
            self.stop(f"Checking stopped after {MAX_PROBLEMS} problems.")

    def stop(self, why: str) -> NoReturn:
        raise GraphFileError([*self.problems, Problem(str(self.path), None, "", why)])
