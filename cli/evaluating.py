"""`fanin eval`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from fanin.tracing.report import wording
lazy from fanin.evals import Grader, JUnit
lazy from fanin.evals.report import Report
lazy from fanin.evals.results import CaseResult

from .errors import CommandError
from .loading import Deps, Functions, Graph, Servers, open_deps_maker, open_functions, open_graph
from .options import Concurrency, Json, SendWrites, Timeout
from .printing import print_line, print_table
lazy from .batches import Batch, print_differences, run_batch

_COUNTED = {
    "routing_accuracy": "decisions",
    "state_accuracy": "fields",
    "evidence_coverage": "items",
    "duplicate_write_rate": "writes",
}


def evaluate(
    graph: Graph,
    cases: Annotated[
        list[Path],
        typer.Argument(metavar="CASES...", readable=False, help="JSON, JSON Lines or YAML files, or folders."),
    ],
    functions: Functions = None,
    mcp: Servers = None,
    deps: Deps = None,
    checks: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="A module or .py file of checks that cases may name.")
    ] = None,
    check: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A check for every case: no_write_before=NODE, no_key_written_twice or yours."
        ),
    ] = None,
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="The model for checks by a model.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only the cases with this id or tag.")] = None,
    minimum: Annotated[
        list[str] | None, typer.Option("--min", metavar="METRIC=N", help="Fail below this, as in pass_rate=0.95.")
    ] = None,
    maximum: Annotated[
        list[str] | None, typer.Option("--max", metavar="METRIC=N", help="Fail above this, as in latency_p95=2.")
    ] = None,
    evidence_field: Annotated[str, typer.Option(metavar="FIELD", help="Where expected_evidence must be.")] = "evidence",
    verdict_field: Annotated[str, typer.Option(metavar="FIELD", help="What the verifier sets to false.")] = "verified",
    concurrency: Concurrency = 8,
    timeout: Timeout = 60,
    send_writes: SendWrites = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", readable=False, help="Write JUnit XML here.")] = None,
    as_json: Json = False,
) -> None:
    """Grade a graph on cases. Write nodes send nothing; all other node code, tools and models run for real.

    Each case gets a store in memory, and deps of its own. The exit status is 1 if a case fails or a threshold is
    missed, and 2 if nothing could be graded. With --min pass_rate=N, that threshold says how many cases may fail.
    """
    least, most = _thresholds(minimum, "--min"), _thresholds(maximum, "--max")
    if junit is not None:
        _make_room(junit, cases)

    async def work(batch: Batch) -> Report:
        async with open_graph(graph, functions, mcp) as app, open_deps_maker(deps) as make_deps:
            grader = Grader(
                app,
                make_deps=make_deps,
                checks=open_functions(checks or ()),
                always=[dict([given.split("=", 1)]) if "=" in given else given for given in check or ()],
                judge=judge,
                send_writes=send_writes,
                timeout=timeout,
                evidence_field=evidence_field,
                verdict_field=verdict_field,
            )
            with JUnit(app.name) if junit else nullcontext() as xml:

                def start(total: int) -> None:
                    batch.start(total, send_writes, "All other node code, tools and models run for real.")

                def take(result: CaseResult) -> None:
                    batch.add(not result.passed, result.record)
                    if xml:
                        xml.add(result)

                report = await grader.evaluate(
                    cases,
                    concurrency=concurrency,
                    only=only or (),
                    minimum=least,
                    maximum=most,
                    on_start=start,
                    on_result=take,
                )
                if junit and xml:
                    with _writing(junit), junit.open("w", encoding="utf-8") as file:
                        xml.write(report, file)
        return report

    run_batch(work, _print_report, word="failed", key="cases", as_json=as_json)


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


def _print_report(console: Console, report: Report) -> None:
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
