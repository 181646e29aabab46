"""The rows of the report: what each measures, and fanin's target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.cases import Case
from benchmarks.libraries import PEERS

SIZES = {
    "mesh": 50,
    "lattice": 50,
    "fields": 300,
    "edit": 1000,
    "rewrite": 1000,
    "history": 200,
    "reducer": 1000,
    "dataclass": 20,
    "pydantic": 20,
    "sync": 20,
    "subgraphs": 3,
    "compile": 1000,
}
"""Each of these is also measured at ten times the size."""


@dataclass(frozen=True)
class Target:
    """The bound is the least speed-up on a peer, the greatest ratio to the floor, or the greatest value."""

    against: Literal["peer", "langgraph", "floor", "value"]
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
    peers: Sequence[str] = tuple(PEERS)
    repeats: bool = True
    """If not, one sample is taken, with no warm-up."""
    patience: float = 120
    """Seconds to wait for a sample."""

    @property
    def rate(self) -> bool:
        """Whether more is better."""
        return self.unit.endswith("/s")


def speed(case: Case, times_the_fastest_peer: float) -> Row:
    return Row(case.name, (case,), Target("peer", times_the_fastest_peer))


def ported(case: Case) -> Row:
    return Row(case.name, (case,), Target("peer", 3 if case.mode else 10), peers=["langgraph"])


def beside(*cases: Case) -> list[Row]:
    return [Row(case.name, (case,), Target("langgraph", 3)) for case in cases]


def footprint(case: Case, meter: str, megabytes: float) -> Row:
    return Row(f"{case.name}_{meter}", (case,), Target("value", megabytes), "MB", meter, repeats=False)


def scaling(case: Case, times: int = 10, most: float = 13, meter: str = "time") -> Row:
    cases, on_disk = (case, replace(case, size=times * case.size)), meter == "disk"
    name = f"{case.name}{'_disk' if on_disk else ''}_{times}x"
    return Row(name, cases, Target("value", most), "×", meter, lambda small, big: big / small, (), not on_disk)


def span_cost(case: Case) -> Row:
    def per_step(plain: float, traced: float) -> float:
        return (traced - plain) / case.size * 1e3

    cases = case, replace(case, mode="traced")
    return Row(f"{case.name}_spans", cases, Target("floor", 1.5), "µs", value=per_step, peers=())


def overhead(case: Case, mode: str, times: float) -> Row:
    cases = case, replace(case, mode=mode)
    return Row(cases[1].name, cases, Target("value", times), "×", value=lambda plain, other: other / plain, peers=())


def throughput(case: Case, times_langgraph: float) -> Row:
    return Row(case.name, (case,), Target("peer", times_langgraph), "req/s", "requests", peers=["langgraph"])


def stall(case: Case) -> Row:
    return Row(f"{case.name}_stall", (case,), None, meter="stall", peers=["langgraph"])


def growth(case: Case, megabytes: float) -> Row:
    target = Target("value", megabytes)
    return Row(f"{case.name}_growth", (case,), target, "MB", "growth", peers=(), repeats=False, patience=600)


def grading(case: Case) -> list[Row]:
    """One sample each, since ten times the cases take many seconds."""
    time = replace(scaling(case, meter="part"), repeats=False, patience=600)
    memory = replace(time, name=f"{case.name}_memory_10x", meter="memory", target=Target("value", 1.2))
    return [time, memory]


def _rows(width: int | None, depth: int | None, latency: float) -> list[Row]:
    def deep(shape: str, size: int, mode: str = "") -> Case:
        return Case(shape, depth or size, mode, latency=latency)

    def wide(shape: str, size: int, mode: str = "") -> Case:
        return Case(shape, width or size, mode, latency=latency)

    def tickets(runs: int, mode: str = "") -> Case:
        return Case("ticket", mode=mode, runs=runs, latency=latency)

    on_postgres = tickets(width or 1000, "postgres")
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
        Row(on_postgres.name, (on_postgres,), Target("peer", 5), peers=["langgraph"], patience=600),
        speed(wide("map", 1000, "sqlite"), 12),
        speed(deep("grow", 500, "sqlite"), 3),
        *beside(*(Case(shape, size * times) for shape, size in SIZES.items() for times in (1, 10))),
        *beside(*(Case("thread", turns, "sqlite") for turns in (30, 300))),
        *beside(*(Case("everything", mode="sqlite", runs=runs, latency=latency) for runs in (1, 10, 100))),
        Row("import", (Case("import"),), Target("langgraph", 3)),
        Row("command", (Case("command"),), None, peers=()),
        footprint(deep("grow", 500, "sqlite"), "disk", 1.0),
        footprint(wide("map", 10000), "memory", 70),
        scaling(deep("chain", 100)),
        scaling(deep("loop", 1000)),
        scaling(wide("fan", 100)),
        scaling(wide("map", 1000)),
        scaling(deep("grow", 500, "sqlite")),
        scaling(Case("resume", depth or 100, "sqlite"), 100, 2, "part"),
        scaling(Case("get", depth or 1000, "sqlite"), 100, 1.25),
        scaling(Case("list", depth or 1000, "sqlite"), 100, 1.25),
        scaling(Case("runs", depth or 10, "sqlite"), 10 if depth else 10_000, 1.5),
        scaling(Case("show", depth or 10, "sqlite"), 10 if depth else 10_000, 1.5),
        scaling(Case("thread", depth or 100, "sqlite"), 10, 11, "disk"),
        *grading(Case("grade", width or 1000)),
        span_cost(deep("chain", 100)),
        overhead(deep("chain", 100), "streamed", 1.5),
        overhead(tickets(1), "streamed", 1.5),
        overhead(wide("map", 1000), "streamed", 1.5),
        overhead(deep("chain", 100), "nested", 2),
        overhead(deep("chain", 100), "file", 1.1),
        overhead(deep("decide", 1000), "file", 1.1),
        throughput(Case("service", mode="sqlite", runs=width or 200), 5),
        stall(tickets(width or 1000)),
        stall(tickets(width or 1000, "sqlite")),
        stall(wide("map", 10000)),
        growth(tickets(width or 100, "sqlite"), 2),
        *(
            ported(sized(f"ported_{shape}", size, mode))
            for mode in ("", "sqlite", "sync")
            for sized, shape, size in [
                (deep, "chain", 50),
                (deep, "loop", 50),
                (wide, "fan", 50),
                (wide, "map", 100),
                (deep, "agent", 20),
            ]
        ),
    ]


def rows(width: int | None = None, depth: int | None = None, latency: float = 0, postgres: bool = False) -> list[Row]:
    """Every row at the given sizes. Targets were set for the standard cases, so other cases have none."""
    targets = {(row.name, row.cases): row.target for row in _rows(None, None, 0)}
    distinct = {row.name: row for row in _rows(width, depth, latency) if postgres or row.cases[0].mode != "postgres"}
    return [replace(row, target=targets.get((row.name, row.cases))) for row in distinct.values()]
