"""The workflow of a run.

A run is its log, the same that a store would hold. Each execution of the workflow is given the log, brings a scheduler
to where it ends, drives that on, and hands the longer log over: as its outcome if the run has ended, or else to the
next execution. It does so when the run pauses, so that clients learn of that from Temporal alone, and when its history
has grown long, after the steps under way have finished.
"""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from fanin import questions
from fanin.errors import FaninError, GraphChanged, RunFailed
from fanin.execution import Execution
from fanin.failures import MAX_TEXT, failure_of
from fanin.lifecycle import LiveRun
from fanin.past import Past
from fanin.stores.codec import encode
from fanin.stores.entries import End
from fanin.tracing.errors import describe

from .dispatch import Dispatch
from .driving import Driver
from .errors import TooLarge
from .hosted import Hosted
from .messages import RUN, Answers, Call, Failed, Log, compressed, decode, pack, unpack
from .tasks import reaches, see_through

SETTINGS = "fanin.settings"
"""The name of the worker's function that gives the graph, and how long a step may go without a heartbeat."""

LONG_LOG = 5000
"""Past this many entries, a timer parts reading a log from replaying it, lest the SDK take the two for a deadlock."""


@workflow.defn(name=RUN, sandboxed=False)
class RunWorkflow:
    @workflow.init
    def __init__(self, data: bytes) -> None:
        settings: tuple[Hosted, timedelta] = workflow.extern_functions()[SETTINGS]()
        self._hosted, lost_after = settings
        self._given = data
        self._log = unpack(data)
        self._dispatch = Dispatch(self._hosted.codec, lost_after)

    @workflow.run
    async def run(self, data: bytes) -> bytes:
        log = self._log
        try:
            if log.status != "cancelled":
                await self._go_on()
        except asyncio.CancelledError:
            log.status = "cancelled"
            log.entries.append(encode(End("cancelled")))
        except RunFailed as error:
            log.status = "failed"
            log.failed = Failed(
                str(error)[:MAX_TEXT],
                error.node,
                error.step_id,
                failure_of(error if error.__cause__ is None else error.__cause__),
            )
        except (FaninError, TimeoutError) as error:
            _fail(log, error)
        try:
            data = pack(log)
        except TooLarge as error:
            log = unpack(data)  # The steps of this execution are what does not fit.
            _fail(log, error)
            data = compressed(log)
        if log.failed is not None:
            # A payload codec does not encrypt a failure's message, so that holds none of the error's text.
            summary = f"{log.failed.cause.lineage[0][1]} at {log.failed.step_id or 'no step'}"
            raise ApplicationError(summary, data, type=RunFailed.__name__, non_retryable=True)
        if log.status in ("running", "paused"):
            workflow.continue_as_new(data)
        return data

    async def _go_on(self) -> None:
        log, hosted = self._log, self._hosted
        if log.digest != hosted.graph.digest:
            raise GraphChanged(
                f"The worker on {workflow.info().task_queue!r} has another version of the graph than the run."
                " Give each version its own task_queue."
            )
        if log.status == "paused":
            await self._wait(hosted.read(log, {}).past)
        elif log.call.began is None:  # The wait for a worker counts toward the timeout.
            log.call.began = workflow.info().workflow_start_time.timestamp()
            if log.call.timeout is not None and workflow.time() - log.call.began > log.call.timeout:
                raise TimeoutError(f"No worker took it within its timeout of {log.call.timeout:g} s.")
        run = _HostedRun(hosted, log, self._dispatch)
        going = asyncio.ensure_future(run.go_on())
        await see_through(going, run.cancel)
        going.result()

    async def _wait(self, past: Past) -> None:
        """Until a question is answered, or expires."""
        log = self._log
        due = min((ask.deadline for _, _, ask in past.waiting() if ask.deadline is not None), default=None)
        await reaches(due, unless=lambda: log.status != "paused")
        if log.status == "paused":
            recorder = self._hosted.recorder(log.entries)
            recorder.resumed({}, {})
            questions.close(past, recorder, log.run_id, questions.NO_ANSWER, None, max(due or 0, workflow.time()))
            log.status, log.call = "running", Call(span=log.call.span)

    @workflow.update
    def answer(self, data: bytes) -> None:
        answers = decode(data, Answers, self._hosted.codec)
        self._log.entries += answers.entries
        self._log.status, self._log.call = "running", answers.call

    @answer.validator
    def _check_answer(self, data: bytes) -> None:
        position = decode(data, Answers, self._hosted.codec).position
        if self._log.status != "paused" or position != len(self._log.entries):
            raise ApplicationError("The run has gone on.")

    @workflow.query
    def log(self) -> bytes:
        try:
            return pack(self._log)
        except TooLarge:
            return self._given

    @workflow.query
    def view(self, name: str) -> bytes:
        return self._dispatch.views[name]


def _fail(log: Log, error: Exception) -> None:
    log.status = "failed"
    log.failed = Failed(f"Run {log.run_id!r} failed: {error}", None, None, failure_of(error))
    log.entries.append(encode(End("failed", describe(error))))


class _HostedRun(LiveRun):
    def __init__(self, hosted: Hosted, log: Log, dispatch: Dispatch) -> None:
        super().__init__(hosted.app, log.run_id, None, log.call.timeout)
        self._hosted, self._log, self._dispatch = hosted, log, dispatch
        self.loop = asyncio.get_running_loop()
        self.recorder = hosted.recorder(log.entries)
        self.trace_id = log.call.span[0] if log.call.span else None

    async def go_on(self) -> None:
        log = self._log
        past = self._hosted.read(log, self.watched).past
        assert past.base is not None
        self.usage = past.usage()
        if len(log.entries) > LONG_LOG:
            await workflow.sleep(0.001)
        log.call.began = log.call.began or workflow.time()
        self.queued = min(workflow.time() - log.call.began, (log.call.timeout or 0) - 0.001)
        run = await self._run(past.base, past.start.writes, past, 0)
        if run.status == "stopped":
            log.entries.pop()  # Its end: the next execution goes straight on.
        else:
            log.status = run.status

    def _execution(self) -> Execution:
        return Driver(self, self.app.plan, self._hosted, self._log, self._dispatch)
