"""The human node: a question for a person, whose answer goes under the node's name."""

from collections.abc import Callable
from typing import Any

from fanin import BadInput, Context, NodeOptions, NodeSpec

_NO_DEFAULT: Any = sentinel("_NO_DEFAULT")


class _Human(NodeSpec):
    def options_for(self, name: str) -> NodeOptions:
        return {"writes": [name], **self.options}


def human(
    question: str | Callable[[Any], Any],
    *,
    assignee: str | Callable[[Any], str] | None = None,
    timeout_seconds: float | None = None,
    default: Any = _NO_DEFAULT,
    type: Any = Any,
    suggestion: Any = None,
) -> NodeSpec:
    """A node that pauses on `question`. The question, `assignee` and `suggestion` may each be a `fn(state)`.

    After `timeout_seconds` the answer is `default`. With none the node raises `QuestionExpired`, which fails the run
    unless `on_error` routes it. An answer that is no `type` is refused.
    """
    if timeout_seconds is not None and not (isinstance(timeout_seconds, int | float) and timeout_seconds >= 0):
        raise BadInput(f"human takes a number of seconds as timeout_seconds, not {timeout_seconds!r}.")
    options = {} if default is _NO_DEFAULT else {"default": default}

    async def ask(state: Any, ctx: Context) -> dict[str, Any]:
        value, who, advice = (part(state) if callable(part) else part for part in (question, assignee, suggestion))
        answer = ctx.ask(value, type=type, assignee=who, timeout=timeout_seconds, suggestion=advice, **options)
        return {ctx.node: answer}

    return _Human(ask)
