"""`fanin show`: one run, one of its steps, or its state after a step."""

from typing import Annotated

import typer

from fanin import NotFound
from fanin.tracing.names import nearest

from .database import DEFAULT_DB, with_store
from .options import Db, Json, RunId
from .printing import print_json
from .run_text import print_run, print_state, print_step
from .stored import read_run, shown
from .terminal import open_console


def show(
    run_id: RunId,
    at: Annotated[
        str | None, typer.Option(metavar="STEP", help="Print the state just after this step, or after '__start__#1'.")
    ] = None,
    step: Annotated[str | None, typer.Option("--step", metavar="STEP", help="Print only this step, in full.")] = None,
    full: Annotated[bool, typer.Option("--full", help="List every item of a map, and clip no value.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show a run: its timeline, and each step's writes, attempts, route, tool calls, cost and errors.

    A step is named as in the timeline: 'verify#1', 'map#1\\[3]' or 'refund#1/check#1'. Secrets are masked.
    """
    if at is not None and step is not None:
        raise typer.BadParameter("Give --at or --step, not both.")
    console = open_console()
    reading = with_store(db, lambda store: read_run(store, run_id))
    if at is not None:
        state = reading.run().redactor.value(reading.state_at(at))
        if as_json:
            print_json(state)
        else:
            print_state(console, state)
        return
    run = shown(reading)
    steps = {one.id: one for one in run.steps}
    if step is not None and step not in steps:
        raise NotFound(f"Run {run.info.id!r} has no step {step!r}. {nearest(step, steps)}")
    if as_json:
        print_json(run.record() if step is None else run.step_record(steps[step]))
    elif step is None:
        print_run(console, run, full=full)
    else:
        print_step(console, run, steps[step], full=True)
