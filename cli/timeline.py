"""A run's steps as bars on one time axis."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from fanin import Step
from fanin.tracing.report import wording

from .printing import print_table
from .terminal import plain

COLOURS = {
    "done": "green",
    "degraded": "yellow",
    "failed": "red",
    "cancelled": "magenta",
    "skipped": "dim",
    "paused": "cyan",
    "running": "blue",
}
_MIN_BAR_WIDTH = 10


def print_timeline(console: Console, steps: Sequence[Step]) -> None:
    """Draw a bar for each step on one time axis, then compare wall time with the sum of the steps."""
    if not steps:
        return
    ran = [step for step in steps if _is_timed(step)]
    origin = min((step.started for step in ran), default=0)
    wall = max((step.started - origin + step.duration for step in ran), default=0)

    places = {step.id: (step.started - origin, step.started - origin + step.duration) for step in ran}
    print_bars(console, [(step.id, step, places.get(step.id)) for step in steps], wall)
    if ran:
        total = sum(step.duration for step in ran)
        console.print(f"Wall time {wall * 1000:,.0f} ms; the steps add up to {total * 1000:,.0f} ms.")


def print_bars(console: Console, bars: Sequence[tuple[str, Step, tuple[float, float] | None]], length: float) -> None:
    """Each bar is a label, a step, and where it starts and ends on an axis of `length`."""
    rows = [
        (
            plain(label),
            Text(wording.duration(step.duration) if _is_timed(step) else ""),
            Text(step.status + (f", {step.attempts} attempts" if step.attempts > 1 else ""), COLOURS[step.status]),
        )
        for label, step, _ in bars
    ]
    labels = sum(max(cell.cell_len for cell in column) + 2 for column in zip(*rows, strict=True))
    width = max(_MIN_BAR_WIDTH, console.width - labels)
    scale = width / length if length else 0
    block = "#" if console.options.ascii_only else "█"

    lines = []
    for (_, step, place), (name, duration, status) in zip(bars, rows, strict=True):
        bar = ""
        if place is not None:
            first = min(round(place[0] * scale), width - 1)
            last = round(place[1] * scale)
            # Even the briefest step gets one cell.
            bar = " " * first + block * max(1, last - first)
        lines.append((name, Text(bar.ljust(width), COLOURS[step.status]), duration, status))
    print_table(console, [], lines, right=[2])


def _is_timed(step: Step) -> bool:
    # A store learns a step's times when it ends or pauses.
    return step.status not in ("skipped", "running")
