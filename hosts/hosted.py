"""A graph as the client, the workflow and the activities all know it."""

import asyncio
from collections.abc import Iterator
from typing import Any

from fanin.app import App
from fanin.archive import codec_of, row_of
from fanin.errors import BadInput, GraphError
from fanin.frozen import Watched
from fanin.reading import Reading
from fanin.recorder import Recorder
from fanin.stores.commits import Journal
from fanin.stores.rows import Change, GraphRow, StoredRun, checked_name
from fanin.tracing.records import RunInfo

from .messages import Log


class Hosted:
    def __init__(self, app: App[Any], task_queue: str | None) -> None:
        if not isinstance(app, App):
            raise BadInput(f"Temporal hosts what a graph's compile() returns, not a {type(app).__name__}.")
        if problems := list(_refusals(app)):
            raise GraphError(problems)
        self.app = app.using(store=None)
        self.plan = app.plan
        self.codec = codec_of(app.plan)
        self.graph = row_of(app.plan)
        self.task_queue = app.name if task_queue is None else checked_name("task_queue", task_queue)

    def read(self, log: Log, watched: Watched) -> Reading:
        info = RunInfo(log.run_id, self.plan.name, None, log.status, 0.0, 0.0)
        graph = GraphRow(self.plan.name, log.digest, log.shape)
        stored = StoredRun(0, info, graph, None, None, False, log.entries, len(log.entries))
        return Reading(stored, self.plan, self.codec, watched, {})

    def recorder(self, entries: list[bytes]) -> Recorder:
        """One that adds to `entries`."""
        return Recorder(Notebook(entries), self.codec)


class Notebook(Journal):
    """A journal with no store behind it: Temporal's history is what makes its entries durable."""

    def __init__(self, entries: list[bytes]) -> None:
        self.pending = Change(entries)
        self.error = None
        self._done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._done.set_result(None)

    def push(self) -> None:
        pass

    def committed(self) -> asyncio.Future[None]:
        return self._done


def queue_of(graph_queue: str, node_queue: str | None) -> str:
    """A node's queue lies under its graph's, since a worker serves one graph."""
    return graph_queue if node_queue is None else f"{graph_queue}/{node_queue}"


def _refusals(app: App[Any]) -> Iterator[str]:
    per_process = "which counts in one process and so cannot hold on Temporal"
    if app.limit is not None:
        yield f"{app.name!r} was compiled with a Limit, {per_process}. Apply it where runs are started."
    if app.hooks is not None:
        yield f"{app.name!r} has Hooks, which cannot follow a run over Temporal's workers. Use it without them."
    for plan in app.plan.family:
        if plan.leaders is not None:
            yield f"{plan.name!r} has undeclared targets, which Temporal cannot host. Build it with fanin.StateGraph."
        for node in plan.nodes:
            if node.limit is not None:
                yield f"{node.name!r} has a Limit, {per_process}. Give it a task_queue, and set its workers' slots."
