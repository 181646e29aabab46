"""The commands and their options. What is slow to import waits until its command runs, so that `--help` is fast."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated
lazy from importlib.metadata import version

import typer

from . import copying, evaluating, exporting, graph, prune, questions, report, running, runs, shadowing, show, stats
from .errors import Commands
from .worker import worker
lazy from .demo import run_demo

app = typer.Typer(cls=Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

SAMPLE_TICKET = "My notes stopped syncing on my Android phone this morning."


class DeskCall(StrEnum):
    """The calls to the desk that the demo can make fail."""

    FAQ = "faq"
    DEVICE = "device"
    ORDER = "order"
    REFUND = "refund"
    SUBMIT = "submit"
    RECEIPT = "receipt"


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fanin {version('fanin')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run agent workflows as graphs."""


@app.command()
def demo(
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="The ticket, in English or Chinese.", show_default=False)
    ] = SAMPLE_TICKET,
    customer: Annotated[str, typer.Option(metavar="ID", help="Who sent it: C-1001, C-1002 or C-1003.")] = "C-1001",
    answer: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="If the run pauses: 'refund', 'close', 'suggested', or a reply to send."),
    ] = None,
    lose_answer: Annotated[
        bool, typer.Option("--lose-answer", help="Make each write, but lose the desk's answer. None is sent twice.")
    ] = False,
    slow_outages: Annotated[
        bool, typer.Option("--slow-outages", help="Make the outage lookup time out. The run goes on without it.")
    ] = False,
    fail: Annotated[DeskCall | None, typer.Option(help="Make this call to the desk fail for good.")] = None,
    no_latency: Annotated[bool, typer.Option("--no-latency", help="Turn the simulated latency off.")] = False,
    db: Annotated[
        Path | None, typer.Option(metavar="PATH", readable=False, help="Keep the snapshots in this SQLite file.")
    ] = None,
    otlp: Annotated[
        bool, typer.Option("--otlp", help="Send the trace to the collector that the OTEL_* variables name.")
    ] = False,
    jaeger_url: Annotated[
        str, typer.Option(metavar="URL", help="Where Jaeger's UI is, for the link to the trace.")
    ] = "http://localhost:16686",
) -> None:
    """Run a support ticket through the example graph, and show each step.

    Try "I cannot log in", "Please refund order O-2001" or "收不到验证码". "Please refund order O-2002" needs a person.
    """
    run_demo(
        text,
        customer=customer,
        answer=answer,
        slow_outages=slow_outages,
        lose_answer=lose_answer,
        fail=fail.value if fail else None,
        latency=not no_latency,
        db=db,
        otlp=otlp,
        jaeger_url=jaeger_url,
    )


for command in (graph.check, running.run, running.resume, running.fork, graph.graph):
    app.command()(command)
app.command("eval")(evaluating.evaluate)
for other in (shadowing.shadow, worker):
    app.command()(other)
for reader in (
    *(runs.runs, show.show, report.report, questions.questions, stats.stats),
    *(exporting.export, prune.prune, copying.copy),
):
    app.command(rich_help_panel="Over a store, without the graph's code")(reader)
