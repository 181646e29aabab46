"""Starts, awaits and answers runs. It checks inputs and answers itself, and runs no node."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import anyio
import temporalio.client

from fanin import questions, starting
from fanin.app import App, run_id_from
from fanin.errors import BadAnswer, BadInput, CannotResume, NotFound, RunBusy, RunFailed
from fanin.failures import error_of
from fanin.lifecycle import LiveRun
from fanin.memo import fingerprint
from fanin.quantities import Seconds, seconds
from fanin.questions import NO_ANSWER
from fanin.run import Run
from fanin.stores.codec import encode
from fanin.stores.entries import End
from fanin.stores.rows import checked_name
from fanin.tracing.spans import Spans, tracer_of

from .errors import HostError
from .executions import Executions, Found
from .hosted import Hosted
from .messages import Answers, Call, Log, checked, pack
from .spans import id_of

OVERTIME = 10.0
"""Seconds past a run's timeout that its caller waits for a worker to report it."""


class Client[State]:
    """The runs of a graph on Temporal. `task_queue` is that of its workers, by default the graph's name.

    A run belongs to Temporal: it goes on when its caller leaves.
    """

    def __init__(self, app: App[State], client: temporalio.client.Client, *, task_queue: str | None = None) -> None:
        self._hosted = Hosted(app, task_queue)
        self._client = client

    async def run(
        self,
        input: State | Mapping[str, Any],
        *,
        run_id: str | None = None,
        thread: str | None = None,
        timeout: Seconds | None = None,
    ) -> Run[State]:
        """Run the graph until it is done, paused or cancelled. Raises `RunFailed`, also at `timeout`.

        A `run_id` that Temporal knows is awaited, continued if it has failed, or its result returned.
        """
        if thread is not None:
            _refuse("A thread", "Pass the state of its last run as input")
        live = LiveRun(self._hosted.app, run_id_from(run_id), None, timeout)
        with self._calling(live) as call, self._patience(live):
            found = await self._start(live, input, call)
            if found.log.status == "failed":
                found = await self._resume(found, call, NO_ANSWER, None)
            return await self._result(live, found)

    async def start(
        self, input: State | Mapping[str, Any], *, run_id: str | None = None, timeout: Seconds | None = None
    ) -> str:
        """Start a run unless Temporal knows it, and give its id."""
        live = LiveRun(self._hosted.app, run_id_from(run_id), None, timeout)
        with self._calling(live) as call, self._patience(live):
            await self._start(live, input, call)
        return live.id

    async def wait(self, run_id: str, *, past_questions: bool = False) -> Run[State]:
        """Wait as `run` does. With `past_questions`, a pause does not end the wait."""
        executions = self._executions(run_id)
        log, execution = await executions.latest()
        if execution is not None and (past_questions or log.status != "paused"):
            log = await executions.follow(execution, pauses=not past_questions)
        return self._unless_failed(log)

    async def resume(
        self,
        run_id: str,
        *,
        answer: Any = NO_ANSWER,
        answers: Mapping[str, Any] | None = None,
        timeout: Seconds | None = None,
    ) -> Run[State]:
        """Continue a run that is paused or has failed. `answer` is for its one open question, `answers` are by id."""
        executions = self._executions(run_id)
        live = LiveRun(self._hosted.app, run_id, None, timeout)
        with self._calling(live) as call, self._patience(live):
            before = await executions.latest()
            found = await self._resume(before, call, answer, answers)
            run = await self._result(live, found)
        if found is not before and live.refusals:
            raise BadAnswer(" ".join(live.refusals))
        return run

    async def get(self, run_id: str) -> Run[State]:
        """A run as it stands. Raises `NotFound`. Only for one that is running must a worker be up."""
        return self._read((await self._executions(run_id).latest(ask=True)).log)

    async def state_at(self, run_id: str, step_id: str) -> State:
        """The state just after one step."""
        log, _ = await self._executions(run_id).latest(ask=True)
        state: State = self._hosted.read(log, {}).state_at(step_id)
        return state

    async def cancel(self, run_id: str) -> Run[State]:
        """End a run for good, and wait until its steps have stopped. One that is done stays done."""
        executions = self._executions(run_id)
        log, execution = await executions.latest()
        while log.status not in ("done", "cancelled"):
            if execution is None:
                log.status, log.failed = "cancelled", None
                log.entries.append(encode(End("cancelled")))
                execution = await executions.start(pack(log), self._hosted.task_queue, after_failure=True)
            else:
                with contextlib.suppress(NotFound), executions.explaining():  # It has just closed.
                    await executions.handle(execution).cancel()
            # An execution may hand over before it hears of the cancel.
            await executions.closed(execution)
            log, execution = await executions.latest()
        return self._read(log)

    def stream(self, *arguments: Any, **options: Any) -> NoReturn:
        _refuse("A stream", "Follow the run with get(), or by its trace")

    def fork(self, *arguments: Any, **options: Any) -> NoReturn:
        _refuse("A fork", "Start a new run from state_at()")

    async def _start(self, live: LiveRun, given: Any, call: Call) -> Found:
        hosted = self._hosted
        prepared = starting.prepare(live, given, None, {})
        log = Log(live.id, hosted.graph.digest, hosted.graph.shape, [], call=call)
        starting.begin(hosted.recorder(log.entries), prepared, hosted.plan.version)
        checked(log.entries[0], "The input")
        executions = self._executions(live.id)
        if (execution := await executions.start(pack(log), hosted.task_queue)) is not None:
            return Found(log, execution)
        found = await executions.latest()
        if fingerprint(prepared.writes) != fingerprint(hosted.read(found.log, {}).input):
            raise BadInput(f"Temporal already has a run {live.id!r}, with another input. Choose another run_id.")
        return found

    async def _resume(self, found: Found, call: Call, answer: Any, answers: Mapping[str, Any] | None) -> Found:
        """Gives `found` itself if there is nothing to go on with."""
        log, execution = found
        if log.status == "running":
            raise RunBusy(f"Run {log.run_id!r} is running. Wait for it with wait().", log.run_id)
        if log.status == "cancelled":
            raise CannotResume(f"Run {log.run_id!r} was cancelled, and cannot be resumed.")
        entries: list[bytes] = []
        recorder, executions = self._hosted.recorder(entries), self._executions(log.run_id)
        recorder.resumed({}, {})
        closed = questions.close(self._hosted.read(log, {}).past, recorder, log.run_id, answer, answers)
        if log.status == "done" or (log.status == "paused" and not closed):
            return found
        update = checked(encode(Answers(len(log.entries), entries, call)), "The answer")
        log = Log(log.run_id, log.digest, log.shape, log.entries + entries, call=call)
        data = pack(log)
        if execution is None:
            execution = await executions.start(data, self._hosted.task_queue, after_failure=True)
        elif not await executions.answer(execution, update):
            execution = None
        if execution is None:
            raise RunBusy(f"Run {log.run_id!r} has just been taken by another caller.", log.run_id)
        return Found(log, execution)

    async def _result(self, live: LiveRun, found: Found) -> Run[State]:
        log = await self._executions(live.id).follow(found.execution) if found.log.status == "running" else found.log
        live.refusals, live.result = tuple(log.call.refusals), self._read(log)
        return self._unless_failed(log, live.result)

    def _unless_failed(self, log: Log, run: Run[State] | None = None) -> Run[State]:
        run = run or self._read(log)
        if (failed := log.failed) is not None:
            raise RunFailed(failed.message, run, failed.node, failed.step_id) from error_of(failed.cause)
        return run

    def _read(self, log: Log) -> Run[State]:
        return self._hosted.read(log, {}).run()

    def _executions(self, run_id: str) -> Executions:
        return Executions(self._client, self._hosted.plan.name, checked_name("run_id", run_id))

    @contextlib.contextmanager
    def _patience(self, live: LiveRun) -> Iterator[None]:
        with anyio.move_on_after(None if live.timeout is None else seconds(live.timeout) + OVERTIME) as waiting:
            yield
        if waiting.cancelled_caught:
            raise HostError(
                f"Run {live.id!r} is past its timeout, and no worker has reported on it."
                f" Check that one serves the task queue {self._hosted.task_queue!r}, and read its log."
            )

    @contextlib.contextmanager
    def _calling(self, live: LiveRun) -> Iterator[Call]:
        """The run's span, which is the parent of the workers' spans, lasts as long as this call."""
        call = Call(None if live.timeout is None else seconds(live.timeout))
        if (tracer := tracer_of(live.app.tracer_provider)) is None:
            yield call
            return
        spans = Spans(tracer, live.graph, live.id, live.app.trace_values, live.redactor)
        call.span, failure = id_of(spans.run.get_span_context()) if spans.trace_id else None, None
        try:
            yield call
        except RunFailed as error:
            failure, spans.redactor = error.__cause__, error.run.redactor
            raise
        finally:
            if live.result is not None:
                spans.usage(spans.run, live.result.usage)
            spans.end("running" if live.result is None else live.result.status, failure)


def _refuse(feature: str, instead: str) -> NoReturn:
    raise BadInput(f"{feature} is not available on Temporal. {instead}, or use a store.")
