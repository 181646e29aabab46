"""The ways into a run: with a new input, from the store, or as a fork. Each makes it ours, or says whose it is."""

import contextlib
from collections.abc import Hashable, Mapping
from time import perf_counter, time
from typing import Any, NamedTuple

from . import questions
from .changes import reconcile
from .errors import BadInput, BadWrite, CannotResume, NotFound, RunBusy
from .execution import Execution
from .forks import forked
from .lifecycle import LiveRun
from .limit import Lane, Limit
from .memo import fingerprint
from .quantities import seconds
from .reading import Reading
from .recorder import Recorder
from .run import Run
from .schema import Values, Writes
from .steps import Suspended
from .stores.commits import Refused
from .stores.rows import NewRun, Standing, StoredThread, checked_name
from .tracing.names import listed
from .tracing.records import Usage


class Input(NamedTuple):
    defaults: Writes
    writes: Writes
    base: Values
    thread: StoredThread | None
    inherited: Writes
    whole: bool = False


async def start(live: LiveRun, given: Any, thread: str | None, named: bool) -> Run[Any]:
    """`named`: the caller chose the run's id, so the store may know it."""
    app, schema = live.app, live.app.plan.schema
    prepared = prepare(live, given, None, {}) if thread is None else await _prepare_turn(live, given, thread)
    with live:
        lane = None
        if app.limit is not None:
            state = schema.apply(prepared.base, prepared.writes, live.watched)
            lane = await _enter(live, app.limit, app.limit.key(state if schema.view is None else schema.view(state)))
        try:
            if app.archive is not None:
                if app.limit is not None and thread is not None:  # The thread may have moved on in the meantime.
                    prepared = await _prepare_turn(live, given, thread)
                if known := await _create(live, prepared, thread, named):
                    return await _again(live, known, prepared.writes, thread)
            return await live.execute(prepared.base, prepared.writes)
        finally:
            if app.limit is not None and lane is not None:
                app.limit.release(lane)


async def start_turn(
    live: LiveRun, given: Any, name: str, thread: StoredThread, state: Writes, whole: bool
) -> Run[Any]:
    """For `fanin.langgraph`. With `whole`, `state` replaces the thread's, and its unfinished run is cancelled."""
    prepared = prepare(live, given, thread, state)._replace(whole=whole)
    with live:
        await _create(live, prepared, name, False)
        return await live.execute(prepared.base, prepared.writes)


async def _enter(live: LiveRun, limit: Limit, key: Hashable) -> Lane | None:
    """None if the graph is drained: then the run is only stored, to be recovered."""
    patience = None if live.timeout is None else seconds(live.timeout)
    began = perf_counter()
    try:
        return await live.unless_drained(lambda: limit.enter(key, patience))
    except Suspended:
        return None
    finally:
        live.queued = perf_counter() - began


def prepare(live: LiveRun, given: Any, thread: StoredThread | None, inherited: Writes) -> Input:
    plan = live.app.plan
    try:
        if plan.inputs is not None and isinstance(given, Mapping) and (others := given.keys() - plan.inputs):
            raise BadWrite(f"has {listed(sorted(others, key=str))}, which the graph's inputs= doesn't list.")
        defaults, writes = plan.schema.begin(given, Values(inherited), live.watched)
    except BadWrite as error:
        raise _bad_input(error) from error.__cause__
    return Input(defaults, writes, plan.schema.start({**inherited, **defaults}), thread, inherited)


def begin(recorder: Recorder, prepared: Input, version: str | None) -> None:
    defaults = dict(prepared.base) if prepared.whole else prepared.defaults
    try:
        recorder.begin(defaults, prepared.writes, version, prepared.whole)
    except BadWrite as error:
        raise _bad_input(error) from None


async def _prepare_turn(live: LiveRun, given: Any, name: str) -> Input:
    return prepare(live, given, *await live.app.stored().thread(checked_name("thread", name), live.watched))


async def _create(live: LiveRun, prepared: Input, thread: str | None, named: bool) -> Reading | None:
    """Add the run to the store, or give the one that already has its id."""
    archive = live.app.stored()
    recorder = archive.recorder()
    begin(recorder, prepared, archive.plan.version)
    new = NewRun(live.id, archive.graph)
    if thread is not None and prepared.thread is not None:
        with contextlib.suppress(NotFound):
            if named:
                return await archive.load(live.id, live.watched)
        latest = prepared.thread.latest
        if prepared.whole and latest is not None:
            await archive.cancel(latest.id)
            new = NewRun(live.id, archive.graph, thread, prepared.thread.turns + 1)
        else:
            await archive.make_way(thread, latest)
            new = archive.next_turn(live.id, thread, prepared.thread, prepared.inherited)
    recorder.journal.pending.new = new
    try:
        await live.claim(recorder)
    except Refused:
        if thread is None:
            return await archive.load(live.id, live.watched)
        latest = (await archive.store.load_thread(live.graph, thread, 1)).latest
        other = live.id if latest is None else latest.id
        raise RunBusy(f"The thread {thread!r} has just been taken by run {other!r}, or deleted.", other) from None
    return None


async def _again(live: LiveRun, reading: Reading, writes: Writes, thread: str | None) -> Run[Any]:
    if fingerprint(writes) != fingerprint(reading.input) or thread != reading.stored.info.thread:
        raise BadInput(f"The store already has a run {live.id!r}, with another input or thread. Choose another run_id.")
    if reading.stored.info.status == "cancelled":
        return await live.as_stored(reading)
    return await _go_on(live, reading)


async def resume(
    live: LiveRun,
    answer: Any = questions.NO_ANSWER,
    answers: Mapping[str, Any] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Run[Any]:
    with live:
        reading = await live.app.stored().load(live.id, live.watched, to_resume=True, renamed=renamed)
        stored = reading.stored
        if live.recovering and stored.info.status != "running" and (stored.due is None or stored.due > time()):
            raise RunBusy(f"Someone else has seen to run {live.id!r}.", live.id)
        return await _go_on(live, reading, answer, answers, renamed)


async def fork(
    live: LiveRun, source: str, at: str, update: Mapping[str, Any], renamed: Mapping[str, str] | None
) -> Run[Any]:
    archive = live.app.stored()
    stored = forked(await archive.load(source, {}, renamed=renamed), live.id, at, update, renamed, archive.codec)
    with live:
        return await _go_on(live, Reading(stored, archive.plan, archive.codec, live.watched, {}))


async def _go_on(
    live: LiveRun,
    reading: Reading,
    answer: Any = questions.NO_ANSWER,
    answers: Mapping[str, Any] | None = None,
    renamed: Mapping[str, str] | None = None,
) -> Run[Any]:
    archive, stored, past = live.app.stored(), reading.stored, reading.past
    status = stored.info.status
    if stored.owned:
        raise RunBusy(f"Run {live.id!r} is being run by another process.", live.id)
    if status == "cancelled" or reading.superseded:
        reason = "superseded by a later run of its thread" if reading.superseded else "cancelled"
        raise CannotResume(f"Run {live.id!r} was {reason}, and cannot be resumed. It can be forked.")

    # Nothing below is stored until the claim, so whatever is refused leaves the run as it was.
    is_fork = not stored.key
    recorder = archive.recorder(stored.key, 0 if is_fork else stored.position)
    if is_fork:
        recorder.journal.pending.new = NewRun(live.id, archive.graph)
        recorder.journal.pending.entries += stored.entries
    changed = status != "done" and (stored.graph.digest != archive.graph.digest or bool(renamed))
    rerouted = reconcile(reading, archive.plan, lambda plan: Execution(live, plan)) if changed else {}
    recorder.resumed(dict(renamed or {}), rerouted)
    closed = questions.close(past, recorder, live.id, answer, answers)
    recorder.journal.pending.standing = Standing("running", None, past.assignees(), archive.graph if changed else None)
    if status == "done" or (status == "paused" and not closed and not changed):
        return await live.as_stored(reading)

    live.renames = reading.renames
    live.usage = past.usage() + (Usage(*reading.mark.usage) if reading.mark else Usage())
    assert past.base is not None
    try:
        await live.claim(recorder)
    except Refused:
        if is_fork:
            raise BadInput(f"The store already has a run {live.id!r}. Choose another run_id.") from None
        raise RunBusy(f"Run {live.id!r} has just been taken by another caller.", live.id) from None
    return await live.execute(past.base, past.start.writes, past, reading.mark.steps if reading.mark else 0)


def _bad_input(error: BadWrite) -> BadInput:
    bad = BadInput(f"The input {error.args[0]}")
    for note in getattr(error, "__notes__", ()):
        bad.add_note(note)
    return bad
