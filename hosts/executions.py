"""Reads a run's log from the executions of its workflow, and starts new ones."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterator, Sequence
from typing import NamedTuple

from temporalio.api.common.v1 import Payload
from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowHandle,
    WorkflowHistoryEventFilterType,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import ApplicationError, TemporalError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from fanin.errors import NotFound
from fanin.workers import outlast

from .errors import HostError
from .messages import RUN, Log, unpack

MAX_TRIES = 2
"""Of one workflow task. Temporal itself tries for ever, and tells no caller."""
FIRST_LOOK, RAREST_LOOK = 1.0, 60.0
"""Seconds between a waiting caller's looks at that."""

_WAKING = ("workflow_execution_update_accepted_event_attributes", "timer_fired_event_attributes")


class Found(NamedTuple):
    log: Log
    execution: str | None
    """The one that is open."""


class Executions:
    """Of one run."""

    def __init__(self, client: Client, graph: str, run_id: str) -> None:
        self._client = client
        self._run_id = run_id
        self._id = f"{graph}/{run_id}"
        context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=self._id)
        self._converter = client.data_converter.with_context(context)

    def handle(self, execution: str | None) -> WorkflowHandle[object, object]:
        return self._client.get_workflow_handle(self._id, run_id=execution)

    async def start(self, data: bytes, task_queue: str, *, after_failure: bool = False) -> str | None:
        """Gives the new execution, or None if the run has one already."""
        policies = WorkflowIDReusePolicy
        policy = policies.ALLOW_DUPLICATE_FAILED_ONLY if after_failure else policies.REJECT_DUPLICATE
        with self.explaining(), contextlib.suppress(WorkflowAlreadyStartedError):
            handle = await self._client.start_workflow(
                RUN, data, id=self._id, task_queue=task_queue, id_reuse_policy=policy
            )
            return handle.result_run_id
        return None

    async def latest(self, *, ask: bool = False) -> Found:
        """Of a run that is running, the log as its execution began; or with `ask`, as a worker has it now."""
        with self.explaining():
            described = await self.handle(None).describe()
            if described.status is not WorkflowExecutionStatus.RUNNING:
                return await self._outcome(described.run_id)
            handle = self.handle(described.run_id)
            events = handle.fetch_history_events(page_size=50)
            log = await self._log((await anext(events)).workflow_execution_started_event_attributes.input.payloads)
            if log.status == "paused":
                async for event in events:
                    if event.WhichOneof("attributes") in _WAKING:
                        log.status = "running"
                        break
            if ask and log.status == "running":
                log = unpack(await handle.query("log", result_type=bytes))
            return Found(log, described.run_id)

    async def follow(self, execution: str | None, *, pauses: bool = True) -> Log:
        """Wait until the run ends, or `pauses` anew."""
        with self.explaining():
            while True:
                log, execution = await self._outcome(execution)
                if execution is None or (pauses and log.status == "paused"):
                    return log

    async def closed(self, execution: str | None) -> None:
        with self.explaining():
            await self._outcome(execution)

    async def answer(self, execution: str, update: bytes) -> bool:
        """Gives whether the run was still waiting."""
        with contextlib.suppress(NotFound), self.explaining(), contextlib.suppress(WorkflowUpdateFailedError):
            await self._unless_stuck(execution, self.handle(execution).execute_update("answer", update))
            return True
        return False

    async def _outcome(self, execution: str | None) -> Found:
        closing = WorkflowHistoryEventFilterType.CLOSE_EVENT
        events = self.handle(execution).fetch_history_events(wait_new_event=True, event_filter_type=closing)
        event = await self._unless_stuck(execution, anext(events))
        if event.HasField("workflow_execution_completed_event_attributes"):
            return Found(await self._log(event.workflow_execution_completed_event_attributes.result.payloads), None)
        if event.HasField("workflow_execution_continued_as_new_event_attributes"):
            continued = event.workflow_execution_continued_as_new_event_attributes
            return Found(await self._log(continued.input.payloads), continued.new_execution_run_id)
        reason = event.workflow_execution_terminated_event_attributes.reason
        if event.HasField("workflow_execution_failed_event_attributes"):
            failure = event.workflow_execution_failed_event_attributes.failure
            error = await self._converter.decode_failure(failure)
            if isinstance(error, ApplicationError) and error.details:
                return Found(unpack(error.details[0]), None)
            reason = str(error)
        raise HostError(f"Temporal has ended run {self._run_id!r} without an outcome: {reason or 'no reason given'}")

    async def _unless_stuck[T](self, execution: str | None, waiting: Awaitable[T]) -> T:
        task, pause, tries = asyncio.ensure_future(waiting), FIRST_LOOK, None
        try:
            while not (await asyncio.wait([task], timeout=pause))[0]:
                described = await self.handle(execution).describe()
                before, tries = tries, described.raw_description.pending_workflow_task.attempt
                if before is not None and tries > max(before, MAX_TRIES):  # Earlier tries may be of mended workers.
                    raise await self._stuck(execution)
                pause = min(1.5 * pause, RAREST_LOOK)
            return task.result()
        finally:
            task.cancel()
            await outlast([task])
            task.cancelled() or task.exception()  # The SDK turns the cancel of an update into an error.

    async def _stuck(self, execution: str | None) -> HostError:
        reason, frames = "They gave no answer in time.", ""
        async for event in self.handle(execution).fetch_history_events():
            if event.HasField("workflow_task_failed_event_attributes"):
                failure = event.workflow_task_failed_event_attributes.failure
                reason, frames = str(await self._converter.decode_failure(failure)), failure.stack_trace
        error = HostError(
            f"Run {self._run_id!r} is stuck: its workers keep failing to run its workflow. {reason} A reducer or a"
            " validator may take over two seconds, or the graph may have changed. The run goes on once they are mended."
        )
        if frames:
            error.add_note(f"On its worker:\n{frames.rstrip()}")
        return error

    async def _log(self, payloads: Sequence[Payload]) -> Log:
        [data] = await self._converter.decode(payloads, [bytes])
        return unpack(data)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except TemporalError as error:
            if isinstance(error, RPCError) and error.status is RPCStatusCode.NOT_FOUND and not _of_namespace(error):
                raise NotFound(f"Temporal has no run {self._run_id!r}: {error}") from None
            raise HostError(f"A request to Temporal about run {self._run_id!r} failed: {error}") from error


def _of_namespace(error: RPCError) -> bool:
    return any(detail.Is(NamespaceNotFoundFailure.DESCRIPTOR) for detail in error.grpc_status.details)
