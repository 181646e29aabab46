"""A run that has been masked, as text for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from fanin import END, Step, ToolCall
from fanin.tracing.report import wording
from fanin.tracing.report.shown import Shown
from fanin.tracing.report.timing import is_item, whole_of

from .printing import clipped, print_line
from .questions import print_question
from .terminal import plain
from .timeline import COLOURS, print_bars

FIRST_ITEMS = 3
TROUBLED_ITEMS = 10


def print_run(console: Console, run: Shown, *, full: bool) -> None:
    print_summary(console, run)
    given = wording.value(run.input)
    print_line(console, f"Input: {given if full else clipped(given)}")
    steps = run.steps if full else _notable(run)
    if steps:
        timing, critical = run.timing, set(run.timing.critical)
        console.print("\nTimeline (* is the critical path)", style="bold")
        rows = [
            (f"{'*' if step.id in critical else ' '} {step.id}", step, timing.places.get(step.id)) for step in steps
        ]
        print_bars(console, rows, timing.length)
        for gap in timing.gaps:
            print_line(console, f"Shortened: {wording.duration(gap.seconds)} in which no step ran.", "dim")
        if hidden := len(run.steps) - len(steps):
            print_line(console, f"{hidden:,} more steps of maps are left out. --full lists them.", "dim")
        console.print()
    for step in steps:
        print_step(console, run, step, full=full)
    for question in run.questions:
        console.print()
        print_question(console, question)


def print_summary(console: Console, run: Shown) -> None:
    info = run.info
    status = "crashed (stored as running, but no process has it)" if run.crashed else info.status
    heading = plain(f"Run {info.id} of {info.graph}:", "bold"), plain(status, COLOURS[info.status])
    console.print(*heading, soft_wrap=True)
    facts = [
        f"Started {wording.moment(info.created)}",
        f"took {wording.duration(run.timing.wall)}",
        wording.usage(run.usage),
        run.kept and f"steps kept by the fork: {len(run.kept):,}",
        info.thread and f"thread {info.thread}",
        run.version and f"version {run.version}",
        run.trace_id and f"trace {run.trace_id}",
    ]
    print_line(console, "; ".join(str(fact) for fact in facts if fact))
    if run.error:
        print_line(console, f"Error{f' in {run.fault}' if run.fault else ''}: {run.error}", "red")


def print_step(console: Console, run: Shown, step: Step, *, full: bool) -> None:
    facts = [
        step.status,
        step.status not in ("skipped", "running") and wording.duration(step.duration),
        step.attempts > 1 and f"{step.attempts} attempts",
        wording.usage(step.usage),
    ]
    summary = ", ".join(fact for fact in facts if isinstance(fact, str) and fact)
    lines = [Text.assemble(plain(step.id, "bold"), "  ", plain(summary, COLOURS[step.status]))]
    for line, style in details(step, run.chosen_values.get(step.id, {})):
        lines.append(plain(f"  {line if full else clipped(line)}", style))
    console.print(Text("\n").join(lines), soft_wrap=True)


def print_state(console: Console, state: Mapping[str, Any]) -> None:
    for field, value in state.items():
        print_line(console, f"{field} = {wording.value(value)}")


def describe_call(call: ToolCall) -> str:
    """One line for a tool call or an outside write."""
    name = f"{call.tool}()" if call.idempotency_key is None else f"write {call.idempotency_key}"
    return f"{name}: {call.status}" + (f" ({call.error})" if call.error else "")


def details(step: Step, chosen_values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Its failed attempts, tool calls, error, writes and route: each a line, with its style."""
    for attempt, (error, delay) in enumerate(step.retries, 1):
        yield f"attempt {attempt} failed, then waited {wording.duration(delay)}: {error}", "yellow"
    for call in step.tool_calls:
        yield f"{describe_call(call)}, {wording.duration(call.duration)}", "dim"
    if step.error:
        yield f"error: {step.error}", "red"
    for field, value in step.writes.items():
        yield f"{field} = {wording.value(value)}", ""
    chosen_on = ", ".join(wording.chosen_on(step.chosen_on, chosen_values))
    if step.next or chosen_on:
        route = ", ".join("END" if node == END else node for node in step.next) or "nowhere"
        yield f"-> {route}" + (f", chosen on {chosen_on}" if chosen_on else ""), "cyan"


def _notable(run: Shown) -> list[Step]:
    """Of each map only the first items, some that had trouble, and the one that the run waited for."""
    troubled: set[str] = set()
    items: defaultdict[str, list[str]] = defaultdict(list)
    for step in run.steps:  # Parts come before their whole.
        if step.id in troubled or step.status not in ("done", "skipped") or step.retries:
            troubled |= {step.id, whole_of(step.id)}
        if is_item(step.id):
            items[whole_of(step.id)].append(step.id)
    wanted = {*run.timing.critical, run.fault}
    for ids in items.values():
        wanted.update(ids[:FIRST_ITEMS], [item for item in ids if item in troubled][:TROUBLED_ITEMS])
    hidden: set[str] = set()
    for step in reversed(run.steps):
        if whole_of(step.id) in hidden or (is_item(step.id) and step.id not in wanted):
            hidden.add(step.id)
    return [step for step in run.steps if step.id not in hidden]
