"""`fanin demo`: run one ticket through the example graph, read it back from SQLite, and print what happened."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from rich.console import Console

from fanin import Run, SQLiteStore, tracing
from fanin.examples.support_ticket import TYPICAL_LATENCY, Call, Desk, Fault, LocalDesk, Ticket, build_graph

from .terminal import CommandError, open_console, plain
from .timeline import print_timeline, print_writes


@dataclass(frozen=True)
class _ReadBack:
    """A run as the file has it, and its state just after each step."""

    run: Run[Ticket]
    snapshots: dict[str, Ticket]


def run_demo(
    text: str,
    *,
    customer: str,
    slow_outages: bool,
    fail: Call | None,
    latency: bool,
    db: Path | None,
    otlp: bool,
    jaeger_url: str,
) -> None:
    """Do the whole command. `main.demo` describes the options."""
    if not text.strip():
        raise CommandError('The ticket is empty. Give some text, as in: fanin demo "I cannot log in"')
    ticket: Ticket = {"text": _valid_unicode(text), "customer_id": _valid_unicode(customer)}

    faults: dict[Call, Fault] = {"faq": "fails once"}
    if slow_outages:
        faults["outages"] = "hangs"
    if fail:
        faults[fail] = "always fails"
    desk = LocalDesk(latency=TYPICAL_LATENCY if latency else None, faults=faults)

    # The demo itself reports a degraded step and an undelivered trace; these loggers would only repeat it.
    for name in ("fanin", "opentelemetry.exporter"):
        logging.getLogger(name).addHandler(logging.NullHandler())
    exporter = tracing.configure(service_name="fanin-demo") if otlp else None
    with _store_path(db) as path:
        run = anyio.run(_run, ticket, desk, path)
        stored = anyio.run(_read_back, run.id, path)

    console = open_console()
    console.print(plain("Ticket from", "bold"), plain(f"{ticket['customer_id']}:", "bold"), plain(ticket["text"]))
    simulated = ["lookup latency"] if latency else []
    simulated += [f"{call} {fault}" for call, fault in faults.items() if call in run.path or call == fail]
    console.print(f"Simulated: {', '.join([*simulated, 'sending'])}. The data is invented.", style="dim")
    _heading(console, "Timeline")
    print_timeline(console, run.steps)
    _heading(console, "Writes")
    print_writes(console, run.steps)
    _print_snapshots(console, run, stored, db)
    _print_outcome(console, run)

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
        console.print(plain(f"{jaeger_url.rstrip('/')}/trace/{run.trace_id}"), soft_wrap=True)


def _valid_unicode(argument: str) -> str:
    # Bytes that are not UTF-8 arrive as lone surrogates, which are not text that can be stored or sent.
    return re.sub(r"[\ud800-\udfff]", "\ufffd", argument)


@contextmanager
def _store_path(db: Path | None) -> Iterator[Path]:
    if db is not None:
        yield db
        return
    with TemporaryDirectory(prefix="fanin-demo-") as folder:
        yield Path(folder, "runs.db")


async def _run(ticket: Ticket, desk: Desk, path: Path) -> Run[Ticket]:
    async with SQLiteStore(path) as store:
        return await build_graph().compile(store=store).run(ticket, deps=desk)


async def _read_back(run_id: str, path: Path) -> _ReadBack:
    # A store and a graph of its own, so that all of this comes from the file.
    async with SQLiteStore(path) as store:
        app = build_graph().compile(store=store)
        run = await app.get(run_id)
        steps = [step for step in run.steps if step.status in ("done", "degraded")]
        return _ReadBack(run, {step.id: await app.state_at(run_id, step.id) for step in steps})


def _heading(console: Console, title: str) -> None:
    console.print(f"\n{title}", style="bold")


def _print_snapshots(console: Console, live: Run[Ticket], stored: _ReadBack, db: Path | None) -> None:
    if (stored.run.path, stored.run.state) != (live.path, live.state):
        raise CommandError(f"Run {live.id} was read back from SQLite with a different path or state.")
    _heading(console, "Snapshots")
    place = db or "a temporary file (keep it with --db PATH)"
    console.print(plain(f"Run {live.id} was saved to SQLite, in {place}."))
    console.print(f"Reopened it and read back {len(stored.snapshots)} snapshots; the final state matches the live run.")
    sizes = ", ".join(f"{step_id} {len(state)}" for step_id, state in stored.snapshots.items())
    console.print(plain(f"Fields in each: {sizes}", "dim"))


def _print_outcome(console: Console, run: Run[Ticket]) -> None:
    state = run.state
    if state["outcome"] == "handed_over":
        _heading(console, "Outcome: handed to a person")
        for concern in state["concerns"]:
            console.print(plain(f"- {concern}"))
    else:
        without = f", without {', '.join(run.degraded)}" if run.degraded else ""
        _heading(console, f"Outcome: {state['outcome']}{without}")
        console.print(plain(state["reply"]))
