"""The options that commands share, and how their text is read."""

import json
import os
import re
import sys
import time
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from fanin.quantities import is_duration
from fanin.tracing.records import RunStatus

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Status(StrEnum):
    RUNNING = "running"
    DONE = "done"
    PAUSED = "paused"
    FAILED = "failed"
    STOPPED = "stopped"
    CANCELLED = "cancelled"

    @property
    def stored(self) -> RunStatus:
        return self.value


def age(text: str) -> float:
    """Seconds. A unit is required, since a bare 30 that was meant as days would prune nearly everything."""
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([smhdw])", text.strip())
    if found is None:
        raise typer.BadParameter(f"{text!r} is not an age, such as 90s, 15m, 12h, 30d or 2w.")
    return float(found[1]) * _UNITS[found[2]]


def moment(text: str) -> float:
    """Seconds since the epoch."""
    try:
        return time.time() - age(text)
    except typer.BadParameter:
        try:
            return datetime.fromisoformat(text).timestamp()
        except ValueError, OverflowError:
            raise typer.BadParameter(
                f"{text!r} is neither an age, such as 12h or 30d, nor a time, such as 2026-01-31T09:00."
            ) from None


def read_json(argument: str, option: str) -> Any:
    """The value of an option that takes JSON, `@FILE`, or `@-` for standard input."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key!r} comes twice")
            found[key] = value
        return found

    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not a JSON value")

    try:
        text: str | bytes = argument
        if argument.startswith("@"):
            text = sys.stdin.buffer.read() if argument == "@-" else Path(argument[1:]).read_bytes()
        return json.loads(text, object_pairs_hook=unique, parse_constant=refuse)
    except OSError as error:
        raise typer.BadParameter(f"{argument} cannot be read: {error.strerror}.", param_hint=option) from None
    except (ValueError, RecursionError) as error:
        hint = f" For that file, write @{argument}." if os.path.isfile(argument) else ""
        raise typer.BadParameter(f"It is not valid JSON: {error}.{hint}", param_hint=option) from None


def read_object(argument: str, option: str) -> dict[str, Any]:
    found = read_json(argument, option)
    if not isinstance(found, dict):
        raise typer.BadParameter("It must be a JSON object.", param_hint=option)
    return found


def _above_zero(seconds: float) -> float:
    if not is_duration(seconds):
        raise typer.BadParameter("It takes a number of seconds above 0.")
    return seconds


Db = Annotated[str, typer.Option("--db", metavar="PATH|URL", help="The store's SQLite file, or its PostgreSQL URL.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id, as `fanin runs` lists it.")]
OfGraph = Annotated[str | None, typer.Option("--graph", metavar="NAME", help="Only the runs of this graph.")]
WithStatus = Annotated[Status | None, typer.Option("--status", metavar="STATUS", help=f"Only: {', '.join(Status)}.")]
Since = Annotated[
    float | None,
    typer.Option("--since", parser=moment, metavar="WHEN", help="Only runs begun since: 12h, 30d or 2026-01-31T09:00."),
]
Until = Annotated[float | None, typer.Option("--until", parser=moment, metavar="WHEN", help="Only runs begun before.")]
Limit = Annotated[int, typer.Option("--limit", min=1, max=10_000, metavar="N", help="How many runs to list.")]
Cursor = Annotated[str | None, typer.Option("--cursor", metavar="NEXT", help="Go on where an earlier page ended.")]
Concurrency = Annotated[int, typer.Option("--concurrency", "-j", min=1, metavar="N", help="How many run at once.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", callback=_above_zero, help="After this long, a run fails.")]
SendWrites = Annotated[bool, typer.Option("--send-writes", help="Let write nodes send, for real.")]
