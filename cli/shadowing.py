"""`fanin shadow`."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import anyio
import typer

from fanin.evals import Comparison, ShadowReport, shadow
from fanin.tracing.records import jsonable

from .batches import Bar, JSONListing, announce, grading, print_differences
from .database import open_store
from .loading import open_deps, open_graph
from .printing import print_line
from .terminal import open_console


@dataclass(frozen=True)
class Choices:
    """`grading.shadow` describes them."""

    graph: str
    runs: list[str] | None
    db: str
    functions: list[str] | None
    mcp: list[str] | None
    deps: str | None
    limit: int
    recorded_models: bool
    allow: list[str] | None
    ignore: list[str] | None
    concurrency: int
    timeout: float
    send_writes: bool
    as_json: bool


def run_shadow(choices: Choices) -> None:
    with grading(choices.timeout), ExitStack() as stack:
        listing = JSONListing(stack, "runs") if choices.as_json else None
        report = anyio.run(_shadow, choices, listing)
        if listing is not None:
            listing.print({"total": report.runs, "changed": report.changed})
        else:
            _print_report(report)
    raise typer.Exit(1 if report.changed else 0)


async def _shadow(choices: Choices, listing: JSONListing | None) -> ShadowReport:
    async with open_store(choices.db) as store, open_graph(choices.graph, choices.functions, choices.mcp) as app:
        models = "Model answers are replayed" if choices.recorded_models else "Models are asked afresh"
        refused = "new ones refused" + (f" but for {', '.join(choices.allow)}" if choices.allow else "")
        announce(
            choices.send_writes, f"Tool calls are replayed, and {refused}. {models}. All other code runs for real."
        )
        with ExitStack() as stack:
            bar = Bar(stack, "changed")
            bar.start(len(set(choices.runs)) if choices.runs else None)

            def take(comparison: Comparison) -> None:
                bar.advance(bool(comparison.differences))
                if listing is not None:
                    listing.add(jsonable(comparison))

            return await shadow(
                app,
                store,
                choices.runs or (),
                limit=choices.limit,
                make_deps=partial(open_deps, choices.deps),
                recorded_models=choices.recorded_models,
                allow=choices.allow or (),
                ignore=choices.ignore or (),
                send_writes=choices.send_writes,
                timeout=choices.timeout,
                concurrency=choices.concurrency,
                on_result=take,
            )


def _print_report(report: ShadowReport) -> None:
    console = open_console()
    for comparison in report.comparisons:
        print_differences(console, comparison.run_id, comparison.differences)
    if unlisted := report.changed - len(report.comparisons):
        print_line(console, f"{unlisted:,} more runs changed. --json lists them all.")
    verdict = f"{report.runs - report.changed:,} the same, {report.changed:,} changed."
    print_line(console, verdict, "bold red" if report.changed else "bold green")
