"""The idempotency keys of write nodes: one workflow for each, shared by all the graphs of a namespace.

A workflow takes its updates one at a time, so only one caller is ever told that a key is new. It stays open for good,
since Temporal forgets a closed one after the namespace's retention period.
"""

import asyncio
import contextlib
import hashlib
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client, WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import TemporalError
from temporalio.worker import Worker

from fanin.stores.rows import Intention, Settlement
from fanin.tracing.records import Intent

from .errors import HostError
from .messages import KEY

QUEUE = "fanin.keys"
"""Every worker serves it, so a key outlives the graph that first used it."""

MAX_EVENTS = 1000


@dataclass
class Write:
    digest: str = ""
    step: str = ""
    status: str = "failed"
    external_id: str | None = None


@workflow.defn(name=KEY, sandboxed=False)
class KeyWorkflow:
    @workflow.init
    def __init__(self, write: Write) -> None:
        self._write = write

    @workflow.run
    async def run(self, write: Write) -> None:
        await workflow.wait_condition(lambda: workflow.info().get_current_history_length() > MAX_EVENTS)
        workflow.continue_as_new(self._write)

    @workflow.update
    def intend(self, wanted: Write) -> Write:
        known = self._write
        digest = wanted.digest if known.step in ("", wanted.step) else known.digest
        if known.status == "failed" and digest == wanted.digest:
            self._write = Write(digest, wanted.step, "unknown")
            return Write(digest, status="new")
        return Write(digest, status=known.status, external_id=known.external_id)

    @workflow.update
    def settle(self, outcome: Write) -> Write:
        if self._write.status != "confirmed":
            self._write.status, self._write.external_id = outcome.status, outcome.external_id
        return self._write


class _Shared:
    worker: Worker
    running: asyncio.Task[None]

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.users = 0


_shared: weakref.WeakKeyDictionary[Client, _Shared] = weakref.WeakKeyDictionary()


@contextlib.asynccontextmanager
async def serving(client: Client, sticky: timedelta) -> AsyncIterator[None]:
    """The SDK allows a client one worker on a queue, so all its graphs share that of the keys."""
    shared = _shared.setdefault(client, _Shared())
    async with shared.lock:
        if not shared.users:
            shared.worker = Worker(
                client, task_queue=QUEUE, workflows=[KeyWorkflow], sticky_queue_schedule_to_start_timeout=sticky
            )
            shared.running = asyncio.create_task(shared.worker.run())
        shared.users += 1
    try:
        yield
    finally:
        async with shared.lock:
            shared.users -= 1
            if not shared.users:
                worker, running = shared.worker, shared.running
                del shared.worker, shared.running
                stopping = asyncio.create_task(worker.shutdown())
                try:
                    await running
                finally:  # A worker that could not start never reports its shutdown.
                    stopping.cancel()


async def commit(client: Client, write: Intention | Settlement) -> None:
    if isinstance(write, Settlement):
        await _update(client, write.key, "settle", Write(status=write.status, external_id=write.external_id))
        return
    found = await _update(client, write.key, "intend", Write(write.digest, write.step))
    write.found_digest = found.digest
    if found.status == "new":
        write.found = Intent("new", None)
    else:
        write.found = Intent("confirmed" if found.status == "confirmed" else "unknown", found.external_id)


async def _update(client: Client, key: str, name: str, write: Write) -> Write:
    start = WithStartWorkflowOperation(
        KeyWorkflow.run,
        Write(),
        id=f"{KEY}/{hashlib.sha256(key.encode()).hexdigest()}",
        task_queue=QUEUE,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
    )
    try:
        found: Write = await client.execute_update_with_start_workflow(
            name, write, start_workflow_operation=start, result_type=Write
        )
    except TemporalError as error:
        if isinstance(error.__cause__, asyncio.CancelledError):  # The SDK turns the cancel of an update into an error.
            raise asyncio.CancelledError from None
        raise HostError(f"Temporal did not commit the state of an outside write: {error}") from error
    return found
