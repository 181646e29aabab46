"""From what a node returned to the writes of its step."""

from collections.abc import Mapping
from typing import Any

from . import history, routing
from .commands import Command
from .errors import BadWrite, ChangedInPlace
from .frozen import Watched, holds
from .reducers import Overwrite
from .schema import Schema
from .steps import LiveStep
from .subgraphs import HandedBack
from .tracing.names import listed


def accept(schema: Schema, step: LiveStep, result: Any, watched: Watched) -> None:
    """Set the writes of `step`, and its route if it chose one. Raises BadWrite."""
    node = step.node
    if isinstance(result, Command):
        if result.goto is not None:
            step.chosen = routing.by_command(step, result.goto, watched)
        result = result.update
    checked = type(result) is HandedBack
    writes = result.writes if checked else result
    if writes is not None and not isinstance(writes, Mapping):
        raise BadWrite(f"returned a {type(writes).__name__}. Return a dict of writes, a Command or None.")
    if not writes:
        return
    if node.writes is not None and (others := [name for name in writes if name not in node.writes]):
        allowed = listed(sorted(node.writes)) or "none"
        raise BadWrite(f"wrote to {others[0]!r}, but its writes= allows only {allowed}.", others[0])
    if node.namespace is not None:
        if not checked and Overwrite in map(type, writes.values()):
            raise BadWrite("wrote an Overwrite, which cannot replace a field from under a namespace.", node.namespace)
        writes = {node.namespace: dict(writes)}
    step.writes = writes if checked else schema.check(writes, step.values, watched, step.owner is None)
    if schema.once:
        check_once(schema, step, writes)


def check_once(schema: Schema, step: LiveStep, writes: Mapping[str, Any]) -> None:
    for name in schema.once.intersection(writes):
        if name in step.values and type(writes[name]) is not Overwrite:
            earlier = history.last_writer(step.parents, name)
            if earlier is not None:
                who = repr(earlier.id) if earlier.node.index else "the input"
                raise BadWrite(f"set {name!r}, which is set once in a run, and {who} already has.", name)


def place(error: BadWrite, step: LiveStep) -> None:
    """Say who wrote, and which field was changed in place."""
    error.node = error.node or step.node.name
    if isinstance(error, ChangedInPlace) and error.container is not None:
        fields = [*step.values.items(), *step.writes.items()]
        error.field = next((name for name, value in fields if holds(value, error.container)), None)
        error.container = None
