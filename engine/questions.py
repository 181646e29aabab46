"""Asking a person, and taking the answer.

A question is known by its content and its count among equal ones. So a node that asks something else when it runs
again is asking afresh, and an approval never covers a different action.
"""

import contextlib
import json
import sys
from collections.abc import Mapping
from time import time
from typing import Any

import msgspec

from . import forms, hints
from .errors import BadAnswer, BadWrite, QuestionExpired, StoreError
from .fitting import test_for
from .frozen import freeze, thaw
from .memo import Ask, fingerprint
from .past import Past, prefix_of
from .quantities import Seconds, is_duration, seconds
from .steps import Suspended
from .stores.rows import MAX_NAME_LENGTH
from .tracing.errors import printable
from .tracing.names import listed
from .tracing.records import jsonable
lazy from .context import Context
lazy from .recorder import Recorder

NO_DEFAULT: Any = sentinel("NO_DEFAULT")
NO_ANSWER: Any = sentinel("NO_ANSWER")


def ask(
    ctx: Context,
    value: Any,
    hint: Any = Any,
    assignee: str | None = None,
    timeout: Seconds | None = None,
    default: Any = NO_DEFAULT,
    suggestion: Any = None,
    *,
    identity: str | None = None,
) -> Any:
    """With an `identity`, the question is known by that and its count, whatever its value."""
    if ctx._pause is not None:
        raise ctx._pause
    recorder = ctx._execution.recorder
    if recorder is None:
        raise StoreError(f"{ctx.node!r} asks a question, which needs a store. Use compile(store=...).")
    if not ctx._in_attempt:
        raise BadWrite("asked a question in a router. Ask in the node, and route on what it writes.")
    if timeout is not None and not is_duration(timeout, zero=True):
        raise BadWrite(f"asked with timeout={timeout!r}, which is not a number of seconds.")
    if assignee is not None and not (
        isinstance(assignee, str) and assignee.isprintable() and 0 < len(assignee) <= MAX_NAME_LENGTH
    ):
        raise BadWrite("asked with an assignee that is not a short, printable text.")
    memo = ctx._memo()
    key = ctx._numbered(identity or fingerprint(("ask", value, assignee)))
    earlier = memo.asks.get(key)
    if earlier is None:
        value, suggestion = (freeze(part, "the question", {}) for part in (value, suggestion))
        recorder.check("the question", [value, suggestion])
        now, expects = time(), None if hint is Any else printable(hints.show(hint))
        deadline = None if timeout is None else now + seconds(timeout)
        earlier = Ask(
            key,
            f"{ctx.step_id}:{memo.asked + 1}",
            value,
            now,
            deadline,
            assignee,
            suggestion,
            expects,
            forms.form_of(hint),
        )
    elif earlier.expired:
        if default is NO_DEFAULT:
            raise QuestionExpired(f"Nobody answered the question {earlier.id!r} in time.")
        return default
    elif (answer := _as(hint, thaw(earlier.answer))) is not NO_ANSWER:
        return answer
    else:
        problem = f"The question {earlier.id!r} takes {hints.show(hint)}, and its answer is not that. It stays open."
        ctx._execution.run.refusals += (problem,)
    ctx._pause = Suspended(earlier)
    raise ctx._pause


def _as(hint: Any, answer: Any) -> Any:
    """`answer` as a `hint`. Answers come as JSON, so a dict may stand for a class; but "yes" is no bool."""
    if test_for(hint)(answer):
        return answer
    with contextlib.suppress(TypeError, ValueError):
        if any(map(hints.is_model, hints.classes([hint]))):
            return sys.modules["pydantic"].TypeAdapter(hint).validate_json(json.dumps(jsonable(answer)), strict=True)
        return msgspec.convert(answer, hint)
    return NO_ANSWER


def close(
    past: Past,
    recorder: Recorder,
    run_id: str,
    answer: Any,
    answers: Mapping[str, Any] | None,
    now: float | None = None,
) -> bool:
    """Give open questions their answers, and expire those past their deadline. Gives whether any was closed."""
    waiting = {ask.id: (prefix_of(hosts) + step.id, step, ask) for hosts, step, ask in past.waiting()}
    answers = _by_id(run_id, list(waiting), answer, answers)
    now, closed = now or time(), False
    for step_id, step, open_ask in waiting.values():
        expired = open_ask.deadline is not None and open_ask.deadline <= now
        if expired and open_ask.id in answers:
            raise BadAnswer(f"The question {open_ask.id!r} has passed its deadline. Resume the run without an answer.")
        if expired or open_ask.id in answers:
            given = None if expired else _admitted(open_ask, answers[open_ask.id], recorder)
            recorder.answered(step_id, given, expired)
            assert step.memo is not None
            step.memo.close_question(given, expired)
            closed = True
    return closed


def _by_id(run_id: str, open_ids: list[str], answer: Any, answers: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if answers is not None and (answer is not NO_ANSWER or not isinstance(answers, Mapping)):
        raise BadAnswer("Pass either answer=, or answers= as a dict of question id to answer.")
    if (answer is not NO_ANSWER or answers) and not open_ids:
        raise BadAnswer(f"Run {run_id!r} has no open question. Someone else may have answered it.")
    if answer is not NO_ANSWER and len(open_ids) > 1:
        raise BadAnswer(f"Run {run_id!r} has several open questions: {listed(open_ids)}. Pass answers={{id: answer}}.")
    if unknown := (answers or {}).keys() - set(open_ids):
        raise BadAnswer(f"Run {run_id!r} has no open question {listed(unknown)}. Open are {listed(open_ids)}.")
    return answers or {} if answer is NO_ANSWER else {open_ids[0]: answer}


def _admitted(question: Ask, answer: Any, recorder: Recorder) -> Any:
    try:
        answer = freeze(answer, "the answer", {})
        if not forms.fits(question.form, jsonable(answer)):
            raise BadAnswer(
                f"The question {question.id!r} takes {question.expects}, and this is not that. It stays open."
            )
        try:
            recorder.check("the answer", answer)
        except BadWrite:
            if question.form is None:
                raise
            answer = freeze(jsonable(answer), "the answer", {})  # `ask` knows the class, and will build it again.
    except BadWrite as error:
        raise BadAnswer(f"The caller {error.args[0]}") from None
    return answer
