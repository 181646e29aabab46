"""Print a run's steps: when each ran, and what it wrote. Nothing here knows which graph they came from."""

import json
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fanin import END, Step
from fanin.tracing.records import ToolCall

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
        console.print(f"Wall time {_milliseconds(wall)}; the steps add up to {_milliseconds(total)}.")


def print_bars(console: Console, bars: Sequence[tuple[str, Step, tuple[float, float] | None]], length: float) -> None:
    """Each bar is a label, a step, and where it starts and ends on an axis of `length`."""
    rows = [
        (
            plain(label),
            Text(_milliseconds(step.duration) if _is_timed(step) else ""),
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


def print_writes(console: Console, steps: Sequence[Step]) -> None:
    """List each step's failed attempts, its tool calls, its writes, and where it led."""
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for step in steps:
        if lines := list(_describe(step)):
            table.add_row(plain(step.id), Text("\n").join(lines))
    console.print(table)


def _describe(step: Step) -> Iterator[Text]:
    for retry in step.retries:
        yield plain(f"retried after {_milliseconds(retry.delay)}: {retry.error}", "yellow")
    shown = {step.error, *(retry.error for retry in step.retries)} - {None}
    for call in step.tool_calls:
        if call.idempotency_key or call.error not in shown:
            yield plain(describe_call(call), "dim")
    if step.error:
        yield plain(f"{step.status}: {step.error}", COLOURS[step.status])
    for field, value in step.writes.items():
        yield Text.assemble(plain(field, "cyan"), " = ", plain(json.dumps(value, ensure_ascii=False, default=repr)))
    if step.next:
        yield plain("-> " + ", ".join("END" if node == END else node for node in step.next), "dim")


def describe_call(call: ToolCall) -> str:
    """One line for a tool call or an outside write."""
    name = f"{call.tool}()" if call.idempotency_key is None else f"write {call.idempotency_key}"
    return f"{name}: {call.status}" + (f" ({call.error})" if call.error else "")


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.01 else 0}f} ms"
