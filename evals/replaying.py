"""The stage of a shadow run: the world answers as it did for the stored run, and nothing new reaches it."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

from fanin import Context, Question, Run

from ..hooks import Proceed
from ..nodes import Rejected
from ..tracing.errors import recorded
from ..tracing.records import jsonable
from . import recording
from .errors import NotRecorded
from .outbox import Outbox
from .outline import Outline, is_model_call
from .results import Difference
from .stage import Stage, recalled


class Replay(Stage):
    def __init__(
        self, stored: Run[Any], outline: Outline, outbox: Outbox, allow: Collection[str], recorded_models: bool
    ) -> None:
        super().__init__(outline, outbox)
        self._allow = allow
        self._recorded_models = recorded_models
        self._results = stored.results
        self._replies = recording.replies(stored)
        self._outcomes = recording.outcomes(stored)
        self._failures = {
            (step.id, call.tool): call.error
            for step in stored.steps
            for call in step.tool_calls
            if call.idempotency_key is None and call.status != "done" and step.status != "done"
        }
        self.refused: dict[Difference, None] = {}

    def recall(self, ctx: Context, name: str, key: str) -> tuple[Any] | None:
        if is_model_call(name) and not self._recorded_models:
            return None
        if (found := recalled(self._results, ctx.step_id, key)) is not None:
            return found
        if any(name == allowed or fnmatchcase(name, allowed) for allowed in self._allow):
            return None
        if (ctx.step_id, name) in self._failures:
            error = self._failures[ctx.step_id, name]
            raise TimeoutError(f"{name!r} was cut off in the stored run.") if error is None else recorded(error)
        # Noted here, since the node or its fallback may swallow the error.
        message = f"{name!r} was refused: the stored run made no such call, with these arguments."
        self.refused[Difference("call", message, ctx.step_id)] = None
        raise NotRecorded(message)

    def _reply(self, step_id: str, question: Any, expired: bool) -> recording.Reply | None:
        """An answer stands only for the question that it was given to."""
        asked = jsonable(question)
        fitting = [reply for reply in self._replies if reply.expired == expired and jsonable(reply.question) == asked]
        return min(fitting, key=lambda reply: reply.step_id != step_id, default=None)

    def answer(self, question: Question) -> tuple[Any] | None:
        if (reply := self._reply(question.step_id, question.value, expired=False)) is None:
            return None
        self._replies.remove(reply)
        return (reply.answer,)

    def expires(self, ctx: Context, value: Any) -> bool:
        reply = self._reply(ctx.step_id, value, expired=True)
        return reply is not None and reply.step_id == ctx.step_id

    def _outcome(self, ctx: Context, key: str) -> recording.Outcome | None:
        fitting = [] if self.outbox.send else [outcome for outcome in self._outcomes if outcome.key == key]
        return min(fitting, key=lambda outcome: outcome.step_id != ctx.step_id, default=None)

    async def submit(self, ctx: Context, operation: str, key: str, send: Proceed) -> Any:
        outcome = self._outcome(ctx, key)
        if outcome is not None and outcome.status == "failed":
            raise Rejected("The write was refused in the stored run.")
        receipt = await send()
        if outcome is not None and outcome.status == "unknown":
            raise TimeoutError("The write got no answer in the stored run.")
        return receipt if outcome is None else outcome.receipt

    async def lookup(self, ctx: Context, key: str, look: Proceed) -> Any:
        outcome = self._outcome(ctx, key)
        return await look() if outcome is None else outcome.receipt
