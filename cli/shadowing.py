"""`fanin shadow`."""

from typing import Annotated

import typer
from rich.console import Console

from fanin.tracing.records import jsonable
lazy from fanin.evals import shadowing

from .database import DEFAULT_DB, open_store
from .loading import Deps, Functions, Graph, Servers, open_deps_maker, open_graph
from .options import Concurrency, Db, Json, SendWrites, Timeout
from .printing import print_line
lazy from .batches import Batch, print_differences, run_batch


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
    models = "Model answers are replayed" if recorded_models else "Models are asked afresh"
    refused = "new ones refused" + (f" but for {', '.join(allow)}" if allow else "")
    what_runs = f"Tool calls are replayed, and {refused}. {models}. All other code runs for real."

    async def work(batch: Batch) -> shadowing.ShadowReport:
        async with (
            open_store(db) as store,
            open_graph(graph, functions, mcp) as app,
            open_deps_maker(deps) as make_deps,
        ):
            batch.start(len(set(runs)) if runs else None, send_writes, what_runs)
            return await shadowing.shadow(
                app,
                store,
                runs or (),
                limit=limit,
                make_deps=make_deps,
                recorded_models=recorded_models,
                allow=allow or (),
                ignore=ignore or (),
                send_writes=send_writes,
                timeout=timeout,
                concurrency=concurrency,
                on_result=lambda one: batch.add(bool(one.differences), lambda: jsonable(one)),
            )

    def print_report(console: Console, report: shadowing.ShadowReport) -> None:
        for comparison in report.comparisons:
            print_differences(console, comparison.run_id, comparison.differences)
        if unlisted := report.changed - len(report.comparisons):
            print_line(console, f"{unlisted:,} more runs changed. --json lists them all.")
        verdict = f"{report.runs - report.changed:,} the same, {report.changed:,} changed."
        print_line(console, verdict, "bold red" if report.changed else "bold green")

    run_batch(work, print_report, word="changed", key="runs", as_json=as_json)
