"""The options of `fanin eval`, `fanin shadow` and `fanin export`. Their work is imported only when they run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .database import DEFAULT_DB
from .loading import Deps, Functions, Graph, Servers
from .options import Db, Json, RunId

Concurrency = Annotated[int, typer.Option("--concurrency", "-j", min=1, metavar="N", help="How many run at once.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="After this long, a run fails.")]
SendWrites = Annotated[bool, typer.Option("--send-writes", help="Let write nodes send, for real.")]


class Format(StrEnum):
    YAML = "yaml"
    JSON = "json"
    JSONL = "jsonl"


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
    options = dict(locals())
    from .evaluating import Choices, run_eval

    run_eval(Choices(**options))


def shadow(
    graph: Graph,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="The runs to replay. By default, the graph's latest.")
    ] = None,
    db: Db = DEFAULT_DB,
    functions: Functions = None,
    mcp: Servers = None,
    deps: Deps = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the latest runs to replay.")] = 100,
    recorded_models: Annotated[
        bool, typer.Option("--recorded-models", help="Give the models' recorded answers, instead of asking afresh.")
    ] = False,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="Let new calls of this tool be made. It may hold a *.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="Don't compare this field.")] = None,
    concurrency: Concurrency = 8,
    timeout: Timeout = 60,
    send_writes: SendWrites = False,
    as_json: Json = False,
) -> None:
    """Replay the inputs of stored runs through a new version of their graph, and list the differences.

    Recorded tool calls are replayed, new ones are refused, and write nodes send nothing. All other node code runs for
    real. The store is only read. The exit status is 1 if a run differs, and 2 if nothing could be compared.
    """
    options = dict(locals())
    from .shadowing import Choices, run_shadow

    run_shadow(Choices(**options))


def export(
    run: RunId,
    db: Db = DEFAULT_DB,
    format: Annotated[
        Format, typer.Option(help="In yaml or jsonl, a case can be added to a file with >>.")
    ] = Format.YAML,
    tool_results: Annotated[
        bool, typer.Option("--tool-results", help="Script what the run's tools and models gave.")
    ] = False,
    unmasked: Annotated[bool, typer.Option("--unmasked", help="Keep secrets and personal data as they are.")] = False,
    as_json: Json = False,
) -> None:
    """Print a stored run as a case for `fanin eval`. It expects just what happened: correct what was wrong."""
    from .exporting import print_case

    print_case(run, db, "json" if as_json else format.value, tool_results=tool_results, masked=not unmasked)
