"""Printing that is safe for any text, and the one way in which a command fails.

Tickets, writes and error messages come from outside. They reach the screen only through `plain`.
"""

import io
import re
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.text import Text
from typer.core import TyperGroup

from fanin import FaninError

# Controls, invisible formatting (which can reverse a line), surrogates, and line and paragraph separators.
_UNSAFE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
# These two only shape emoji and some scripts.
_JOINERS = "\u200c\u200d"

# All but the one in the example of a URL.
_PASSWORD = re.compile(r"(postgres(?:ql)?://[^:/@\s]*:)(?!password@host:5432/database)\S*(?=@)|(password=)[^&\s]+")


class CommandError(FaninError):
    """A command could not do what was asked. The message says why, in one line."""


def plain(text: str, style: str = "") -> Text:
    """Return the text with no markup read, and with whatever could steer a terminal shown as an escape."""
    shown = (ascii(c)[1:-1] if unicodedata.category(c) in _UNSAFE and c not in _JOINERS else c for c in text)
    return Text("".join(shown), style=style)


def open_console(*, stderr: bool = False) -> Console:
    """Return a console that reads no markup, and escapes what its stream cannot encode."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn fanin's own errors into one line and exit status 1. Anything else is a bug, and keeps its traceback."""
    try:
        yield
    except FaninError as error:
        message = plain(_without_passwords(str(error)))
        open_console(stderr=True).print(plain("Error:", "bold red"), message, soft_wrap=True)
        raise typer.Exit(1) from None


class Commands(TyperGroup):
    """A usage error repeats what was typed, which may be a store's URL in the wrong place."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := vars(error).get("message"), str):
                vars(error)["message"] = _without_passwords(message)
            raise


def _without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)
