"""`fanin demo`: run one ticket through the example graph, answer it if it pauses, and print what SQLite has of it."""

import asyncio
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fanin import BadAnswer, Question, Run, SQLiteStore, Step, tracing
from fanin.examples.support_ticket import TYPICAL_LATENCY, Call, Desk, Fault, LocalDesk, Ticket, build_graph
from fanin.tracing.report import wording

from .database import names_a_server
from .errors import CommandError
from .run_text import describe_call, details
from .terminal import open_console, plain
from .timeline import print_timeline


@dataclass(frozen=True)
class _ReadBack:
    """A run as the file has it, and its state just after each step."""

    run: Run[Ticket]
    snapshots: dict[str, Ticket]


def run_demo(
    text: str,
    *,
    customer: str,
    answer: str | None,
    slow_outages: bool,
    lose_answer: bool,
    fail: Call | None,
    latency: bool,
    db: Path | None,
    otlp: bool,
    jaeger_url: str,
) -> None:
    """Do the whole command. `main.demo` describes the options."""
    if not text.strip():
        raise CommandError('The ticket is empty. Give some text, as in: fanin demo "I cannot log in"')
    if answer is not None and not answer.strip():
        raise CommandError("The answer is empty. Give 'refund', 'close', 'suggested' or the text of a reply.")
    ticket: Ticket = {"text": _valid_unicode(text), "customer_id": _valid_unicode(customer)}

    faults: dict[Call, Fault] = {"faq": "fails once"}
    if slow_outages:
        faults["outages"] = "hangs"
    if lose_answer:
        faults["refund"] = faults["submit"] = "loses its answer"
    if fail:
        faults[fail] = "always fails"
    desk = LocalDesk(latency=TYPICAL_LATENCY if latency else None, faults=faults)

    # These loggers would only repeat what the demo reports: a degraded step, a doubtful write, an undelivered trace.
    for name in ("fanin", "opentelemetry.exporter"):
        logging.getLogger(name).addHandler(logging.NullHandler())
    exporter = tracing.configure(service_name="fanin-demo") if otlp else None
    with _store_path(db) as path:
        first = run = asyncio.run(_run(ticket, desk, path))
        decision = None
        if answer is not None and first.questions:
            decision = _decision(_valid_unicode(answer), first.questions[0])
            run = asyncio.run(_resume(first.questions[0], decision, desk, path))
        stored = asyncio.run(_read_back(run.id, path))

    console = open_console()
    console.print(plain("Ticket from", "bold"), plain(f"{ticket['customer_id']}:", "bold"), plain(ticket["text"]))
    simulated = ["lookup latency"] if latency else []
    simulated += [f"{call} {fault}" for call, fault in faults.items() if call in run.path or call == fail]
    console.print(f"Simulated: {', '.join([*simulated, 'sending'])}. The data is invented.", style="dim")
    _heading(console, "Timeline")
    print_timeline(console, first.steps)
    _heading(console, "Writes")
    _print_writes(console, first.steps)
    for question in first.questions:
        _print_question(console, question)
    if decision is not None:
        _print_resume(console, first, run, decision)
    _print_snapshots(console, run, stored, db)
    _print_outcome(console, run, desk)
    if answer is not None and decision is None:
        console.print("The run asked nothing, so --answer was not used.", style="dim")

    if exporter:
        if run.trace_id is None:
            raise CommandError("No trace was recorded. Check OTEL_SDK_DISABLED and OTEL_TRACES_SAMPLER.")
        if not exporter.flush():
            raise CommandError(
                f"The trace was not delivered to {exporter.endpoint}. "
                "Start a collector there, or check the OTEL_EXPORTER_OTLP_* variables."
            )
        _heading(console, "Trace")
        console.print(plain(f"Delivered to {exporter.endpoint}. In Jaeger:"), soft_wrap=True)
        for trace_id in dict.fromkeys([first.trace_id, run.trace_id]):  # A resume has a trace of its own.
            console.print(plain(f"{jaeger_url.rstrip('/')}/trace/{trace_id}"), soft_wrap=True)


def _decision(answer: str, question: Question) -> dict[str, str]:
    """Three words are commands, and any other text is a reply."""
    word = answer.strip().lower()
    if word == "suggested":
        return dict(question.suggestion)
    return {"action": word} if word in ("refund", "close") else {"action": "reply", "text": answer}


def _valid_unicode(argument: str) -> str:
    # Bytes that are not UTF-8 arrive as lone surrogates, which are not text that can be stored or sent.
    return re.sub(r"[\ud800-\udfff]", "\ufffd", argument)


@contextmanager
def _store_path(db: Path | None) -> Iterator[Path]:
    if db is not None:
        if names_a_server(str(db)):
            raise CommandError("The demo's --db takes the path of a SQLite file, not a URL.")
        yield db
        return
    with TemporaryDirectory(prefix="fanin-demo-") as folder:
        yield Path(folder, "runs.db")


async def _run(ticket: Ticket, desk: Desk, path: Path) -> Run[Ticket]:
    async with SQLiteStore(path) as store:
        return await build_graph().compile(store=store).run(ticket, deps=desk)


async def _resume(question: Question, decision: dict[str, str], desk: Desk, path: Path) -> Run[Ticket]:
    # Opened afresh, as by another process on another day.
    async with SQLiteStore(path) as store:
        app = build_graph().compile(store=store)
        try:
            return await app.resume(question.run_id, answers={question.id: decision}, deps=desk)
        except BadAnswer as refusal:
            actions = " or ".join(question.value["actions"])
            raise CommandError(f"This ticket takes {actions} as its answer, not {decision['action']}.") from refusal


async def _read_back(run_id: str, path: Path) -> _ReadBack:
    # A store and a graph of its own, so that all of this comes from the file.
    async with SQLiteStore(path) as store:
        app = build_graph().compile(store=store)
        run = await app.get(run_id)
        steps = [step for step in run.steps if step.status in ("done", "degraded")]
        return _ReadBack(run, {step.id: await app.state_at(run_id, step.id) for step in steps})


def _heading(console: Console, title: str) -> None:
    console.print(f"\n{title}", style="bold")


def _print_rows(console: Console, rows: Iterable[tuple[str, list[Text]]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, style="cyan")
    table.add_column(overflow="fold")
    for label, lines in rows:
        if lines:
            table.add_row(label, Text("\n").join(lines))
    console.print(table)


def _print_writes(console: Console, steps: Iterable[Step]) -> None:
    _print_rows(console, ((step.id, [plain(*line) for line in details(step, {})]) for step in steps))


def _print_question(console: Console, question: Question) -> None:
    _heading(console, f"Paused: question {question.id} for {question.assignee}")
    handoff = question.handoff
    rows = {
        "why": question.value["concerns"],
        "path": [" -> ".join(handoff.path)],
        "tool calls": [describe_call(call) for call in handoff.tool_calls],
        "errors": [f"{step_id}: {error}" for step_id, error in handoff.errors.items()],
        "state": [", ".join(handoff.state)],
        "actions": [", ".join(question.value["actions"])],
        "suggested": [wording.value(handoff.suggestion)],
    }
    _print_rows(console, ((label, [*map(plain, lines)]) for label, lines in rows.items()))


def _print_resume(console: Console, paused: Run[Ticket], resumed: Run[Ticket], decision: dict[str, str]) -> None:
    _heading(console, "Resumed")
    console.print(plain(f"Reopened the store and answered {wording.value(decision)}. Only these steps ran:"))
    over = {step.id for step in paused.steps if step.status != "paused"}
    steps = [step for step in resumed.steps if step.id not in over]
    print_timeline(console, steps)
    console.print()
    _print_writes(console, steps)
    for question in resumed.questions:
        _print_question(console, question)


def _print_snapshots(console: Console, live: Run[Ticket], stored: _ReadBack, db: Path | None) -> None:
    if (stored.run.path, stored.run.state) != (live.path, live.state):
        raise CommandError(f"Run {live.id} was read back from SQLite with a different path or state.")
    _heading(console, "Snapshots")
    place = db or "a temporary file (keep it with --db PATH)"
    console.print(plain(f"Run {live.id} was saved to SQLite, in {place}."))
    console.print(f"Reopened it and read back {len(stored.snapshots)} snapshots; the final state matches the live run.")
    sizes = ", ".join(f"{step_id} {len(state)}" for step_id, state in stored.snapshots.items())
    console.print(plain(f"Fields in each: {sizes}", "dim"))


def _print_outcome(console: Console, run: Run[Ticket], desk: LocalDesk) -> None:
    state = run.state
    if run.questions:
        _heading(console, "Outcome: waiting for a person")
        words = [action for action in run.questions[0].value["actions"] if action != "reply"]
        console.print(f'Run the demo with --answer and one of: suggested, {", ".join(words)}, "the text of a reply".')
    elif state["outcome"] == "closed":
        _heading(console, "Outcome: closed by a person")
    else:
        without = f", without {', '.join(run.degraded)}" if run.degraded else ""
        _heading(console, f"Outcome: {state['outcome']}{without}")
        console.print(plain(state["reply"]))
    made = [f"{sent.operation} ({sent.target})" for sent in desk.sent]
    repeat = (
        " The store has this reply as sent by an earlier run." if state["outcome"] == "replied" and not made else ""
    )
    console.print(plain(f"The desk received: {', '.join(made) or 'nothing'}.{repeat}", "dim"))
