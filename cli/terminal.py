"""Printing that is safe for any text.

Tickets, writes and error messages come from outside. They reach the screen only through `plain`.
"""

import io
import os
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

from rich.console import Console
from rich.text import Text

# Controls, invisible formatting (which can reverse a line), surrogates, and line and paragraph separators.
_UNSAFE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
# These two only shape emoji and some scripts.
_JOINERS = "\u200c\u200d"


def plain(text: str, style: str = "") -> Text:
    """Return the text with no markup read, and with whatever could steer a terminal shown as an escape."""
    if text.isprintable():
        return Text(text, style=style)
    shown = (ascii(c)[1:-1] if unicodedata.category(c) in _UNSAFE and c not in _JOINERS else c for c in text)
    return Text("".join(shown), style=style)


def open_console(*, stderr: bool = False) -> Console:
    """Return a console that reads no markup, and escapes what its stream cannot encode."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def own_stdout() -> Iterator[TextIO]:
    """Standard output, for the block alone. What nodes and their child processes print goes to standard error."""
    stdout = sys.stdout
    if stdout is sys.__stdout__:
        # For good: a thread that was left behind, or an exit handler, may print after the block.
        print(end="", flush=True)
        with os.fdopen(os.dup(1), "w", encoding="utf-8") as kept:
            os.dup2(2, 1)
            with redirect_stdout(sys.stderr):
                yield kept
    else:
        with redirect_stdout(sys.stderr):
            yield stdout
