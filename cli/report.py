"""`fanin report`: one run as an HTML file."""

from pathlib import Path
from typing import Annotated

import typer

lazy from fanin.tracing.report.page import page

from .database import DEFAULT_DB, with_store
from .options import Db, Json, RunId
from .printing import print_json, print_line, write_output
from .stored import read_run, shown
from .terminal import open_console


def report(
    run_id: RunId,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", readable=False, help="Where to write it.")
    ] = Path("report.html"),
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Write a run as one HTML file that works offline.

    It has the graph with the path taken, and a timeline with the critical path. Secrets are masked.
    """
    run = shown(with_store(db, lambda store: read_run(store, run_id)))
    write_output(output, page(run), db)
    if as_json:
        print_json({"run_id": run.info.id, "status": run.info.status, "output": str(output)})
    else:
        print_line(open_console(), f"Wrote {output}")
