"""`fanin eval`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import typer

from fanin.evals import CaseResult, Grader, JUnit, Report
from fanin.tracing.report import wording

from .batches import Bar, JSONListing, announce, grading, print_differences
from .loading import open_deps, open_functions, open_graph
from .printing import print_line, print_table
from .terminal import CommandError, open_console

_COUNTED = {
    "routing_accuracy": "decisions",
    "state_accuracy": "fields",
    "evidence_coverage": "items",
    "duplicate_write_rate": "writes",
}


@dataclass(frozen=True)
class Choices:
    """`grading.evaluate` describes them."""

    graph: str
    cases: list[Path]
    functions: list[str] | None
    mcp: list[str] | None
    deps: str | None
    checks: list[str] | None
    check: list[str] | None
    judge: str | None
    only: list[str] | None
    minimum: list[str] | None
    maximum: list[str] | None
    evidence_field: str
    verdict_field: str
    concurrency: int
    timeout: float
    send_writes: bool
    junit: Path | None
    as_json: bool


def run_eval(choices: Choices) -> None:
    with grading(choices.timeout), ExitStack() as stack:
        listing = JSONListing(stack, "cases") if choices.as_json else None
        report = anyio.run(_evaluate, choices, listing)
        if listing is not None:
            listing.print(report.record())
        else:
            _print_report(report)
    raise typer.Exit(0 if report.passed else 1)


async def _evaluate(choices: Choices, listing: JSONListing | None) -> Report:
    minimum, maximum = _thresholds(choices.minimum, "--min"), _thresholds(choices.maximum, "--max")
    if choices.junit is not None:
        _make_room(choices.junit, choices.cases)
    async with open_graph(choices.graph, choices.functions, choices.mcp) as app:
        grader = Grader(
            app,
            make_deps=partial(open_deps, choices.deps),
            checks=open_functions(choices.checks or ()),
            always=[dict([given.split("=", 1)]) if "=" in given else given for given in choices.check or ()],
            judge=choices.judge,
            send_writes=choices.send_writes,
            timeout=choices.timeout,
            evidence_field=choices.evidence_field,
            verdict_field=choices.verdict_field,
        )
        with ExitStack() as stack:
            bar = Bar(stack, "failed")
            junit = None if choices.junit is None else stack.enter_context(JUnit(app.name))

            def start(total: int) -> None:
                announce(choices.send_writes, "All other node code, tools and models run for real.")
                bar.start(total)

            def take(result: CaseResult) -> None:
                bar.advance(not result.passed)
                if junit is not None:
                    junit.add(result)
                if listing is not None:
                    listing.add(result.record())

            report = await grader.evaluate(
                choices.cases,
                concurrency=choices.concurrency,
                only=choices.only or (),
                minimum=minimum,
                maximum=maximum,
                on_start=start,
                on_result=take,
            )
            if junit is not None and choices.junit is not None:
                with _writing(choices.junit), choices.junit.open("w", encoding="utf-8") as file:
                    junit.write(report, file)
    return report


def _thresholds(options: list[str] | None, flag: str) -> dict[str, float]:
    bounds = {}
    for option in options or ():
        name, _, number = option.partition("=")
        try:
            bounds[name.strip()] = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        except ValueError:
            raise CommandError(f"{flag} takes METRIC=NUMBER, such as path_accuracy=0.95, not {option!r}.") from None
    return bounds


def _make_room(junit: Path, cases: list[Path]) -> None:
    """Find out now, and not after every case has been paid for. An earlier report must not pass for this one."""
    if junit.suffix.lower() in (".json", ".jsonl", ".yaml", ".yml", ".py", ".db") or any(
        os.path.realpath(junit) == os.path.realpath(path) for path in cases
    ):
        raise CommandError(f"--junit would write XML over {str(junit)!r}. Name a file such as report.xml.")
    with _writing(junit):
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(b"")


@contextmanager
def _writing(junit: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"--junit {junit} cannot be written: {error.strerror}.") from None


def _print_report(report: Report) -> None:
    console = open_console()
    for result in report.failures:
        print_differences(console, f"{result.case_id} ({result.file}:{result.line})", result.differences)
    if unlisted := report.failed - len(report.failures):
        print_line(console, f"{unlisted:,} more cases failed. --json and --junit list them all.")
    print_table(console, ["Metric", "Value", ""], [_row(report, *metric) for metric in report.metrics.items()], {1})
    console.print()
    for missed in report.missed:
        print_line(console, missed, "red")
    verdict = f"{report.cases - report.failed:,} passed, {report.failed:,} failed."
    print_line(console, verdict, "bold green" if report.passed else "bold red")


def _row(report: Report, name: str, value: float | None) -> list[str]:
    if value is None:
        return [name, "n/a", ""]
    if name in report.shares:
        hits, of = report.shares[name]
        # One miss in 10,000 must not round to 100.0%.
        share = value if hits in (0, of) else min(max(value, 0.001), 0.999)
        return [name, f"{share:.1%}", f"{hits:,} of {of:,} {_COUNTED.get(name, 'cases')}"]
    if name == "tokens":
        return [name, f"{value:,}", ""]
    return [name, wording.duration(value) if name.startswith("latency") else wording.cost(value), ""]
