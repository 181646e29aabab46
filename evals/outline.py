"""What grading needs to know of a graph. A node's *place* is its name, or `sub/name` inside the subgraph `sub`."""

import contextlib
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from fanin import App, StateGraph

from .. import hints
from ..plan import Node, Plan
from ..tracing.records import jsonable

_VISIT = re.compile(r"#\d+(?:\[\d+\])?")


def place_of(step_id: str) -> str:
    return _VISIT.sub("", step_id)


def is_outermost(step_id: str) -> bool:
    """Neither an item nor a step of a subgraph."""
    return step_id.partition("#")[2].isdecimal()


def is_model_call(tool: str) -> bool:
    return tool == "chat" or tool.startswith("chat ")


class Outline:
    def __init__(self, graph: App[Any] | StateGraph[Any]) -> None:
        self.app = app = graph.compile() if isinstance(graph, StateGraph) else graph
        self.schema = app.plan.schema
        self.nodes: dict[str, Node] = {}
        self.plans: dict[str, Plan] = {}
        self._add(app.plan, "")
        self.outermost = [node.name for node in app.plan.nodes[1:-1]]
        operations = [self._write_option(place, "operation") for place, node in self.nodes.items() if node.outside]
        self.operations: list[str] | None = None if None in operations else list(dict.fromkeys(operations))
        """None if a write node of the user's own kind may make any."""

    def _add(self, plan: Plan, prefix: str) -> None:
        for node in plan.nodes[1:-1]:
            self.nodes[prefix + node.name], self.plans[prefix + node.name] = node, plan
            if node.graph is not None:
                self._add(node.graph, f"{prefix}{node.name}/")

    def _write_option(self, place: str, option: str) -> Any:
        return getattr(getattr(self.nodes[place].body.fn, "__self__", None), option, None)

    def ignores_repeats(self, place: str) -> bool:
        """Whether the write node declares that its service ignores a repeated key."""
        return self._write_option(place, "idempotent") is True

    def typed(self, values: Mapping[str, Any], place: str | None = None) -> dict[str, Any]:
        """`values` with JSON made into the classes that the schema names. What will not convert is left as it is."""
        fields = (self.schema if place is None else self.plans[place].schema).fields
        return {
            name: value if name not in fields or fields[name].fits(value) else _converted(value, fields[name].hint)
            for name, value in values.items()
        }


def _converted(value: Any, hint: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError):
        if any(map(hints.is_model, hints.classes([hint]))):
            return sys.modules["pydantic"].TypeAdapter(hint).validate_json(json.dumps(jsonable(value)), strict=True)
        return msgspec.convert(value, hint)
    return value
