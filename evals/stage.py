"""The hooks that every graded run has: no backoff, writes that go to an outbox, and questions that can expire."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

from fanin import Context, Hooks, Question, QuestionExpired

from ..hooks import Proceed
from ..questions import NO_DEFAULT
from .outbox import Outbox
from .outline import Outline, place_of


class Stage(Hooks):
    """`results` are those of an earlier run's tool calls, to be given again."""

    def __init__(self, outline: Outline, outbox: Outbox, results: Mapping[str, Mapping[str, Any]]) -> None:
        self.outline = outline
        self.outbox = outbox
        self._results = results
        self._of_any_step = {key: result for calls in reversed([*results.values()]) for key, result in calls.items()}
        self.crashed = asyncio.Event()
        """Once it is set, the run is cut off, and resumed from its store."""

    def answer(self, question: Question) -> tuple[Any] | None:
        """The answer in a tuple, or None to leave the run paused."""
        return None

    def expires(self, ctx: Context, value: Any) -> bool:
        """Whether a question that has a deadline is to pass it at once."""
        return False

    def recall(self, ctx: Context, name: str, key: str) -> tuple[Any] | None:
        """What an equal call gave in the same step, or else in any: a node may have been renamed, or the call moved."""
        self._check_alive()
        for calls in (self._results.get(ctx.step_id, {}), self._of_any_step):
            if key in calls:
                return (calls[key],)
        return None

    def _check_alive(self) -> None:
        """A crash is played by a cancel. What a node then does to tidy up, a dead process could not."""
        if self.crashed.is_set():
            raise asyncio.CancelledError

    async def attempt(self, ctx: Context, proceed: Proceed) -> Any:
        vars(ctx)["ask"] = partial(self._ask, ctx, ctx.ask)
        try:
            return await proceed()
        finally:
            del vars(ctx)["ask"]

    def _ask(self, ctx: Context, ask: Callable[..., Any], value: Any, **options: Any) -> Any:
        if options.get("timeout") is None or not self.expires(ctx, value):
            return ask(value, **options)
        if options.get("default", NO_DEFAULT) is NO_DEFAULT:
            raise QuestionExpired(f"Nobody answered the question of {ctx.step_id!r} in time.")
        return options["default"]

    async def outside(
        self,
        ctx: Context,
        action: Literal["submit", "lookup"],
        operation: str,
        key: str,
        arguments: Any,
        proceed: Proceed,
    ) -> Any:
        self._check_alive()
        if action == "lookup":
            return await self.lookup(ctx, key, partial(self.outbox.lookup, key, proceed))
        ignores_repeats = self.outline.ignores_repeats(place_of(ctx.step_id))
        send = partial(self.outbox.submit, ctx, operation, key, arguments, proceed, ignores_repeats)
        return await self.submit(ctx, operation, key, send)

    async def submit(self, ctx: Context, operation: str, key: str, send: Proceed) -> Any:
        return await send()

    async def lookup(self, ctx: Context, key: str, look: Proceed) -> Any:
        return await look()

    async def back_off(self, delay: float) -> None:
        await asyncio.sleep(0)
