"""The one way in which a command fails."""

import re
import sys
import traceback
from typing import Any

import typer
from typer.core import TyperGroup

from fanin import FaninError, GraphError

from .terminal import open_console, plain

# All but the one in the example of a URL.
_PASSWORD = re.compile(r"(postgres(?:ql)?://[^:/@\s]*:)(?!password@host:5432/database)\S*(?=@)|(password=)[^&\s]+")


class CommandError(FaninError):
    """A command could not do what was asked. The message says why, in one line."""


class Commands(TyperGroup):
    """Turns fanin's own errors into a message and an exit status. Anything else is a bug, and keeps its traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except FaninError as error:
            _print_error(error)
            # From these two, 1 is a verdict.
            raise typer.Exit(2 if ctx.invoked_subcommand in ("eval", "shadow") else 1) from None
        except Exception as error:
            # A usage error repeats what was typed, which may be a store's URL in the wrong place.
            if isinstance(message := vars(error).get("message"), str):
                vars(error)["message"] = _without_passwords(message)
            raise


def _print_error(error: FaninError) -> None:
    console, lines = open_console(stderr=True), getattr(error, "places", [f"{error}{raised_at(error.__cause__)}"])
    if isinstance(error, GraphError):
        for problem in error.problems:
            console.print(plain(_without_passwords(problem)), soft_wrap=True)
        lines = [f"The graph has {len(error.problems)} problem{'' if len(error.problems) == 1 else 's'}."]
    for line in lines:
        console.print(plain("Error:", "bold red"), plain(_without_passwords(str(line))), soft_wrap=True)


def _without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


def raised_at(error: BaseException | None) -> str:
    """In place of a traceback: the last line of the user's own code that `error` came through, if any."""
    libraries = ("fanin", "importlib", "_frozen_importlib", "_frozen_importlib_external")
    places = [
        f" ({frame.f_code.co_filename}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__ if error else None)
        if (package := str(frame.f_globals.get("__name__")).partition(".")[0]) not in libraries
        and package not in sys.stdlib_module_names
        and "site-packages" not in frame.f_code.co_filename
    ]
    return places[-1] if places else ""
