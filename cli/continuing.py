"""`fanin resume` and `fanin fork`: go on with a stored run, and show what came of it."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Annotated, Any, NamedTuple

import anyio
import typer

from fanin import App, FaninError, Run, RunFailed
from fanin.tracing.report.shown import Shown

from .database import DEFAULT_DB, open_store
from .loading import Deps, Functions, Graph, Servers, open_deps, open_graph, raised_at, read_json
from .options import Db, Json, RunId
from .printing import print_json
from .run_text import print_run
from .running import listing_problems, own_stdout, safe_warnings
from .stored import read_run, shown
from .terminal import CommandError, open_console, reporting_errors

Renames = Annotated[
    list[str] | None, typer.Option("--rename", metavar="OLD=NEW", help="A node that has a new name. Repeatable.")
]


class _Setting(NamedTuple):
    graph: str
    functions: Sequence[str] | None
    mcp: Sequence[str] | None
    deps: str | None
    db: str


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
    with reporting_errors():
        if answer is not None:
            given["answer"] = read_json(answer, "--answer")
        if answers is not None:
            given["answers"] = _object(answers, "--answers")
        _go_on(
            lambda app, handed: app.resume(run_id, deps=handed, **given),
            _Setting(graph, functions, mcp, deps, db),
            run_id,
            {},
            as_json=as_json,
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
    renamed = _renamed(rename)
    with reporting_errors():
        writes = _object(update, "--update")
        _go_on(
            lambda app, handed: app.fork(run_id, at=at, update=writes, new_id=new_id, renamed=renamed, deps=handed),
            _Setting(graph, functions, mcp, deps, db),
            run_id,
            writes,
            as_json=as_json,
        )


def _renamed(options: Sequence[str] | None) -> dict[str, str] | None:
    pairs = [option.partition("=") for option in options or ()]
    if not all(old and new for old, _, new in pairs):
        raise typer.BadParameter("It takes OLD=NEW, such as review=approve.", param_hint="'--rename'")
    return {old: new for old, _, new in pairs} or None


def _object(argument: str, option: str) -> dict[str, Any]:
    found = read_json(argument, option)
    if not isinstance(found, dict):
        raise CommandError(f"{option} must be a JSON object.")
    return found


def _go_on(
    call: Callable[[App[Any], Any], Awaitable[Run[Any]]],
    setting: _Setting,
    run_id: str,
    update: Mapping[str, Any],
    *,
    as_json: bool,
) -> None:
    graph, functions, mcp, deps, db = setting

    async def work() -> tuple[Shown, str]:
        async with open_store(db) as store:
            # First, so that a wrong id runs none of the user's code, and a refusal can be masked.
            redactor = (await store.get(run_id)).redactor
            redactor.learn(update)
            async with open_graph(graph, functions, mcp) as app, open_deps(deps) as handed:
                try:
                    run = await call(app.using(store=store), handed)
                    why = f"Run {run.id} is {run.status}."
                except RunFailed as error:
                    run, why = error.run, f"{error}{raised_at(error.__cause__)}"
                except FaninError as error:
                    raise CommandError(redactor.text(str(error))) from error
            return shown(await read_run(store, run.id)), run.redactor.text(redactor.text(why))

    with own_stdout() if as_json else nullcontext(sys.stdout) as stdout:
        with listing_problems(), safe_warnings():
            run, why = anyio.run(work)
        with redirect_stdout(stdout):
            if as_json:
                print_json(run.record())
            else:
                print_run(open_console(), run, full=False)
    if run.info.status not in ("done", "paused"):
        raise CommandError(why)
