"""The command line."""

import asyncio
import json
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from benchmarks import postgres, report
from benchmarks.harness import ROOT, Options, measure
from benchmarks.libraries import LIBRARIES, PEERS
from benchmarks.rows import Row, rows

PUBLISHED_CHART = ROOT / "docs" / "images" / "benchmarks.png"
app = typer.Typer(add_completion=False, pretty_exceptions_show_locals=False)


def choose(known: list[Row], patterns: list[str]) -> list[Row]:
    def matches(row: Row, pattern: str) -> bool:
        if any(pattern == other.name for other in known):
            return pattern == row.name
        return fnmatch(row.name, f"*{pattern}*")

    for pattern in patterns:
        if not any(matches(row, pattern) for row in known):
            raise typer.BadParameter(
                f"No workload matches {pattern!r}. Choose from {', '.join(r.name for r in known)}."
            )
    return [row for row in known if not patterns or any(matches(row, pattern) for pattern in patterns)]


async def measure_all(chosen: list[Row], names: list[str], options: Options) -> list[report.Results]:
    judged: list[report.Results] = []
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    # Redrawn only between turns: a thread that animates it would compete with the library being timed.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task("", total=len(chosen))

        def progress(title: str, share: float) -> None:
            done = len(judged)
            bar.update(task, description=f"{chosen[done].name}: {title}", completed=done + share, refresh=True)

        for row in chosen:
            libraries = {name: LIBRARIES[name] for name in names if name in row.peers or name not in PEERS}
            judged.append(report.judge(row, libraries, await measure(row, libraries, options, progress)))
    return judged


@app.command()
def main(
    workload: Annotated[
        list[str] | None, typer.Option("--workload", "-w", help="A row's name or any part of it. Repeatable.")
    ] = None,
    library: Annotated[
        list[str] | None, typer.Option("--library", "-l", help=f"One of {', '.join(LIBRARIES)}. Repeatable.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Timed rounds, after one to warm up.")] = Options.rounds,
    budget: Annotated[
        float, typer.Option(min=0, help="Seconds on a row after which a peer that is not the fastest stops.")
    ] = Options.budget,
    width: Annotated[int | None, typer.Option(min=1, help="Branches, items, tickets at once and clients.")] = None,
    depth: Annotated[int | None, typer.Option(min=1, help="Steps, turns of a thread and stored runs.")] = None,
    latency: Annotated[float, typer.Option(min=0, help="Milliseconds that every node sleeps.")] = 0,
    server: Annotated[
        str | None, typer.Option("--postgres", metavar="URL", help="Add the row that saves to this PostgreSQL server.")
    ] = None,
    output: Annotated[Path, typer.Option(file_okay=False, help="Folder for the results.")] = Path("build/bench"),
    chart: Annotated[bool, typer.Option(help="Draw the chart.")] = True,
    publish: Annotated[bool, typer.Option("--publish", help="Write the docs' chart and print Markdown.")] = False,
    load: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Show this results.json and measure nothing.")
    ] = None,
) -> None:
    """Measure fanin beside its peers and bare asyncio."""
    if load:
        results = json.loads(load.read_text())
    else:
        if unknown := set(library or ()) - set(LIBRARIES):
            raise typer.BadParameter(f"No library is called {min(unknown)!r}. Choose from {', '.join(LIBRARIES)}.")
        names = [name for name in LIBRARIES if not library or name in library]
        chosen = choose(rows(width, depth, latency / 1e3, server is not None), workload or [])
        output.mkdir(parents=True, exist_ok=True)
        (output / "workers.log").unlink(missing_ok=True)
        results = report.conditions(names, rounds, latency)
        with postgres.offered(server):
            results["rows"] = asyncio.run(measure_all(chosen, names, Options(output, rounds, budget)))
        (output / "results.json").write_text(json.dumps(results, indent=1) + "\n")

    if publish:
        print(report.markdown(results))
    else:
        report.show(results, Console())
    written = [] if load else [output / "results.json"]
    if chart:
        from benchmarks.chart import draw  # Only this needs matplotlib.

        path = PUBLISHED_CHART if publish else output / "benchmarks.png"
        if draw(results, path):
            written.append(path)
    for path in written:
        typer.echo(f"Wrote {path}", err=True)
    failed = {entry["library"] for row in results["rows"] for entry in row["entries"] if entry["error"]}
    if failed and not load:
        typer.echo(f"Tracebacks from the workers are in {output / 'workers.log'}", err=True)
    raise typer.Exit(1 if failed - set(PEERS) else 0)


if __name__ == "__main__":
    app(prog_name="python -m benchmarks")
