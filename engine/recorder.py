"""Writes what happens in a run to its log."""

import asyncio
import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .errors import BadWrite
from .failures import brief
from .memo import Ask
from .past import Entrance, Past
from .plan import Route
from .races import Decision
from .steps import PLAIN, LiveStep
from .stores.codec import Codec, encode
from .stores.commits import Journal
from .stores.entries import (
    Answered,
    Asked,
    Begin,
    Called,
    End,
    Entered,
    Entry,
    Intended,
    Mark,
    Outcome,
    Raced,
    Resumed,
    Spread,
)
from .stores.rows import Intention, Settlement, Standing
from .tracing.errors import describe
from .tracing.records import ToolCall
from .tracing.redaction import Redactor
from .workers import outlast
lazy from .execution import Execution

MAX_ENTRY_BYTES = 256 * 2**20

MARK_EVERY = 50
"""A run with one branch and a small state leaves a mark this often, so that a resume need not read all of it."""
MAX_MARK_BYTES = 32 * 2**10


class Recorder:
    def __init__(self, journal: Journal, codec: Codec) -> None:
        self.journal = journal
        self.next_mark = MARK_EVERY
        self._codec = codec
        self.may_have_questions = False
        self._ended = False
        self._marked = 0
        self._once: set[str] = set()
        self._withheld: Redactor | None = None

    def begin(self, defaults: dict[str, Any], writes: dict[str, Any], version: str | None, whole: bool) -> None:
        self._add(Begin(self._codec.tag_fields(writes), self._codec.tag_fields(defaults), version, whole))

    def resumed(self, renamed: dict[str, str], rerouted: dict[str, tuple[str, ...]]) -> None:
        self._add(Resumed(renamed, rerouted))
        self.may_have_questions = True

    def answered(self, step_id: str, answer: Any, expired: bool) -> None:
        self._add(Answered(step_id, expired, self._codec.tag_field("the answer", answer)))

    def check(self, what: str, value: Any) -> None:
        """Raises BadWrite if `value` cannot be stored."""
        self._codec.tag_field(what, value)

    def withhold(self, secrets: Collection[str], refused: Mapping[str, Any]) -> None:
        """Mask these in stored errors. A reader learns the secrets from the stored writes, which these will not be."""
        self._withheld = self._withheld or Redactor(secrets).of_secrets_alone()
        self._withheld.learn(refused)

    def asked(self, prefix: str, step: LiveStep, ask: Ask) -> None:
        value, suggestion = (self._codec.tag_field("the question", part) for part in (ask.value, ask.suggestion))
        facts = ask.asked, ask.deadline, ask.assignee
        self._add(
            Asked(prefix + step.id, _after(step), ask.key, ask.id, value, *facts, suggestion, ask.expects, ask.form)
        )
        self.may_have_questions = True
        self.journal.pending.assignees |= {"", ask.assignee or ""}

    async def intend(self, intention: Intention) -> None:
        self._add(Intended(intention.key))
        await self.settle(intention)

    async def settle(self, write: Intention | Settlement) -> None:
        pending = self.journal.pending
        pending.writes = pending.writes or []
        pending.writes.append(write)
        await self.journal.committed()

    def mark(self, execution: Execution, step: LiveStep) -> None:
        """`step` is about to start. The mark is tried less and less often while the state is too large."""
        scheduler, run = execution.scheduler, execution.run
        if run.renames or (visits := scheduler.visits_before(step)) is None:
            return
        done = len(scheduler.finished)
        self.next_mark = 2 * done
        for earlier in scheduler.finished[self._marked :]:
            self._once.update(() if earlier.dropped else execution.schema.once.intersection(earlier.writes))
        self._marked, once = done, sorted(self._once)
        with contextlib.suppress(BadWrite):  # A reducer may make what no step could store.
            values = self._codec.tag_fields(dict(step.values))
            usage = run.usage.input_tokens, run.usage.output_tokens, run.usage.cost
            mark = encode(Mark(step.parents[0].node.name, step.node.name, visits, values, once, execution.steps, usage))
            if len(mark) <= MAX_MARK_BYTES:
                self.journal.pending.mark, self.journal.pending.mark_offset = mark, len(self.journal.pending.entries)
                self.next_mark = done + MARK_EVERY

    def spread(self, prefix: str, step: LiveStep, count: int, items: Sequence[Any] | None) -> None:
        self._add(Spread(prefix + step.id, _after(step), step.started, count, self._codec.tag_field("each", items)))

    def entered(self, prefix: str, step: LiveStep, entrance: Entrance) -> None:
        overlay = self._codec.tag_fields(dict(entrance.overlay))
        self._add(Entered(prefix + step.id, _after(step), step.started, entrance.reads != frozenset(), overlay))

    def called(self, prefix: str, step: LiveStep, call: ToolCall, key: str, result: Any) -> None:
        result = self._codec.tag_field(f"the result of {call.tool}", result)
        self._add(Called(prefix + step.id, _after(step), call, key, result, _usage(step)))

    def raced(self, prefix: str, decision: Decision) -> None:
        winners, dropped = ([step.id for step in steps if step.visit] for steps in (decision.winners, decision.dropped))
        self._add(Raced(prefix + decision.join.name, winners, dropped, decision.expired))

    def ended(self, prefix: str, step: LiveStep, route: Route | None) -> None:
        """Raises BadWrite if the step holds a value that cannot be stored. No `route`: the step was given up."""
        # The items of a step carry its writes, and Begin those of START.
        entry = Outcome(
            prefix + step.id,
            step.status,
            _after(step),
            step.started,
            step.duration,
            self._codec.tag_fields(step.writes) if step.calls else None,
            None if route is None else route.names if step.owner is None else step.next,
        )
        if step.chosen or step.chosen_on or step.sends or step.error is not None or step.retries or step.memo:
            self._add_details(entry, step, route is not None)
        self._add(entry)

    def _add_details(self, entry: Outcome, step: LiveStep, routed: bool) -> None:
        entry.chosen, entry.chosen_on = routed and step.chosen is not None, tuple(step.chosen_on)
        if routed and step.sends is not None:
            entry.sends = {
                target.name: [() if arg is PLAIN else (self._codec.tag_field("Send.arg", arg),) for arg in args]
                for target, args in step.sends.items()
            }
        if step.error is not None:
            entry.error = self._scrubbed(describe(step.error))
            if routed and step.status == "failed" and step.items is None:
                entry.failure = brief(step.error)
        if step.retries:
            entry.retries = [(self._scrubbed(error), delay) for error, delay in step.retries]
        entry.usage = _usage(step)

    async def end(self, standing: Standing, error: str | None, trace_id: str | None, past: Past | None) -> None:
        """Record the run's end, once, and wait for the commit even if cancelled."""
        if not self._ended:
            self._ended = True
            self._add(End(standing.status, error and self._scrubbed(error), trace_id))
            if self.may_have_questions and past is not None:
                standing = standing._replace(
                    assignees=frozenset() if standing.status == "cancelled" else past.assignees()
                )
            self.journal.pending.standing = standing
        await self.commit()

    async def commit(self) -> None:
        """Wait until all is committed, or has failed to be, even if cancelled."""
        try:
            await self.journal.committed()
        except asyncio.CancelledError:
            if self.journal.error is None:
                committed = self.journal.committed()
                await outlast([committed])
                committed.exception()
            raise

    def _scrubbed(self, error: str) -> str:
        return error if self._withheld is None else self._withheld.text(error)

    def _add(self, entry: Entry) -> None:
        data = encode(entry)
        if len(data) > MAX_ENTRY_BYTES:
            raise BadWrite(
                f"wrote {len(data):,} bytes, and a step may store {MAX_ENTRY_BYTES:,}. Keep large data elsewhere."
            )
        self.journal.pending.entries.append(data)


def _usage(step: LiveStep) -> tuple[int, int, float] | None:
    usage = None if step.memo is None else step.memo.usage
    return None if usage is None else (usage.input_tokens, usage.output_tokens, usage.cost)


def _after(step: LiveStep) -> list[str]:
    """An item follows what its owner follows."""
    if step.owner is not None:
        return []
    return [step.parents[0].id] if len(step.parents) == 1 else [parent.id for parent in step.parents]
