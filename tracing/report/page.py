"""A run as one HTML file, which may load nothing and run no script but its own.

The run travels as JSON, and the script only ever puts it on the page as text. Values are written out here, since a
browser would round large numbers.
"""

import base64
import hashlib
import html
import json
from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any

from ..drawing import svg
from ..records import Step
from . import wording
from .shown import Shown
from .timing import is_item, whole_of

ONE_LINE = 60


def page(run: Shown) -> str:
    """The whole report."""
    template, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")
    )
    return Template(template).substitute(
        title=html.escape(f"{run.info.graph}: {run.info.id}"),
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        style=style,
        script=script,
        drawings="\n".join(svg([graph]) for graph in run.shape),
        # With no "<" in it, no text can end the element.
        data=json.dumps(_data(run), separators=(",", ":")).replace("<", "\\u003c"),
    )


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _data(run: Shown) -> dict[str, Any]:
    timing, info = run.timing, run.info
    facts = {
        "started": wording.moment(info.created),
        "took": wording.duration(timing.wall),
        "steps": f"{len(run.steps):,}",
        "kept by the fork": run.kept and f"{len(run.kept):,}",
        "spent": wording.usage(run.usage),
        "thread": info.thread,
        "version": run.version,
        "trace": run.trace_id,
    }
    critical = set(timing.critical)
    return {
        "id": info.id,
        "status": "crashed" if run.crashed else info.status,
        "error": run.error,
        "fault": run.fault,
        "facts": [fact for fact in facts.items() if fact[1]],
        "graphs": [
            {"name": graph.name, "nodes": graph.nodes, "subgraphs": list(graph.subgraphs.items())}
            for graph in run.shape
        ],
        "length": timing.length,
        "gaps": [{"place": gap.place, "took": wording.duration(gap.seconds)} for gap in timing.gaps],
        "input": _fields(run.input),
        "state": _fields(run.state),
        "questions": [_question(question) for question in run.questions],
        "steps": [_step(run, step, step.id in critical) for step in run.steps],
    }


def _step(run: Shown, step: Step, critical: bool) -> dict[str, Any]:
    place = run.timing.places.get(step.id)
    return {
        "id": step.id,
        "node": step.node,
        "whole": whole_of(step.id),
        "item": is_item(step.id),
        "status": step.status,
        "critical": critical,
        "place": place,
        "took": wording.duration(step.duration) if place and step.status != "running" else "",
        "attempts": step.attempts,
        "error": step.error,
        "retries": [f"{error} (then waited {wording.duration(delay)})" for error, delay in step.retries],
        "writes": _fields(step.writes),
        "after": step.after,
        "next": step.next,
        "chosenOn": wording.chosen_on(step.chosen_on, run.chosen_values.get(step.id, {})),
        "calls": [
            [
                call.tool if call.idempotency_key is None else f"{call.tool}, key {call.idempotency_key}",
                f"{call.status}, {wording.duration(call.duration)}" + (f": {call.error}" if call.error else ""),
            ]
            for call in step.tool_calls
        ],
        "spent": wording.usage(step.usage),
    }


def _question(question: Mapping[str, Any]) -> dict[str, Any]:
    rest = {name: question[name] for name in ("assignee", "suggestion") if question[name] is not None}
    facts = [("id", question["id"]), *_fields({"value": question["value"], **rest})]
    if question["expects"]:
        facts.append(("expects", question["expects"]))
    if question["deadline"] is not None:
        facts.append(("deadline", wording.moment(question["deadline"])))
    return {"step": question["step_id"], "facts": facts}


def _fields(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, line if len(line := wording.value(value)) <= ONE_LINE else wording.value(value, indent=2))
        for name, value in values.items()
    ]
