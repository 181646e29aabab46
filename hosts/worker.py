"""A process's share of the work: Temporal's workers for one graph."""

import asyncio
import contextlib
from datetime import timedelta
from typing import Any, Self

import temporalio.client
import temporalio.worker
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError

from fanin.app import App
from fanin.errors import BadInput
from fanin.quantities import Seconds, is_count, is_duration, seconds
from fanin.tracing.names import nearest

from . import keys
from .errors import HostError
from .hosted import Hosted, queue_of
from .performing import HEARTBEAT, Performer
from .workflow import SETTINGS, RunWorkflow

LOST_AFTER = 10.0


class Worker:
    """Serves a graph for the length of an `async with` block. Raises `GraphError` if Temporal cannot host it.

    It takes the workflows and steps on `task_queue`, by default the graph's name. With `only`, it takes instead the
    steps of the nodes that name that task queue. Nodes find `deps` in `ctx.deps`. It performs up to `slots` steps at
    once. A step with no heartbeat for `lost_after` seconds goes to another worker. So does one that is still running
    `grace` seconds after the block is left.
    """

    def __init__(
        self,
        app: App[Any],
        client: temporalio.client.Client,
        *,
        deps: Any = None,
        task_queue: str | None = None,
        only: str | None = None,
        slots: int = 100,
        lost_after: Seconds = LOST_AFTER,
        grace: Seconds = 10.0,
    ) -> None:
        hosted = Hosted(app, task_queue)
        named = {node.task_queue for plan in app.plan.family for node in plan.nodes if node.task_queue}
        if only is not None and only not in named:
            raise BadInput(f"No node of {app.name!r} has the task_queue {only!r}. {nearest(only, sorted(named))}")
        if not is_count(slots):
            raise BadInput(f"A worker's slots are a whole number from 1, not {slots!r}.")
        if not is_duration(lost_after) or seconds(lost_after) < 2 or not is_duration(grace, zero=True):
            raise BadInput("A worker's lost_after is a number of seconds from 2, and its grace one from 0.")
        self.task_queue = queue_of(hosted.task_queue, only)
        self._client = client
        self._sticky = timedelta(seconds=seconds(lost_after) / 2)
        """How long a workflow waits for the worker that has it in memory."""
        self._options = temporalio.worker.WorkerConfig(
            client=client,
            task_queue=self.task_queue,
            workflows=[RunWorkflow] if only is None else [],
            activities=[Performer(hosted, client, deps).perform],
            interceptors=[_Settings(hosted, timedelta(seconds=seconds(lost_after)))],
            sticky_queue_schedule_to_start_timeout=self._sticky,
            max_concurrent_activities=slots,
            max_heartbeat_throttle_interval=HEARTBEAT,
            graceful_shutdown_timeout=timedelta(seconds=seconds(grace)),
        )
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        namespace = self._client.namespace
        try:
            await self._client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
        except RPCError as error:
            raise HostError(f"Temporal's namespace {namespace!r} cannot be used: {error}") from error
        async with contextlib.AsyncExitStack() as stack:
            # The keys stop last: a step that is finishing may need them.
            await stack.enter_async_context(keys.serving(self._client, self._sticky))
            await stack.enter_async_context(temporalio.worker.Worker(**self._options))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await self._stack.__aexit__(*exception)

    async def run(self) -> None:
        """Serve until cancelled."""
        async with self:
            await asyncio.Event().wait()


async def replay(app: App[Any], history: temporalio.client.WorkflowHistory, **options: Any) -> None:
    """Check that `app` takes the course of a recorded execution, and raise Temporal's error if not. No node runs.

    `options`, such as `data_converter`, are those of Temporal's `Replayer`.
    """
    settings = _Settings(Hosted(app, None), timedelta(seconds=LOST_AFTER))
    replayer = temporalio.worker.Replayer(workflows=[RunWorkflow], interceptors=[settings], **options)
    await replayer.replay_workflow(history)


class _Settings(temporalio.worker.Interceptor):
    """Temporal makes a workflow from its class alone. This is how a worker tells it of the graph."""

    def __init__(self, hosted: Hosted, lost_after: timedelta) -> None:
        self._settings = hosted, lost_after

    def workflow_interceptor_class(self, input: temporalio.worker.WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[SETTINGS] = lambda: self._settings
