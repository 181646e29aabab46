"""A compiled graph: the calls that run it and read its runs."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .blocking import block_on
from .errors import BadInput, StoreError
from .lifecycle import LiveRun
from .plan import Plan
from .run import Run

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
        types: Sequence[type],
        tracer_provider: TracerProvider | None,
        trace_values: bool,
    ) -> None:
        self.plan = plan
        self.tracer_provider = tracer_provider
        self.trace_values = trace_values
        self.archive: Archive | None = None
        if store is not None:
            from .archive import Archive

            self.archive = Archive(store, plan, types)

    @property
    def name(self) -> str:
        return self.plan.name

    async def run(self, input: State | Mapping[str, Any], *, run_id: str | None = None, deps: Any = None) -> Run[State]:
        """Run the graph on `input`. Nodes find `deps` in `ctx.deps`. Raises `RunFailed`."""
        return await LiveRun(self, _new_id() if run_id is None else _checked_id(run_id), deps).start(input)

    def run_sync(self, input: State | Mapping[str, Any], *, run_id: str | None = None, deps: Any = None) -> Run[State]:
        """`run`, for code that has no event loop."""
        return block_on(self.run(input, run_id=run_id, deps=deps), "await app.run(...)")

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


def _new_id() -> str:
    # Time first, so that a store's index of ids grows at its end.
    return f"{time.time_ns() >> 20:011x}{os.urandom(8).hex()}"


def _checked_id(run_id: object) -> str:
    if not isinstance(run_id, str) or not 0 < len(run_id) <= MAX_ID_LENGTH or not run_id.isprintable():
        raise BadInput(f"A run_id is printable text of 1 to {MAX_ID_LENGTH} characters, not {run_id!r:.80}.")
    return run_id
