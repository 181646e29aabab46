"""What `fanin eval` and `fanin shadow` share: the progress bar, the listing of differences and the exit status."""

import asyncio
import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from typing import IO, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from fanin.evals.report import Report
from fanin.evals.results import Difference
from fanin.evals.shadowing import ShadowReport

from .printing import clipped, print_line
from .terminal import open_console, own_stdout, plain

SHOWN_DIFFERENCES = 5


class Batch:
    """Takes each result as it comes: for the bar, which shows only on a terminal, and for the JSON's `listing`."""

    def __init__(self, stack: ExitStack, word: str, listing: IO[str] | None) -> None:
        self._console = console = open_console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        self._progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._progress.add_task("", total=None)
        self._stack, self._word, self._listing, self._bad, self._gap = stack, word, listing, 0, "\n"

    def start(self, total: int | None, send_writes: bool, what_runs: str) -> None:
        writes = "Write nodes SEND for real." if send_writes else "Write nodes send nothing."
        print_line(self._console, f"{writes} {what_runs}", "bold yellow" if send_writes else "dim")
        self._progress.update(self._task, total=total)
        if not self._progress.disable:
            self._stack.enter_context(self._progress)

    def add(self, bad: bool, record: Callable[[], Any]) -> None:
        self._bad += bad
        self._progress.update(self._task, advance=1, description=f"{self._bad} {self._word}")
        if self._listing is not None:
            self._listing.write(self._gap + json.dumps(record()))
            self._gap = ",\n"


def run_batch[AnyReport: (Report, ShadowReport)](
    work: Callable[[Batch], Coroutine[Any, Any, AnyReport]],
    print_report: Callable[[Console, AnyReport], None],
    *,
    word: str,
    key: str,
    as_json: bool,
) -> None:
    """`word` is for a bad result. The JSON lists all under `key`, and comes at the end, so an error leaves no half."""
    logger, silence = logging.getLogger("fanin"), logging.NullHandler()
    with ExitStack() as stack:
        logger.addHandler(silence)  # Faults are injected to cause the warnings.
        stack.callback(logger.removeHandler, silence)
        stdout = stack.enter_context(own_stdout()) if as_json else sys.stdout
        listing = stack.enter_context(tempfile.TemporaryFile("w+", encoding="ascii")) if as_json else None
        with ExitStack() as bar:
            report = asyncio.run(work(Batch(bar, word, listing)))
        if listing is None:
            print_report(open_console(), report)
        else:
            stdout.write(f'{json.dumps(report.record())[:-1]}, "{key}": [')
            listing.seek(0)
            shutil.copyfileobj(listing, stdout)
            stdout.write("\n]}\n")
    raise typer.Exit(0 if report.passed else 1)


def print_differences(console: Console, title: str, differences: Sequence[Difference]) -> None:
    first = differences[0].step
    where = [plain(f"first differs at {first}", "red")] if first else []
    console.print(plain(title, "bold"), *where, sep="  ", soft_wrap=True)
    for difference in differences[:SHOWN_DIFFERENCES]:
        print_line(console, f"  {clipped(str(difference))}")
    if len(differences) > SHOWN_DIFFERENCES:
        print_line(console, f"  and {len(differences) - SHOWN_DIFFERENCES} more", "dim")
    console.print()
