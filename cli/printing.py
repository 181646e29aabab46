"""Tables, JSON and files, for the commands over a store."""

import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from .errors import CommandError
from .terminal import plain

CLIP = 300


def json_text(document: object) -> str:
    """In ASCII, so that no text in it can steer a terminal."""
    return json.dumps(document, indent=2)


def print_json(document: object) -> None:
    print(json_text(document))


def print_line(console: Console, text: str, style: str = "") -> None:
    console.print(plain(text, style), soft_wrap=True)


def print_table(
    console: Console, titles: Sequence[str], rows: Sequence[Sequence[str | Text]], right: Collection[int] = ()
) -> None:
    """One line a row, however narrow the terminal: an id that is cut or folded could not be copied."""
    lines = [[plain(title, "bold") for title in titles]] if titles else []
    lines += ([plain(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    table = []
    for cells in lines:
        for at, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            cell.align("right" if at in right else "left", width)
        table.append(Text("  ").join(cells))
        table[-1].rstrip()
    console.print(Text("\n").join(table), soft_wrap=True)


def clipped(text: str) -> str:
    return text if len(text) <= CLIP else f"{text[:CLIP]}... ({len(text):,} characters)"


def write_output(output: Path, text: str, source: str) -> None:
    """`source` is the file that the command has read, which a slip of the hand must not overwrite."""
    try:
        source = os.path.realpath(os.path.expanduser(source))
        if os.path.realpath(output) in (source, f"{source}-wal", f"{source}-shm"):
            raise CommandError(f"{str(output)!r} is what this command reads. Choose another --output.")
        output.write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise CommandError(f"{str(output)!r} cannot be written: {error.strerror}.") from error
