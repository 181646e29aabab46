"""What `fanin eval` and `fanin shadow` share: the progress bar, the listing of differences and the exit status."""

import json
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from fanin import FaninError
from fanin.evals import Difference
from fanin.retry import is_duration

from .printing import clipped, print_line
from .running import listing_problems, own_stdout
from .terminal import CommandError, open_console, plain

SHOWN_DIFFERENCES = 5


@contextmanager
def grading(timeout: float) -> Iterator[None]:
    """A mistake exits with 2, since 1 is a verdict. Warnings are silenced: faults are injected to cause them."""
    logger, silence = logging.getLogger("fanin"), logging.NullHandler()
    logger.addHandler(silence)
    try:
        if not is_duration(timeout):
            raise CommandError("--timeout takes a number of seconds above 0.")
        with listing_problems():
            yield
    except FaninError as error:
        console = open_console(stderr=True)
        for line in getattr(error, "places", [error]):
            console.print(plain("Error:", "bold red"), plain(str(line)), soft_wrap=True)
        raise typer.Exit(2) from None
    finally:
        logger.removeHandler(silence)


def announce(send_writes: bool, rest: str) -> None:
    writes = "Write nodes SEND for real." if send_writes else "Write nodes send nothing."
    print_line(open_console(stderr=True), f"{writes} {rest}", "bold yellow" if send_writes else "dim")


class Bar:
    """It shows only on a terminal."""

    def __init__(self, stack: ExitStack, word: str) -> None:
        console = open_console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        self._progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._progress.add_task("", total=None)
        self._stack, self._word, self._bad = stack, word, 0

    def start(self, total: int | None) -> None:
        self._progress.update(self._task, total=total)
        if not self._progress.disable:
            self._stack.enter_context(self._progress)

    def advance(self, bad: bool) -> None:
        self._bad += bad
        self._progress.update(self._task, advance=1, description=f"{self._bad} {self._word}")


class JSONListing:
    """One JSON object with a list of any length. Nothing is printed until the end, so an error leaves no half."""

    def __init__(self, stack: ExitStack, key: str) -> None:
        self._stdout = stack.enter_context(own_stdout())
        self._items = stack.enter_context(tempfile.TemporaryFile("w+", encoding="ascii"))  # noqa: SIM115
        self._key, self._gap = key, "\n"

    def add(self, item: Any) -> None:
        self._items.write(self._gap + _json(item))
        self._gap = ",\n"

    def print(self, head: Mapping[str, Any]) -> None:
        self._stdout.write(f'{_json(head)[:-1]}, "{self._key}": [')
        self._items.seek(0)
        shutil.copyfileobj(self._items, self._stdout)
        self._stdout.write("\n]}\n")


def _json(value: Any) -> str:
    return json.dumps(value, allow_nan=False).replace("\x7f", "\\u007f")


def print_differences(console: Console, title: str, differences: Sequence[Difference]) -> None:
    first = differences[0].step
    where = [plain(f"first differs at {first}", "red")] if first else []
    console.print(plain(title, "bold"), *where, sep="  ", soft_wrap=True)
    for difference in differences[:SHOWN_DIFFERENCES]:
        print_line(console, f"  {clipped(str(difference))}")
    if len(differences) > SHOWN_DIFFERENCES:
        print_line(console, f"  and {len(differences) - SHOWN_DIFFERENCES} more", "dim")
    console.print()
