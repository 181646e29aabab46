"""Plays what a case has scripted: its answers, results and faults."""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

from fanin import Context, Question

from ..hooks import Proceed
from .cases import Case, Fault, ToolResult
from .outbox import Outbox
from .outline import Outline, is_model_call, place_of
from .stage import Stage

_ANY_NODE = ""


class Script(Stage):
    def __init__(
        self, case: Case, outline: Outline, outbox: Outbox, results: Mapping[str, Mapping[str, Any]] | None = None
    ) -> None:
        super().__init__(outline, outbox, results or {})
        self._case = case
        answers = case.answers if isinstance(case.answers, Mapping) else {_ANY_NODE: case.answers}
        self._answers = {place: deque(given) for place, given in answers.items()}
        self._tool_results: dict[tuple[str, str], deque[ToolResult]] = {}
        for given in case.tool_results:
            self._tool_results.setdefault((given.node, given.tool), deque()).append(given)
        self._expired: list[tuple[str, Any]] = []
        self.struck: Counter[int] = Counter()
        """How often each fault has struck, by its position."""
        self.asked = False

    def unused(self) -> Iterator[str]:
        """A fault that never struck, or an answer that nobody asked for, has tested nothing."""
        for position, fault in enumerate(self._case.faults):
            if not self.struck[position]:
                yield f"The fault {fault.kind!r} of {fault.node!r} never struck."
        for place, left in self._answers.items():
            if left:
                yield f"{repr(place) if place else 'The run'} asked for {len(left)} fewer answers than the case has."
        for (node, tool), results in self._tool_results.items():
            if results:
                yield f"{node!r} made no call of {tool!r} for a result that the case has."

    def answer(self, question: Question) -> tuple[Any] | None:
        self.asked = True
        left = self._answers.get(place_of(question.step_id)) or self._answers.get(_ANY_NODE)
        return (left.popleft(),) if left else None

    def expires(self, ctx: Context, value: Any) -> bool:
        # A node runs again from its top, and must then find the same question expired.
        if (ctx.step_id, value) not in self._expired and self._strike(ctx, "no_answer"):
            self._expired.append((ctx.step_id, value))
        self.asked = True
        return (ctx.step_id, value) in self._expired

    def recall(self, ctx: Context, name: str, key: str) -> tuple[Any] | None:
        recorded, place = super().recall(ctx, name, key), place_of(ctx.step_id)
        left = self._tool_results.get((place, name)) or (
            is_model_call(name) and self._tool_results.get((place, "chat"))
        )
        if not left:
            return recorded
        chosen = next((given for given in left if given.key in (key, None)), left[0])
        left.remove(chosen)
        return (chosen.result,)

    async def attempt(self, ctx: Context, proceed: Proceed) -> Any:
        place = place_of(ctx.step_id)
        outside = self.outline.nodes[place].outside
        if not outside and (fault := self._strike(ctx, "timeout", "error")):
            raise _error(fault)
        if place in self._case.node_results:
            result = dict(self._case.node_results[place])
        else:
            result = await super().attempt(ctx, proceed)
        if not outside and self._strike(ctx, "crash"):
            await self._crash()
        return result

    async def submit(self, ctx: Context, operation: str, key: str, send: Proceed) -> Any:
        fault = self._strike(ctx, "timeout", "error", "crash", "timeout_after_write", "crash_after_write")
        if fault is None:
            return await send()
        if fault.kind.endswith("after_write"):
            await send()
        if fault.kind.startswith("crash"):
            await self._crash()
        raise _error(fault)

    async def lookup(self, ctx: Context, key: str, look: Proceed) -> Any:
        if fault := self._strike(ctx, "lookup_error"):
            raise _error(fault)
        return await look()

    def _strike(self, ctx: Context, *kinds: str) -> Fault | None:
        place = place_of(ctx.step_id)
        for position, fault in enumerate(self._case.faults):
            if fault.node == place and fault.kind in kinds and self.struck[position] < fault.times:
                self.struck[position] += 1
                return fault
        return None

    async def _crash(self) -> None:
        self.crashed.set()
        await asyncio.Event().wait()


def _error(fault: Fault) -> Exception:
    error = TimeoutError if fault.kind.startswith("timeout") else fault.error
    return error(fault.message or f"injected into {fault.node!r}")
