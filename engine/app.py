"""A compiled graph: the calls that run it and read its runs."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

lazy from opentelemetry.metrics import MeterProvider
lazy from opentelemetry.trace import TracerProvider

from . import starting
from .archive import Archive
from .blocking import block_on
from .errors import BadInput, StoreError
from .hooks import Hooks
from .lifecycle import LiveRun
from .plan import Plan
from .quantities import Seconds, is_duration, seconds
from .questions import NO_ANSWER
from .recovery import Recovery
from .run import Run
from .shaping import shape_of
from .stores.rows import checked_name
from .stream import Stream
lazy from .stores.store import Store
lazy from .tracing.drawing import svg
lazy from .tracing.mermaid import mermaid


class App[State]:
    """What `StateGraph.compile` returns. It serves any number of runs at once."""

    def __init__(
        self,
        plan: Plan,
        store: Store | None,
        tracer_provider: TracerProvider | None,
        meter_provider: MeterProvider | None,
        trace_values: bool,
        hooks: Hooks | None = None,
    ) -> None:
        self.plan = plan
        self.limit = plan.limit
        self.live: set[LiveRun] = set()
        self.draining = False
        self.tracer_provider = tracer_provider
        self.meter_provider = meter_provider
        self.trace_values = trace_values
        self.hooks = hooks
        self.archive = None if store is None else Archive(store, plan)

    @property
    def name(self) -> str:
        return self.plan.name

    def using(self, *, store: Store | None, hooks: Hooks | None = None) -> App[State]:
        """The same graph on another store, and with `hooks` for a test."""
        return App(self.plan, store, self.tracer_provider, self.meter_provider, self.trace_values, hooks)

    async def run(
        self,
        input: State | Mapping[str, Any],
        *,
        run_id: str | None = None,
        thread: str | None = None,
        deps: Any = None,
        timeout: Seconds | None = None,
    ) -> Run[State]:
        """Run the graph on `input` until it is done, paused or drained. Raises `RunFailed`, also at `timeout`.

        A `run_id` that the store knows is continued, or its result returned. A run of a `thread` starts from the state
        of the thread's last run that was done. Nodes find `deps` in `ctx.deps`.
        """
        return await starting.start(
            LiveRun(self, run_id_from(run_id), deps, timeout), input, thread, run_id is not None
        )

    def run_sync(
        self,
        input: State | Mapping[str, Any],
        *,
        run_id: str | None = None,
        thread: str | None = None,
        deps: Any = None,
        timeout: Seconds | None = None,
    ) -> Run[State]:
        """`run`, for code that has no event loop."""
        return block_on(self.run(input, run_id=run_id, thread=thread, deps=deps, timeout=timeout), "await app.run(...)")

    def stream(
        self,
        input: State | Mapping[str, Any] | None = None,
        *,
        run_id: str | None = None,
        thread: str | None = None,
        answer: Any = NO_ANSWER,
        answers: Mapping[str, Any] | None = None,
        deps: Any = None,
        timeout: Seconds | None = None,
    ) -> Stream[State]:
        """`async with app.stream(input) as events:` is `run` with its events. With no input, it is `resume`."""
        live = LiveRun(self, run_id_from(run_id), deps, timeout)
        if input is None and run_id is not None:
            return Stream(live, lambda: starting.resume(live, answer, answers))
        if answer is not NO_ANSWER or answers is not None:
            raise BadInput("An answer is for a run that is paused: pass its run_id, and no input.")
        return Stream(live, lambda: starting.start(live, input, thread, run_id is not None))

    async def resume(
        self,
        run_id: str,
        *,
        answer: Any = NO_ANSWER,
        answers: Mapping[str, Any] | None = None,
        renamed: Mapping[str, str] | None = None,
        deps: Any = None,
        timeout: Seconds | None = None,
    ) -> Run[State]:
        """Continue a run that is paused, or has failed, stopped or crashed. No step that was committed runs again.

        `answer` is for its one open question, and `answers` are by question id. `renamed` maps the old names of nodes,
        such as "review" or "refund/review", to their new ones.
        """
        return await starting.resume(
            LiveRun(self, checked_name("run_id", run_id), deps, timeout), answer, answers, renamed
        )

    async def fork(
        self,
        run_id: str,
        *,
        at: str,
        update: Mapping[str, Any] | None = None,
        new_id: str | None = None,
        renamed: Mapping[str, str] | None = None,
        deps: Any = None,
        timeout: Seconds | None = None,
    ) -> Run[State]:
        """A new run that keeps every step that didn't follow from the step `at`, adds `update` there, and goes on."""
        live = LiveRun(self, run_id_from(new_id), deps, timeout)
        return await starting.fork(live, checked_name("run_id", run_id), at, update or {}, renamed)

    async def recover(self, *, deps: Any = None, every: Seconds | None = None) -> list[Run[State]]:
        """Continue the runs that crashed, were drained, or whose question has expired, and give them, failed or not.

        With `every`, look again that often until the graph is drained or this is cancelled, and give nothing.
        """
        if every is None:
            return await Recovery(self, deps).once()
        if not is_duration(every):
            raise BadInput(f"every= is a number of seconds above 0, not {every!r}.")
        await Recovery(self, deps).forever(seconds(every))
        return []

    async def cancel(self, run_id: str) -> Run[State]:
        """End a run for good, and close its questions. One that is done stays done.

        If this process is running it, its steps are cancelled now. Another process stops at its next commit.
        """
        elsewhere = self.archive.store.live.get(checked_name("run_id", run_id)) if self.archive else None
        live = elsewhere or next((live for live in self.live.copy() if live.id == run_id), None)
        if live is not None and live.graph == self.name:
            await _over(live, live.cancel)
            if self.archive is None and live.result is not None:
                return live.result
        await self.get(run_id)
        await self.stored().cancel(run_id)
        return await self.get(run_id)

    async def drain(self, timeout: Seconds | None = None) -> None:
        """For shutdown: let running steps finish, start no more from now on, and wait until every run has returned.

        Those with steps left end as "stopped". Steps that are still running after `timeout` seconds are cancelled.
        """
        self.draining = True
        runs = {live: _over(live, live.drain) for live in self.live.copy()}
        if runs:
            await asyncio.wait(runs.values(), timeout=None if timeout is None else seconds(timeout))
        if late := [_over(live, live.stop) for live, over in runs.items() if not over.done()]:
            await asyncio.wait(late)

    def mermaid(self) -> str:
        """The graph as a Mermaid flowchart."""
        return mermaid(shape_of(self.plan))

    def _repr_svg_(self) -> str:
        return svg(shape_of(self.plan))

    async def get(self, run_id: str) -> Run[State]:
        """A stored run, as far as it has been committed. Raises `NotFound`."""
        return (await self.stored().load(checked_name("run_id", run_id), {})).run()

    async def state_at(self, run_id: str, step_id: str) -> State:
        """The state just after one step of a stored run: what that step saw, with its writes."""
        state: State = (await self.stored().load(checked_name("run_id", run_id), {})).state_at(step_id)
        return state

    def stored(self) -> Archive:
        if self.archive is None:
            raise StoreError(
                f"{self.name!r} was compiled without a store, so it saves no runs. Use compile(store=...)."
            )
        return self.archive


def _over(live: LiveRun, tell: Callable[[], None]) -> asyncio.Future[None]:
    """Tell a run something on its own loop, which may be another thread's. The future is done when the run is over."""
    loop = asyncio.get_running_loop()
    over = loop.create_future()

    def report() -> None:
        with contextlib.suppress(RuntimeError):  # This loop has closed.
            loop.call_soon_threadsafe(over.set_result, None)

    def on_its_loop() -> None:
        tell()
        live.when_over(report)

    if live.loop is loop:
        on_its_loop()
    else:
        try:
            live.loop.call_soon_threadsafe(on_its_loop)
        except RuntimeError:  # Its loop has closed.
            report()
    return over


def run_id_from(given: str | None) -> str:
    if given is not None:
        return checked_name("run_id", given)
    # Time first, so that a store's index of ids grows at its end.
    return f"{time.time_ns() >> 20:011x}{os.urandom(8).hex()}"
