"""A stored run as a case that expects just what happened. It needs none of the graph's code."""

from collections.abc import Callable, Iterator
from typing import Any

from fanin import BadInput, Run, Store

from ..tracing.records import jsonable
from . import recording
from .matching import is_condition
from .outline import place_of
from .reading import ERRORS
from .shadowing import SETTLED


async def export_case(store: Store, run_id: str, *, tool_results: bool = False, masked: bool = True) -> dict[str, Any]:
    """With `tool_results`, the case scripts what the run's tool calls and models gave.

    The case leaves out the fields that another run could not match: those that are masked, those that hold the key or
    the receipt of a write, and those with a custom reducer.
    """
    run, [shape, *_] = await store.get(run_id), await store.shape(run_id)
    if run.status not in SETTLED:
        raise BadInput(f"Run {run_id!r} is {run.status}, so it has no result to expect.")
    inherited = await recording.thread_state(store, run)
    if custom := [name for name in inherited or () if shape.fields.get(name) == "custom"]:
        raise BadInput(
            f"Run {run_id!r} inherits {custom[0]!r} from its thread, and that has a custom reducer, so its value is not"
            " known without the graph's code. A shadow run can replay it."
        )
    show = run.redactor.value if masked else jsonable
    outcomes, replies = recording.outcomes(run), recording.replies(run)
    marks = {text for one in outcomes for text in (one.key, one.receipt) if text}
    answers: dict[str, list[Any]] = {}
    for reply in replies:
        if not reply.expired:
            answers.setdefault(place_of(reply.step_id), []).append(show(reply.answer))
    expiries = [{"node": place_of(reply.step_id), "kind": "no_answer"} for reply in replies if reply.expired]
    state = {
        name: {"$equals": value} if is_condition(value) else value
        for name, value in jsonable(run.state).items()
        if shape.fields.get(name) != "custom" and show({name: value}) == {name: value} and not _holds_any(value, marks)
    }
    confirmed = {one.key: one.operation for one in outcomes if one.status == "confirmed"}
    optional = {
        "thread_state": show(inherited),
        "answers": answers,
        "tool_results": [{**call, "result": show(call["result"])} for call in _calls(run)] if tool_results else [],
        "faults": [*_step_faults(run, show), *_write_faults(outcomes), *expiries],
    }
    expected: dict[str, Any] = {
        "expected_path": recording.path_to_the_end(run),
        "expected_state": state,
        "expected_writes": [{"operation": operation} for operation in confirmed.values()],
    }
    if recording.was_cut_off(run):
        failed = [place_of(step.id) for step in run.steps if step.status == "failed"]
        expected = {"expected_path": {"includes": failed}} if failed else {}
    return {
        "case_id": show(run.id),
        "input": show(run.input),
        **{key: value for key, value in optional.items() if value},
        "expected_status": run.status,
        **expected,
    }


def _holds_any(value: Any, marks: set[str]) -> bool:
    # A short mark, such as the receipt "7", would be found in other text by chance.
    sizes = {len(mark) for mark in marks if len(mark) > 3}
    return any(
        text in marks or any(text[at : at + size] in marks for size in sizes for at in range(len(text) - size + 1))
        for text in _texts(value)
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str):
        yield value


def _calls(run: Run[Any]) -> Iterator[dict[str, Any]]:
    results = run.results
    for step in run.steps:
        names = [call.tool for call in step.tool_calls if call.status == "done"]
        for name, (key, result) in zip(names, results.get(step.id, {}).items(), strict=False):
            yield {"node": place_of(step.id), "tool": name, "key": key, "result": result}


def _step_faults(run: Run[Any], show: Callable[[Any], Any]) -> Iterator[dict[str, Any]]:
    """Only for a step that a tool call or a timeout brought down. A node's own error will come again by itself."""
    for step in run.steps:
        name, _, message = (step.error or "").partition(": ")
        by_a_call = any(call.status == "failed" and call.idempotency_key is None for call in step.tool_calls)
        if step.status in ("failed", "degraded") and step.attempts and (by_a_call or name == "TimeoutError"):
            fault = {"node": place_of(step.id), "kind": "error", "times": step.attempts}
            fault |= {"error": name} if name in ERRORS else {}
            yield {**fault, "message": show(message)} if message.strip() else fault


def _write_faults(outcomes: list[recording.Outcome]) -> Iterator[dict[str, Any]]:
    unknown = set()
    for one in outcomes:
        if one.status == "failed":
            yield {"node": place_of(one.step_id), "kind": "error", "error": "Rejected"}
        elif one.status == "unknown":
            made = any(other.key == one.key and other.status == "confirmed" for other in outcomes)
            if one.key not in unknown:
                yield {"node": place_of(one.step_id), "kind": "timeout_after_write" if made else "timeout"}
            if made:
                yield {"node": place_of(one.step_id), "kind": "lookup_error"}
            unknown.add(one.key)
