"""A compiled graph: the calls that run it and read its runs."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .blocking import block_on
from .errors import BadInput, StoreError
from .lifecycle import LiveRun
from .limit import Limit
from .plan import Plan
from .retry import Seconds, seconds
from .run import Run
from .shaping import shape_of
from .stream import Stream

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from .archive import Archive
    from .stores.store import Store

State = TypeVar("State")

MAX_ID_LENGTH = 512


class App(Generic[State]):
    """What `StateGraph.compile` returns. It serves any number of runs at once."""

    def __init__(
        self,
        plan: Plan,
        store: Store | None,
        limit: Limit | None,
        tracer_provider: TracerProvider | None,
        trace_values: bool,
    ) -> None:
        self.plan = plan
        self.limit = limit
        self.live: set[LiveRun] = set()
        self.draining = False
        self.tracer_provider = tracer_provider
        self.trace_values = trace_values
        self.archive: Archive | None = None
        if store is not None:
            from .archive import Archive

            self.archive = Archive(store, plan)

    @property
    def name(self) -> str:
        return self.plan.name

    async def run(
        self,
        input: State | Mapping[str, Any],
        *,
        run_id: str | None = None,
        deps: Any = None,
        timeout: Seconds | None = None,
    ) -> Run[State]:
        """Run the graph on `input`. Nodes find `deps` in `ctx.deps`. Raises `RunFailed`, also at `timeout`."""
        return await LiveRun(self, _run_id(run_id), deps, timeout).start(input)

    def run_sync(
        self,
        input: State | Mapping[str, Any],
        *,
        run_id: str | None = None,
        deps: Any = None,
        timeout: Seconds | None = None,
    ) -> Run[State]:
        """`run`, for code that has no event loop."""
        return block_on(self.run(input, run_id=run_id, deps=deps, timeout=timeout), "await app.run(...)")

    def stream(
        self,
        input: State | Mapping[str, Any],
        *,
        run_id: str | None = None,
        deps: Any = None,
        timeout: Seconds | None = None,
    ) -> Stream[State]:
        """`async with app.stream(input) as events:` runs the graph, and gives its events as they happen."""
        live = LiveRun(self, _run_id(run_id), deps, timeout)
        return Stream(live, lambda: live.start(input))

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
        from .tracing.mermaid import mermaid

        return mermaid(shape_of(self.plan))

    def _repr_svg_(self) -> str:
        from .tracing.drawing import svg

        return svg(shape_of(self.plan))

    async def get(self, run_id: str) -> Run[State]:
        """A stored run, as far as it has been committed. Raises `NotFound`."""
        return (await self._stored().load(_checked_id(run_id))).run()

    async def state_at(self, run_id: str, step_id: str) -> State:
        """The state just after one step of a stored run: what that step saw, with its writes."""
        state: State = (await self._stored().load(_checked_id(run_id))).state_at(step_id)
        return state

    def _stored(self) -> Archive:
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


def _run_id(given: str | None) -> str:
    if given is not None:
        return _checked_id(given)
    # Time first, so that a store's index of ids grows at its end.
    return f"{time.time_ns() >> 20:011x}{os.urandom(8).hex()}"


def _checked_id(run_id: object) -> str:
    if not isinstance(run_id, str) or not 0 < len(run_id) <= MAX_ID_LENGTH or not run_id.isprintable():
        raise BadInput(f"A run_id is printable text of 1 to {MAX_ID_LENGTH} characters, not {run_id!r:.80}.")
    return run_id
