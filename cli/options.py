"""The options that the commands over a store share, and how their text is read."""

import re
import time
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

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
        except (ValueError, OverflowError):
            raise typer.BadParameter(
                f"{text!r} is neither an age, such as 12h or 30d, nor a time, such as 2026-01-31T09:00."
            ) from None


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
