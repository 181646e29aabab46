"""The rows of the report: what each measures, and fanin's target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.cases import Case


@dataclass(frozen=True)
class Target:
    """A `peer` bound is the least speed-up, a `floor` bound the greatest ratio, and a `value` bound the most."""

    against: Literal["peer", "floor", "value"]
    bound: float


@dataclass(frozen=True)
class Row:
    name: str
    cases: tuple[Case, ...]
    target: Target | None
    unit: str = "ms"
    meter: str = "time"
    value: Callable[..., float] = float
    """Makes the row's figure from the median of each case."""
    peers: bool = True
    repeats: bool = True
    """If not, one sample is taken, with no warm-up."""


def speed(case: Case, times_the_fastest_peer: float) -> Row:
    return Row(case.name, (case,), Target("peer", times_the_fastest_peer))


def footprint(case: Case, meter: str, megabytes: float) -> Row:
    return Row(f"{case.name}_{meter}", (case,), Target("value", megabytes), "MB", meter, repeats=False)


def scaling(case: Case) -> Row:
    cases = case, replace(case, size=10 * case.size)
    return Row(f"{case.name}_10x", cases, Target("value", 13), "×", value=lambda small, big: big / small, peers=False)


def span_cost(case: Case) -> Row:
    def per_step(plain: float, traced: float) -> float:
        return (traced - plain) / case.size * 1e3

    cases = case, replace(case, mode="traced")
    return Row(f"{case.name}_spans", cases, Target("floor", 1.5), "µs", value=per_step, peers=False)


def _rows(width: int | None, depth: int | None, latency: float) -> list[Row]:
    def deep(shape: str, size: int, mode: str = "") -> Case:
        return Case(shape, depth or size, mode, latency=latency)

    def wide(shape: str, size: int, mode: str = "") -> Case:
        return Case(shape, width or size, mode, latency=latency)

    def tickets(runs: int, mode: str = "") -> Case:
        return Case("ticket", mode=mode, runs=runs, latency=latency)

    return [
        speed(deep("chain", 100), 6),
        speed(deep("loop", 1000), 6),
        speed(wide("fan", 100), 6),
        speed(wide("fan", 1000), 6),
        speed(wide("map", 1000), 4),
        speed(wide("map", 10000), 4),
        speed(tickets(1), 5),
        speed(tickets(width or 1000), 6),
        Row("skew", (Case("skew"),), Target("floor", 1.02)),
        speed(deep("chain", 100, "sqlite"), 2),
        speed(tickets(1, "sqlite"), 2),
        speed(tickets(width or 1000, "sqlite"), 12),
        speed(wide("map", 1000, "sqlite"), 12),
        speed(deep("grow", 500, "sqlite"), 3),
        footprint(deep("grow", 500, "sqlite"), "disk", 1.0),
        footprint(wide("map", 10000), "memory", 70),
        scaling(deep("chain", 100)),
        scaling(deep("loop", 1000)),
        scaling(wide("fan", 100)),
        scaling(wide("map", 1000)),
        scaling(deep("grow", 500, "sqlite")),
        span_cost(deep("chain", 100)),
    ]


def rows(width: int | None = None, depth: int | None = None, latency: float = 0) -> list[Row]:
    """Every row at the given sizes. Targets were set for the standard cases, so other cases have none."""
    targets = {(row.name, row.cases): row.target for row in _rows(None, None, 0)}
    distinct = {row.name: row for row in _rows(width, depth, latency)}
    return [replace(row, target=targets.get((row.name, row.cases))) for row in distinct.values()]
