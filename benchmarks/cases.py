"""A case is one workload at one size. This module says what each must return."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import nodes
from benchmarks.programs import PROGRAMS


@dataclass(frozen=True)
class Case:
    shape: str
    size: int = 0
    """Nodes, laps, items, turns or stored runs; 0 for a shape whose size is fixed."""
    mode: str = ""
    """`sqlite` and `postgres` save every step, `traced` records a span for each, `streamed` reads its events,
    `nested` puts it in a subgraph, and `file` loads it from a graph file."""
    runs: int = 1
    """How many runs go at once."""
    latency: float = 0
    """Seconds that every node sleeps."""

    @property
    def kind(self) -> str:
        """The key of this case's builder in a library's table."""
        return f"{self.shape}_{self.mode}" if self.mode else self.shape

    @property
    def name(self) -> str:
        parts = f"{self.shape}{self.size or ''}", f"x{self.runs}" if self.runs > 1 else "", self.mode
        return "_".join(filter(None, parts))


@dataclass(frozen=True)
class Setup:
    """What a builder may use besides its case."""

    database: Path | None
    """Where to save every step, if the case saves them."""
    stack: AsyncExitStack
    """Closed after the last run."""
    postgres: bool = False
    """Whether to save every step to the PostgreSQL server instead."""


Run = Callable[[int], Awaitable[Mapping[str, Any]]]
"""Does one run and returns its final state. The argument is a number that no other run has."""
Builder = Callable[[Case, Setup], Awaitable[Any]]
"""Gives a `Run`, or for the service an object that has fanin's `App.run`."""
Table = Mapping[str, Builder | Mapping[str, Builder]]
"""A library's builders by kind. Where it has several ways to do one, each has a label and all are measured."""

STOPS = range(0, 50, 7)
"""How many steps past its size `resume` is cut off. Its cost depends on how far back the run's last mark is."""
PAGE = 50
LISTED = 10
"""How many runs `fanin runs` is asked for: all that the smallest store has."""

EXPECTED: dict[str, Callable[[int, int], dict[str, Any]]] = {
    "chain": lambda size, number: {"count": size},
    "loop": lambda size, number: {"count": size},
    "decide": lambda size, number: {"count": size},
    "fan": lambda size, number: {"items": list(range(size)), "count": size},
    "map": lambda size, number: {"items": list(range(size)), "count": size},
    "skew": lambda size, number: {"items": list(range(16)), "count": 16},
    "grow": lambda size, number: {"items": [nodes.page(lap) for lap in range(size)], "count": size},
    "ticket": lambda size, number: {"items": [0, 1, 2], "count": 3, "sent": f"technical: cannot log in ({number})"},
    "resume": lambda size, number: {"resumed_at": [size + more for more in STOPS]},
    "get": lambda size, number: {"count": 1},
    "list": lambda size, number: {"pages": [PAGE] * 5},
    "runs": lambda size, number: {"listed": LISTED},
    "show": lambda size, number: {"shown": True},
    "compile": lambda size, number: {"nodes": size},
    "import": lambda size, number: {"status": 0},
    "command": lambda size, number: {"status": 0},
    "grade": lambda size, number: {"cases": size, "failed": len(range(0, size, 10))},
    "thread": lambda size, number: {"items": [nodes.page(turn) for turn in range(size)]},
}
EXPECTED |= {f"ported_{shape}": EXPECTED[shape] for shape in ("chain", "loop", "fan", "map")}
EXPECTED |= {shape: lambda size, number, count=count: {"count": count(size)} for shape, (_, count) in PROGRAMS.items()}
EXPECTED["everything"] = lambda size, number: EXPECTED["ticket"](size, number) | {"steps_heard": 8}
EXPECTED["ported_agent"] = lambda size, number: {"count": size}
STEPS: dict[str, Callable[[int], int]] = {
    "chain": lambda size: size,
    "map": lambda size: size + 2,  # The items, their node and the join.
    "ticket": lambda size: 8,
}


class WrongResult(Exception):
    pass


def check(case: Case, number: int, state: Any) -> None:
    expected = EXPECTED[case.shape](case.size, number)
    if case.mode == "traced":
        expected["step_spans"] = case.size
    if case.mode == "streamed":
        expected["steps_heard"] = STEPS[case.shape](case.size)
    for field, right in expected.items():
        found = state.get(field) if hasattr(state, "get") else getattr(state, field)
        # Some peers merge parallel writes in finishing order, which is not held against them.
        if (sorted(found) if isinstance(found, list) else found) != right:
            raise WrongResult(f"{case.name} ended with {field} = {found!r:.60}, not {right!r:.60}")
