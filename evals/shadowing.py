"""Shadow runs: the inputs of stored runs go through a new version of their graph, and the differences are listed."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fanin import App, BadInput, FaninError, MemoryStore, Run, StateGraph, Store

from ..tracing.names import listed, nearest
from ..tracing.records import jsonable
from . import recording
from .batch import in_order
from .cases import ExactPath
from .matching import same
from .outbox import Outbox
from .outline import Outline
from .paths import walk
from .playing import MakeDeps, fresh_deps, play
from .replaying import Replay
from .report import KEPT_FAILURES
from .results import Difference, in_step_order, masked

SETTLED = ("done", "paused", "failed")


@dataclass(frozen=True)
class Comparison:
    """A stored run beside its shadow. All text in it is masked."""

    run_id: str
    differences: Sequence[Difference]
    """In the order of the shadow's steps."""
    writes: Sequence[dict[str, Any]] = ()
    """What the shadow sent, or would have."""


@dataclass
class ShadowReport:
    runs: int = 0
    changed: int = 0
    comparisons: list[Comparison] = field(default_factory=list)
    """The first 100 that differ."""

    @property
    def passed(self) -> bool:
        return not self.changed

    def record(self) -> dict[str, Any]:
        return {"total": self.runs, "changed": self.changed}


async def shadow(
    graph: App[Any] | StateGraph[Any],
    store: Store,
    run_ids: Sequence[str] = (),
    *,
    limit: int | None = 100,
    make_deps: MakeDeps = None,
    recorded_models: bool = False,
    allow: Collection[str] = (),
    ignore: Collection[str] = (),
    send_writes: bool = False,
    timeout: float | None = 60,
    concurrency: int = 8,
    on_result: Callable[[Comparison], object] = lambda comparison: None,
) -> ShadowReport:
    """Replay `run_ids`, or else the graph's latest `limit` runs that are done, paused or failed. `store` is only read.

    Recorded tool calls are replayed, and others refused unless their name fits a pattern in `allow`. Models are asked
    afresh unless `recorded_models`. Write nodes send nothing unless `send_writes`. All other code runs for real.
    The fields in `ignore` are not compared.
    """
    outline = Outline(graph)
    reader, report = outline.app.using(store=store), ShadowReport()
    for name in ignore:
        if not outline.schema.has(name):
            raise BadInput(f"The state has no field {name!r} to ignore. {nearest(name, outline.schema.fields)}")

    async def compare(run_id: str) -> Comparison:
        old = await reader.get(run_id)
        if old.status not in SETTLED:
            raise BadInput(f"Run {run_id!r} is {old.status}, so it has no result to compare with.")
        shown_id = old.redactor.text(run_id)
        stage = Replay(old, outline, Outbox(send_writes), allow, recorded_models)
        state = await recording.thread_state(store, old)
        async with fresh_deps(make_deps) as deps:
            try:
                played = await play(
                    stage, MemoryStore(), old.input, run_id=run_id, deps=deps, timeout=timeout, thread_state=state
                )
            except FaninError as error:
                return Comparison(shown_id, [Difference("status", old.redactor.text(f"It could not start: {error}"))])
        new, failed_at = played.run, played.failure.step_id if played.failure else None
        found = [*stage.refused, *_status(old, new, failed_at)]
        if old.status != new.status or not any(map(recording.was_cut_off, (old, new))):
            found += *_state(old, new, ignore), *_path(old, new, outline), *_writes(old, new)
        found += [Difference("script", played.refusal)] if played.refusal else []
        found = [Difference(one.kind, old.redactor.text(one.message), one.step) for one in found]
        writes = [new.redactor.value(old.redactor.value(write.record())) for write in stage.outbox.writes]
        return Comparison(shown_id, in_step_order(found, new), writes)

    def take(comparison: Comparison) -> None:
        report.runs += 1
        report.changed += bool(comparison.differences)
        if comparison.differences and len(report.comparisons) < KEPT_FAILURES:
            report.comparisons.append(comparison)
        on_result(comparison)

    await in_order(_ids(store, outline.app.name, run_ids, limit), compare, take, concurrency)
    if not report.runs:
        others = {info.graph: None for info in await store.runs() if info.graph != outline.app.name}
        hint = f" It has runs of {listed(others)}." if others else ""
        raise BadInput(f"The store has no run of {outline.app.name!r} that is done, paused or failed.{hint}")
    return report


async def _ids(store: Store, graph: str, given: Sequence[str], limit: int | None) -> AsyncIterator[str]:
    for run_id in dict.fromkeys(given):
        yield run_id
    count, cursor = 0, None
    while not given:
        page = await store.runs(graph=graph, limit=500, cursor=cursor)
        for info in page:
            if info.status in SETTLED:
                if count == limit:
                    return
                count += 1
                yield info.id
        if (cursor := page.next) is None:
            return


def _status(old: Run[Any], new: Run[Any], failed_at: str | None) -> Iterator[Difference]:
    asked_before, asked = (jsonable([question.value for question in run.questions]) for run in (old, new))
    step = failed_at or (new.questions[0].step_id if new.questions else None)
    if old.status != new.status:
        why = f": {new.error}" if new.error else f", asking {masked('', asked, old, new)}." if asked else "."
        yield Difference("status", f"It was {old.status}, and is now {new.status}{why}", step)
    elif (old.error or "").partition(":")[0] != (new.error or "").partition(":")[0]:
        yield Difference("status", f"It failed with {old.error}, and now fails with {new.error}", step)
    elif new.status == "paused" and not same(asked_before, asked):
        before, now = (masked("", value, old, new) for value in (asked_before, asked))
        yield Difference("status", f"It asked {before}, and now asks {now}.", step)


def _path(old: Run[Any], new: Run[Any], outline: Outline) -> Iterator[Difference]:
    if finding := walk(ExactPath([[node] for node in recording.path_to_the_end(old)]), new, outline).finding:
        yield Difference("path", *finding)


def _state(old: Run[Any], new: Run[Any], ignore: Collection[str]) -> Iterator[Difference]:
    before, now = jsonable(old.state), jsonable(new.state)
    written = {step.id: step.writes for step in old.steps}
    for name in {**before, **now}:
        if name not in ignore and not same(before.get(name), now.get(name)):
            differing = (
                step.id
                for step in new.steps
                if not same(jsonable(written.get(step.id, {}).get(name)), jsonable(step.writes.get(name)))
            )
            was, is_now = (masked(name, state.get(name), old, new) for state in (before, now))
            yield Difference("state", f"{name} was {was}, and is now {is_now}.", next(differing, None))


def _writes(old: Run[Any], new: Run[Any]) -> Iterator[Difference]:
    before, now = ({(one.operation, one.key): one for one in recording.outcomes(run)} for run in (old, new))
    gone = Counter(operation for operation, key in before if (operation, key) not in now)
    for (operation, key), write in now.items():
        if (operation, key) not in before:
            how = "under another key" if gone[operation] > 0 else "and was not"
            gone[operation] -= 1
            yield Difference("writes", f"{operation!r} is now written, {how}: {key!r}.", write.step_id)
        elif write.digest != before[operation, key].digest:
            yield Difference("writes", f"{operation!r} is now written with other arguments: {key!r}.", write.step_id)
    for operation in gone.elements():
        yield Difference("writes", f"{operation!r} was written, and no longer is.")
