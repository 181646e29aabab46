"""`fanin run`, `fanin resume` and `fanin fork`: run steps for real, and show what came of it."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, redirect_stdout
from typing import Annotated, Any

import typer

from fanin import App, FaninError, Run, RunFailed, StoreError
from fanin.tracing.records import jsonable
from fanin.tracing.redaction import Redactor
from fanin.tracing.report.shown import Shown, masked_question, masked_steps

from .database import DEFAULT_DB, open_store
from .errors import CommandError, raised_at
from .loading import Deps, Functions, Graph, Servers, open_deps, open_graph
from .options import Db, Json, RunId, read_json, read_object
from .printing import print_json
from .run_text import print_run, print_state
from .stored import shown
from .terminal import open_console, own_stdout, plain

Renames = Annotated[
    list[str] | None, typer.Option("--rename", metavar="OLD=NEW", help="A node that has a new name. Repeatable.")
]


def run(
    graph: Graph,
    input: Annotated[
        str, typer.Option(metavar="JSON|@FILE", help="The input, as a JSON object. @- reads standard input.")
    ] = "{}",
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="A run that has this id is continued, or its result printed.")
    ] = None,
    thread: Annotated[str | None, typer.Option(metavar="NAME", help="Start from this thread's last run.")] = None,
    db: Db = DEFAULT_DB,
    functions: Functions = None,
    mcp: Servers = None,
    deps: Deps = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run's record, and nothing else.")] = False,
) -> None:
    """Run a graph, and show each step. The exit status is 0 if the run is done or paused."""
    fields = read_object(input, "--input")
    _perform(
        lambda app, handed: app.run(fields, run_id=run_id, thread=thread, deps=handed),
        open_graph(graph, functions, mcp),
        deps,
        db,
        writes=fields,
        record=_as_result if as_json else None,
    )


def resume(
    graph: Graph,
    run_id: RunId,
    answer: Annotated[
        str | None, typer.Option(metavar="JSON|@FILE", help="For the one open question: true, 40 or '\"some text\"'.")
    ] = None,
    answers: Annotated[
        str | None, typer.Option(metavar="JSON|@FILE", help="A JSON object of question id to answer.")
    ] = None,
    rename: Renames = None,
    db: Db = DEFAULT_DB,
    functions: Functions = None,
    mcp: Servers = None,
    deps: Deps = None,
    as_json: Json = False,
) -> None:
    """Continue a run that is paused, or has failed, stopped or crashed.

    No step that was committed runs again. The exit status is 0 if the run is then done or paused.
    """
    if answer is not None and answers is not None:
        raise typer.BadParameter("Give --answer or --answers, not both.")
    given: dict[str, Any] = {"renamed": _renamed(rename)}
    if answer is not None:
        given["answer"] = read_json(answer, "--answer")
    if answers is not None:
        given["answers"] = read_object(answers, "--answers")
    _perform(
        lambda app, handed: app.resume(run_id, deps=handed, **given),
        open_graph(graph, functions, mcp),
        deps,
        db,
        stored_id=run_id,
        writes={},
        record=_as_shown if as_json else None,
    )


def fork(
    graph: Graph,
    run_id: RunId,
    at: Annotated[str, typer.Option(metavar="STEP", help="The last step to keep, such as 'classify#1'.")],
    update: Annotated[
        str, typer.Option(metavar="JSON|@FILE", help="Writes to add to that step's, as a JSON object.")
    ] = "{}",
    new_id: Annotated[str | None, typer.Option(metavar="ID", help="The id of the new run.")] = None,
    rename: Renames = None,
    db: Db = DEFAULT_DB,
    functions: Functions = None,
    mcp: Servers = None,
    deps: Deps = None,
    as_json: Json = False,
) -> None:
    """Make a new run that goes on from one step of a stored run.

    What follows that step runs again, for real. The exit status is 0 if the new run is done or paused.
    """
    renamed, writes = _renamed(rename), read_object(update, "--update")
    _perform(
        lambda app, handed: app.fork(run_id, at=at, update=writes, new_id=new_id, renamed=renamed, deps=handed),
        open_graph(graph, functions, mcp),
        deps,
        db,
        stored_id=run_id,
        writes=writes,
        record=_as_shown if as_json else None,
    )


def _renamed(options: Sequence[str] | None) -> dict[str, str] | None:
    pairs = [option.partition("=") for option in options or ()]
    if not all(old and new for old, _, new in pairs):
        raise typer.BadParameter("It takes OLD=NEW, such as review=approve.", param_hint="'--rename'")
    return {old: new for old, _, new in pairs} or None


def _as_result(run: Run[Any], view: Shown) -> dict[str, Any]:
    """`run.record()` without its secrets. A program reads it, so what only looks like personal data stays."""
    record, mask = run.record(), run.redactor.of_secrets_alone()
    steps = jsonable(masked_steps(run.steps, mask))
    return record | {
        **{key: mask.value(record[key]) for key in ("run_id", "error", "final_state")},
        "questions": [masked_question(question, mask) for question in run.questions],
        "steps": steps,
        "state_diffs": [{**diff, "diff": mask.value(diff["diff"])} for diff in record["state_diffs"]],
        "tool_calls": [{"node": step["node"], **call} for step in steps for call in step["tool_calls"]],
    }


def _as_shown(run: Run[Any], view: Shown) -> dict[str, Any]:
    return view.record()


def _perform(
    call: Callable[[App[Any], Any], Awaitable[Run[Any]]],
    graph: AbstractAsyncContextManager[App[Any]],
    deps: str | None,
    db: str,
    *,
    stored_id: str | None = None,
    writes: Mapping[str, Any],
    record: Callable[[Run[Any], Shown], object] | None,
) -> None:
    """Print the run that `call` gives, as text or as its `record`, and fail unless it is done or paused.

    A refusal may quote the secrets of the run `stored_id`, or those in `writes`.
    """

    async def work() -> tuple[Run[Any], Shown, str]:
        async with graph as compiled, open_store(db, create=stored_id is None) as store:
            app = compiled.using(store=store)
            redactor = Redactor(app.plan.secrets) if stored_id is None else (await store.get(stored_id)).redactor
            redactor.learn(writes)
            async with open_deps(deps) as handed:
                try:
                    run = await call(app, handed)
                    why = f"Run {run.id} is {run.status}."
                except RunFailed as error:
                    run, why = error.run, f"{error}{raised_at(error.__cause__)}"
                except FaninError as error:
                    raise CommandError(redactor.text(str(error))) from None
            why = run.redactor.text(redactor.text(why))
            try:
                return run, shown(await app.stored().load(run.id, {})), why
            except StoreError as error:  # The store may be what failed the run.
                raise CommandError(f"{why} {error}") from None

    with own_stdout() if record else nullcontext(sys.stdout) as stdout:
        with _safe_warnings():
            run, view, why = asyncio.run(work())
        with redirect_stdout(stdout):
            if record:
                print_json(record(run, view))
            else:
                console = open_console()
                print_run(console, view, full=False)
                console.print("\nState", style="bold")
                print_state(console, view.state)
    if run.status not in ("done", "paused"):
        raise CommandError(why)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        open_console(stderr=True).print(plain("Warning:", "yellow"), plain(record.getMessage()), soft_wrap=True)


@contextmanager
def _safe_warnings() -> Iterator[None]:
    logger, handler = logging.getLogger("fanin"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
