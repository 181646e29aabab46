"""One graph's runs in a store."""

import contextlib
import hashlib
from collections.abc import Mapping

from . import hints
from .errors import BadInput, BadWrite, GraphError, NotFound, RunBusy, StoreError
from .frozen import Watched, freeze
from .plan import Plan
from .reading import Reading, explaining
from .recorder import Recorder
from .schema import Writes
from .shaping import shape_of
from .stores.codec import Codec, encode, storable
from .stores.commits import Journal
from .stores.entries import End
from .stores.rows import GraphRow, NewRun, StoredThread
from .stores.store import Store
from .tracing.records import RunInfo, RunStatus

SNAPSHOT_EVERY = 4
"""After this many turns a thread's state is stored whole, in place of the last time, so that a turn reads few runs."""

_SUPERSEDED: tuple[RunStatus, ...] = ("failed", "stopped")


class Archive:
    def __init__(self, store: Store, plan: Plan) -> None:
        types = [cls for member in plan.family for cls in member.types]
        problems = [
            f"types= takes dataclasses, pydantic models, enums and named tuples, not {cls!r}."
            for cls in types
            if not storable(cls)
        ]
        if not isinstance(store, Store):
            problems.append(f"store= takes a store, such as SQLiteStore('runs.db'), not {store!r}.")
        if problems:
            raise GraphError(problems)
        self.store = store
        self.plan = plan
        self.codec = codec_of(plan)
        self.graph = row_of(plan)

    def recorder(self, key: int = 0, position: int = 0) -> Recorder:
        return Recorder(Journal(self.store, key, position), self.codec)

    async def load(
        self, run_id: str, watched: Watched, *, to_resume: bool = False, renamed: Mapping[str, str] | None = None
    ) -> Reading:
        """`to_resume`: the reading may begin at the run's mark."""
        names = {node.name for member in self.plan.family for node in member.nodes} if renamed else ()
        if renamed and not (isinstance(renamed, Mapping) and all(new in names for new in renamed.values())):
            raise BadInput(f"renamed= is a dict of a node's old name to one that the graph has now, not {renamed!r}.")
        from_mark = self.graph.digest if to_resume and not renamed else None
        return await read(self.store, run_id, self.plan, self.codec, watched, from_mark, renamed)

    async def thread(self, name: str, watched: Watched) -> tuple[StoredThread, Writes]:
        """A thread, and the state that its next run starts from."""
        thread = await self.store.load_thread(self.plan.name, name, None)
        state = _state_after(thread, self.plan, self.codec, watched)
        return thread, {field: value for field, value in state.items() if self.plan.schema.has(field)}

    def next_turn(self, run_id: str, name: str, thread: StoredThread, state: Writes) -> NewRun:
        snapshot = None
        if len(thread.since) >= SNAPSHOT_EVERY:
            with contextlib.suppress(BadWrite):  # A reducer may make what no step could store.
                snapshot = encode(self.codec.tag_fields(state))
        return NewRun(run_id, self.graph, name, thread.turns + 1, snapshot)

    async def make_way(self, name: str, latest: RunInfo | None) -> None:
        """Supersede the thread's last run if it failed or stopped. Raises RunBusy if it is still going."""
        if latest is None or latest.status in ("done", "cancelled"):
            return
        entry = encode(End(latest.status, superseded=True))
        if latest.status not in _SUPERSEDED or not await self.store.close_run(latest.id, entry, _SUPERSEDED, None):
            doing = "paused" if latest.status == "paused" else "running, or has crashed"
            raise RunBusy(f"Run {latest.id!r} of the thread {name!r} is {doing}. Resume or cancel it first.", latest.id)

    async def cancel(self, run_id: str) -> None:
        await self.store.close_run(run_id, encode(End("cancelled")), ("running", "paused", *_SUPERSEDED), "cancelled")


def codec_of(plan: Plan) -> Codec:
    types = [cls for member in plan.family for cls in member.types]
    return Codec(hints.classes([*(member.declared for member in plan.family), *types]))


def row_of(plan: Plan) -> GraphRow:
    shape = encode(shape_of(plan))
    return GraphRow(plan.name, int.from_bytes(hashlib.sha256(shape).digest()[:8], signed=True), shape)


async def read(
    store: Store,
    run_id: str,
    plan: Plan | None,
    codec: Codec,
    watched: Watched,
    from_mark: int | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Reading:
    stored = await store.load(run_id, from_mark)
    if stored is None:
        raise NotFound(f"The store has no run {run_id!r}.")
    info = stored.info
    if plan is not None and info.graph != plan.name:
        raise StoreError(f"Run {run_id!r} belongs to the graph {info.graph!r}, not to {plan.name!r}.")
    inherited = {}
    if info.thread is not None and stored.mark is None and stored.turn != 1:
        inherited = _state_after(await store.load_thread(info.graph, info.thread, stored.turn), plan, codec, watched)
    return Reading(stored, plan, codec, watched, inherited, renamed)


def _state_after(thread: StoredThread, plan: Plan | None, codec: Codec, watched: Watched) -> Writes:
    with explaining("The thread"):
        stored = {} if thread.snapshot is None else codec.decode(thread.snapshot)
        state = {name: freeze(value, name, watched) for name, value in stored.items()}
    for run in thread.since:
        state = Reading(run, plan, codec, watched, state).past.scope().values()
    return state
