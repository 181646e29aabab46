"""The stage of a shadow run: the world answers as it did for the stored run, and nothing new reaches it."""

import json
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
from .stage import Stage


class Replay(Stage):
    def __init__(
        self, stored: Run[Any], outline: Outline, outbox: Outbox, allow: Collection[str], recorded_models: bool
    ) -> None:
        super().__init__(outline, outbox, stored.results)
        self._allow = allow
        self._recorded_models = recorded_models
        self._replies: dict[tuple[str, bool], list[recording.Reply]] = {}
        """By question, since an answer stands only for the one that it was given to, and by whether it expired."""
        for reply in recording.replies(stored):
            self._replies.setdefault((_text(reply.question), reply.expired), []).append(reply)
        self._outcomes: dict[str, dict[str, recording.Outcome]] = {}
        """By key, and then by step."""
        for outcome in () if outbox.send else recording.outcomes(stored):
            self._outcomes.setdefault(outcome.key, {})[outcome.step_id] = outcome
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
        if (found := super().recall(ctx, name, key)) is not None:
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

    def answer(self, question: Question) -> tuple[Any] | None:
        if not (replies := self._replies.get((_text(question.value), False))):
            return None
        return (replies.pop(next((at for at, one in enumerate(replies) if one.step_id == question.step_id), 0)).answer,)

    def expires(self, ctx: Context, value: Any) -> bool:
        return any(reply.step_id == ctx.step_id for reply in self._replies.get((_text(value), True), ()))

    def _outcome(self, ctx: Context, key: str) -> recording.Outcome | None:
        by_step = self._outcomes.get(key, {})
        return by_step.get(ctx.step_id) or next(iter(by_step.values()), None)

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


def _text(question: Any) -> str:
    return json.dumps(jsonable(question), sort_keys=True)
