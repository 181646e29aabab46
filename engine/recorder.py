"""Writes what happens in a run to its log."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from .errors import BadInput, BadWrite
from .past import Entrance
from .plan import Route
from .races import Decision
from .steps import PLAIN, LiveStep
from .stores.codec import Codec, encode
from .stores.commits import Journal, Refused
from .stores.entries import Begin, Called, End, Entered, Entry, Outcome, Raced, Spread
from .tracing.errors import describe
from .tracing.records import RunStatus, ToolCall
from .workers import outlast

MAX_ENTRY_BYTES = 256 * 2**20


class Recorder:
    def __init__(self, journal: Journal, codec: Codec, run_id: str) -> None:
        self.journal = journal
        self._codec = codec
        self._run_id = run_id
        self._ended = False

    def begin(self, defaults: dict[str, Any], writes: dict[str, Any]) -> None:
        self._add(Begin(self._codec.tag_fields(writes), self._codec.tag_fields(defaults)))

    async def created(self) -> None:
        try:
            await self.journal.committed()
        except Refused:
            raise BadInput(f"The store already has a run {self._run_id!r}.") from None

    def spread(self, prefix: str, step: LiveStep, count: int, items: Sequence[Any] | None) -> None:
        self._add(Spread(prefix + step.id, _after(step), step.started, count, self._codec.tag_field("each", items)))

    def entered(self, prefix: str, step: LiveStep, entrance: Entrance) -> None:
        overlay = self._codec.tag_fields(dict(entrance.overlay))
        self._add(Entered(prefix + step.id, _after(step), step.started, entrance.reads != frozenset(), overlay))

    def called(self, prefix: str, step: LiveStep, call: ToolCall, key: str, result: Any) -> None:
        result = self._codec.tag_field(f"the result of {call.tool}", result)
        self._add(Called(prefix + step.id, _after(step), call, key, result))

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
        if route is not None and step.chosen is not None:
            entry.chosen = True
        if route is not None and step.sends is not None:
            entry.sends = {
                target.name: [() if arg is PLAIN else (self._codec.tag_field("Send.arg", arg),) for arg in args]
                for target, args in step.sends.items()
            }
        if step.error is not None:
            entry.error = describe(step.error)
        if step.retries:
            entry.retries = [(error, delay) for error, delay in step.retries]
        if step.memo is not None:
            entry.usage = step.memo.usage.input_tokens, step.memo.usage.output_tokens, step.memo.usage.cost
        self._add(entry)

    async def end(self, status: RunStatus, error: str | None, trace_id: str | None) -> None:
        """Record the run's end, once, and wait for the commit even if cancelled."""
        if not self._ended:
            self._ended = True
            self._add(End(status, error, trace_id))
            self.journal.status = status
        try:
            await self.journal.committed()
        except asyncio.CancelledError:
            if self.journal.error is None:
                committed = self.journal.committed()
                await outlast([committed])
                committed.exception()
            raise

    def _add(self, entry: Entry) -> None:
        data = encode(entry)
        if len(data) > MAX_ENTRY_BYTES:
            raise BadWrite(
                f"wrote {len(data):,} bytes, and a step may store {MAX_ENTRY_BYTES:,}. Keep large data elsewhere."
            )
        self.journal.entries.append(data)


def _after(step: LiveStep) -> list[str]:
    """An item follows what its owner follows."""
    return [parent.id for parent in step.parents] if step.owner is None else []
