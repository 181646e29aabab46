"""One graph's runs in a store."""

from __future__ import annotations

import hashlib
from typing import Any

from . import hints
from .errors import GraphError, NotFound, StoreError
from .plan import Plan
from .reading import Reading
from .recorder import Recorder
from .shaping import shape_of
from .stores.codec import Codec, encode, storable
from .stores.commits import Journal
from .stores.store import GraphRow, NewRun, Store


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
        self.codec = Codec(hints.classes([*(member.declared for member in plan.family), *types]))
        shape = encode(shape_of(plan))
        self._graph = GraphRow(plan.name, int.from_bytes(hashlib.sha256(shape).digest()[:8], signed=True), shape)

    def begin(self, run_id: str, defaults: dict[str, Any], writes: dict[str, Any]) -> Recorder:
        recorder = Recorder(Journal(self.store, 0, 0, NewRun(run_id, self._graph)), self.codec, run_id)
        recorder.begin(defaults, writes)
        return recorder

    async def load(self, run_id: str) -> Reading:
        stored = await self.store.load(run_id)
        if stored is None:
            raise NotFound(f"The store has no run {run_id!r}.")
        if stored.graph != self.plan.name:
            raise StoreError(f"Run {run_id!r} belongs to the graph {stored.graph!r}, not to {self.plan.name!r}.")
        return Reading(stored, self.plan, self.codec)
