"""Reading a stored run in order to show it. Its log is loaded once, so even a live run is shown as of one moment."""

from collections.abc import Sized
from contextlib import suppress
from typing import Any

import msgspec

from fanin import NotFound, Run, RunInfo, Step, Store, StoreError
from fanin.archive import read
from fanin.reading import Reading
from fanin.stores.codec import Codec
from fanin.stores.entries import Amended, Outcome
from fanin.stores.rows import StoredRun, checked_name
from fanin.tracing.records import jsonable
from fanin.tracing.redaction import Redactor
from fanin.tracing.report.shown import Shown, masked_info, masked_question, masked_steps
from fanin.tracing.shape import Shape

MAX_REPLAYS = 200
"""A route's values need the state at its step, which is replayed from the start. A long loop gets its last laps'."""
SHORT = 200


async def read_run(store: Store, run_id: str) -> Reading:
    return await read(store, checked_name("run_id", run_id), None, Codec(None), {})


async def read_listed(store: Store, info: RunInfo) -> tuple[RunInfo, bool]:
    """`info` masked, and whether the run has crashed. An id or a thread may be named after a secret."""
    redactor, crashed = Redactor(), False
    with suppress(NotFound, StoreError, msgspec.DecodeError):  # It was deleted just now, or is damaged.
        if stored := await store.load(info.id):
            crashed = _has_crashed(stored)
            if any(graph.secrets for graph in msgspec.msgpack.decode(stored.graph.shape, type=Shape)):
                redactor = (await store.get(info.id)).redactor
    return masked_info(info, redactor), crashed


def _has_crashed(stored: StoredRun) -> bool:
    return stored.info.status == "running" and not stored.owned


async def read_steps(store: Store, run_id: str) -> list[Step]:
    """Those that it ran itself, for their statuses, times and costs. It skips the earlier runs of a thread."""
    if (stored := await store.load(run_id)) is None:
        return []
    reading = Reading(stored, None, Codec(None), {}, {})
    steps = reading.run().steps
    kept = _kept(reading, steps)
    return [step for step in steps if step.id not in kept]


def _kept(reading: Reading, steps: list[Step]) -> set[str]:
    """A fork's log is a copy of another's up to its last amendment."""
    copied = max((place for place, entry in enumerate(reading.entries) if isinstance(entry, Amended)), default=0)
    ended = {(entry.id, entry.started) for entry in reading.entries[:copied] if isinstance(entry, Outcome)}
    return {step.id for step in steps if (step.id, step.started) in ended}


def shown(reading: Reading) -> Shown:
    run, info = reading.run(), reading.stored.info
    redactor = run.redactor
    routed = [step for step in run.steps if step.chosen_on and step.status != "cancelled"]
    return Shown(
        info=masked_info(info, redactor),
        crashed=_has_crashed(reading.stored),
        shape=reading.shape,
        version=run.version,
        trace_id=run.trace_id,
        error=redactor.value(run.error),
        path=run.path,
        input=redactor.value(run.input),
        state=redactor.value(run.state),
        steps=masked_steps(run.steps, redactor),
        kept=_kept(reading, run.steps),
        chosen_values={step.id: _chosen_values(reading, run, step) for step in routed[-MAX_REPLAYS:]},
        questions=[masked_question(question, redactor) for question in run.questions],
    )


def _chosen_values(reading: Reading, run: Run[Any], step: Step) -> dict[str, Any]:
    level, live = reading.find(step.id)
    state = level.scope().values([live])
    short = {name: state[name] for name in step.chosen_on if name in state and _is_short(state[name])}
    values: dict[str, Any] = run.redactor.value(short)
    return values


def _is_short(value: object) -> bool:
    return not (isinstance(value, Sized) and len(value) > SHORT) and len(str(jsonable(value))) <= SHORT
