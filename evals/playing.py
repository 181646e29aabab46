"""Takes one run to its end on a stage: through its crashes, and through the questions that the stage can answer."""

import asyncio
import contextlib
import dataclasses
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from fanin import END, START, App, BadAnswer, BadInput, FaninError, Overwrite, Run, RunFailed, StateGraph, Store

from ..plan import Plan
from ..tracing.errors import describe
from ..workers import outlast
from .stage import Stage

MakeDeps = Callable[[], Any] | None
"""Called for each case. It may be async, or give a context manager."""


class Played(NamedTuple):
    run: Run[Any]
    failure: RunFailed | None = None
    refusal: str | None = None
    """Why an answer was refused. The run is then still paused."""


@contextlib.asynccontextmanager
async def fresh_deps(make: MakeDeps) -> AsyncIterator[Any]:
    async with contextlib.AsyncExitStack() as stack:
        try:
            deps = None if make is None else make()
            deps = await deps if inspect.isawaitable(deps) else deps
            if isinstance(deps, contextlib.AbstractAsyncContextManager):
                deps = await stack.enter_async_context(deps)
            elif isinstance(deps, contextlib.AbstractContextManager):
                deps = stack.enter_context(deps)
        except FaninError:
            raise
        except Exception as error:
            raise BadInput(f"The deps could not be made: {describe(error)}") from error
        yield deps


async def play(
    stage: Stage,
    store: Store,
    input: Mapping[str, Any],
    *,
    run_id: str,
    deps: Any,
    timeout: float | None,
    thread_state: Mapping[str, Any] | None = None,
) -> Played:
    """`timeout` is for each stretch between pauses. With `thread_state`, the run is a later turn of a thread."""
    app = stage.outline.app.using(store=store, hooks=stage)
    app.limit = None  # The entry limit is shared with every other case.
    thread = None if thread_state is None else run_id
    if thread_state is not None:
        await _turn_before(app, store).run(whole(app.plan, thread_state), thread=thread)
    going = app.run(input, run_id=run_id, thread=thread, deps=deps, timeout=timeout)
    while True:
        answers = {}
        try:
            run = await _unless_crashed(going, stage.crashed)
        except RunFailed as failure:
            return Played(failure.run, failure)
        except BadAnswer as refusal:
            return Played(await app.get(run_id), None, str(refusal))
        if run is not None:
            answers = {asked.id: given[0] for asked in run.questions if (given := stage.answer(asked))}
            if not answers:
                return Played(run)
        going = app.resume(run_id, answers=answers, deps=deps, timeout=timeout)


async def _unless_crashed(going: Coroutine[Any, Any, Run[Any]], crashed: asyncio.Event) -> Run[Any] | None:
    running, crash = asyncio.create_task(going), asyncio.create_task(crashed.wait())
    tasks: list[asyncio.Task[Any]] = [running, crash]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        if await outlast(tasks):
            raise asyncio.CancelledError
    crashed.clear()
    return None if running.cancelled() else running.result()


def whole(plan: Plan, state: Mapping[str, Any]) -> dict[str, Any]:
    """An input that gives just this state, whatever the reducers."""
    return {name: Overwrite(value) if name in plan.schema.reduced else value for name, value in state.items()}


def on_schema_of(app: App[Any], plan: Plan, small: StateGraph[Any]) -> App[Any]:
    """`small`, compiled, with the name, the state and the stored classes of `plan`."""
    types = tuple(cls for member in app.plan.family for cls in member.types)
    laid = dataclasses.replace(
        small.compile().plan, name=plan.name, declared=plan.declared, schema=plan.schema, types=types
    )
    return App(laid, None, app.tracer_provider, app.meter_provider, app.trace_values)


async def nothing(state: Any) -> None:
    pass


def _turn_before(app: App[Any], store: Store) -> App[Any]:
    small = StateGraph(dict).add_node("earlier", nothing).add_edge(START, "earlier").add_edge("earlier", END)
    return on_schema_of(app, app.plan, small).using(store=store)
