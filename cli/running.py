"""`fanin check` and `fanin run`, and what any command that runs steps needs."""

import json
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from typing import Any, TextIO

import anyio
import typer

from fanin import GraphError, Run, RunFailed

from .database import open_store
from .loading import open_deps, open_graph, raised_at, read_json
from .terminal import CommandError, open_console, plain
from .timeline import print_timeline, print_writes


def check_graph(graph: str, *, functions: Sequence[str] | None, mcp: Sequence[str] | None, as_json: bool) -> None:
    async def check() -> None:
        async with open_graph(graph, functions, mcp):
            pass

    if not as_json:
        with listing_problems():
            anyio.run(check)
        open_console().print(plain(f"{graph} has no problems."), soft_wrap=True)
        return
    problems = []
    with own_stdout() as stdout:
        try:
            anyio.run(check)
        except GraphError as error:
            problems = [place._asdict() for place in getattr(error, "places", ())] or [
                {"file": None, "line": None, "key": "", "message": problem} for problem in error.problems
            ]
        print(json.dumps({"problems": problems}, indent=2), file=stdout)
    raise typer.Exit(1 if problems else 0)


def run_graph(
    graph: str,
    *,
    input: str,
    run_id: str | None,
    thread: str | None,
    db: str,
    functions: Sequence[str] | None,
    mcp: Sequence[str] | None,
    deps: str | None,
    as_json: bool,
) -> None:
    """Do the whole command. `main.run` describes the options."""
    fields = read_json(input, "--input")
    if not isinstance(fields, dict):
        raise CommandError('--input must be a JSON object, such as {"text": "I cannot log in"}.')

    async def work() -> Run[Any]:
        async with (
            open_graph(graph, functions, mcp) as app,
            open_store(db, create=True) as store,
            open_deps(deps) as handed,
        ):
            return await app.using(store=store).run(fields, run_id=run_id, thread=thread, deps=handed)

    report(work, as_json=as_json)


def report(work: Callable[[], Awaitable[Run[Any]]], *, as_json: bool) -> None:
    """Do `work` and print its run, also if that failed. Then the command fails too, unless it is done or paused."""

    def outcome() -> tuple[Run[Any], str]:
        try:
            with listing_problems(), safe_warnings():
                run = anyio.run(work)
        except RunFailed as error:
            return error.run, error.run.redactor.text(f"{error}{raised_at(error.__cause__)}")
        return run, f"Run {run.id} is {run.status}."

    if as_json:
        with own_stdout() as stdout:
            run, why = outcome()
            print(json.dumps(run.record(), indent=2), file=stdout)
    else:
        run, why = outcome()
        _print_run(run)
    if run.status not in ("done", "paused"):
        raise CommandError(why)


@contextmanager
def listing_problems() -> Iterator[None]:
    """Print a graph's problems, one on each line, and fail."""
    try:
        yield
    except GraphError as error:
        console = open_console(stderr=True)
        for problem in error.problems:
            console.print(plain(problem), soft_wrap=True)
        count = len(error.problems)
        raise CommandError(f"The graph has {count} problem{'' if count == 1 else 's'}.") from None


@contextmanager
def own_stdout() -> Iterator[TextIO]:
    """Standard output, for the block alone. What nodes and their child processes print goes to standard error."""
    stdout = sys.stdout
    if stdout is sys.__stdout__:
        # For good: a thread that was left behind, or an exit handler, may print after the block.
        print(end="", flush=True)
        with os.fdopen(os.dup(1), "w", encoding="utf-8") as kept:
            os.dup2(2, 1)
            with redirect_stdout(sys.stderr):
                yield kept
    else:
        with redirect_stdout(sys.stderr):
            yield stdout


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        open_console(stderr=True).print(plain("Warning:", "yellow"), plain(record.getMessage()), soft_wrap=True)


@contextmanager
def safe_warnings() -> Iterator[None]:
    logger, handler = logging.getLogger("fanin"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _print_run(run: Run[Any]) -> None:
    console, mask = open_console(), run.redactor
    record = {key: mask.value(value) for key, value in run.record().items() if key in ("final_state", "questions")}
    steps = [
        replace(
            step,
            writes=mask.value(step.writes),
            error=step.error and mask.text(step.error),
            retries=[retried._replace(error=mask.text(retried.error)) for retried in step.retries],
        )
        for step in run.steps
    ]

    def shown(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    console.print("Timeline", style="bold")
    print_timeline(console, steps)
    console.print("\nWrites", style="bold")
    print_writes(console, steps)
    console.print("\nState", style="bold")
    for field, value in record["final_state"].items():
        console.print(plain(field, "cyan"), "=", plain(shown(value)), soft_wrap=True)
    for question in record["questions"]:
        whom = f" for {question['assignee']}" if question["assignee"] else ""
        console.print()
        console.print(
            plain(f"Question {question['id']}{whom}:", "bold"), plain(shown(question["value"])), soft_wrap=True
        )
    console.print()
    console.print(plain(f"Run {run.id}: {run.status}", "bold"), soft_wrap=True)
