"""From a node's definition to the ready-made node of its type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fanin import BadInput
from fanin.tracing.names import closest

from ..agent import agent_for
from ..check import check
from ..filter import filter
from ..human import human
from ..mcp import MCPTool
from ..outside import write
from ..task import task, task_for
from ..tool import fields_with_item, tool
from .problems import Where
from .scope import Scope, missing
from .state import State


@dataclass
class Definition:
    """A node whose own keys all have the right form."""

    name: str
    keys: dict[str, Any]
    scope: Scope
    state: State

    def at(self, *keys: str | int) -> Where:
        return ("nodes", self.name, *keys)

    def given(self, *keys: str) -> dict[str, Any]:
        return {key: self.keys[key] for key in keys if key in self.keys}

    def function(self, key: str) -> Callable[..., Any]:
        return self.scope.function(self.keys[key], self.at(key))


def _model(keys: dict[str, Any], where: Where, scope: Scope) -> Any:
    """A model that has a problem is None in the scope."""
    name, default = keys.get("model", "default"), scope.models.get("default")
    if (model := scope.models.get(name)) is not None:
        return model.capped(default.token_budget) if default and model.token_budget is None else model
    if "model" not in keys or name in scope.models:
        return None
    if name not in (model.name for model in scope.models.values() if model) and (close := closest(name, scope.models)):
        scope.source.report(
            (*where, "model"), f"There is no model {name!r}. Did you mean {close!r}? If not, add it to models."
        )
    return default.renamed(name) if default else name


def _task(node: Definition) -> Any:
    return task_for(node.state.answer(node.name), _model(node.keys, node.at(), node.scope))


def _agent(node: Definition) -> Any:
    tools: dict[str, Any] = {}
    for place, given in enumerate(node.keys["tools"]):
        where = node.at("tools", place)
        if isinstance(given, str):
            name, found = given, node.scope.body(given, where)
        else:
            name, server = given.get("tool", f"{given['server']}.*"), node.scope.server(given["server"], where)
            found = missing if server is None else server.tool(name) if "tool" in given else server
        if name in tools:
            node.scope.source.report(where, f"The agent already has a tool called {name!r}.")
        tools[name] = found
    model = _model(node.keys, node.at(), node.scope)
    return agent_for(node.state.answer(node.name), model, tools, **node.given("max_turns"))


def _arguments(node: Definition) -> Any:
    given = node.keys.get("arguments")
    if not isinstance(given, dict):
        return given
    if list(given) == ["function"]:
        return node.scope.computed(given, node.at("arguments"))
    readers = {name: node.scope.reader(part, node.at("arguments", name)) for name, part in given.items()}
    if node.keys["type"] == "tool" and all(isinstance(part, str) for part in given.values()):
        return given

    def arguments(state: Any, *items: Any) -> dict[str, Any]:
        fields = fields_with_item(state, items) if items else state
        return {name: read(fields) for name, read in readers.items()}

    return arguments


def _tool(node: Definition) -> Any:
    keys, arguments = node.keys, _arguments(node)
    if ("function" in keys) == ("server" in keys) or ("server" in keys and "tool" not in keys):
        raise BadInput("A tool needs either function, or server and tool.")
    fn: Callable[..., Any] | MCPTool = missing
    if "function" in keys:
        fn = node.scope.body(keys["function"], node.at("function"))
    elif server := node.scope.server(keys["server"], node.at("server")):
        fn = server.tool(keys["tool"])
    if fn is missing:
        return missing
    return tool(fn, arguments=arguments, output=keys.get("output"), name=keys.get("tool", keys.get("function")))


def _function(node: Definition) -> Any:
    return node.scope.body(node.keys["function"], node.at("function"))


def _check(node: Definition) -> Any:
    def rule(given: Any, where: Where) -> Callable[..., Any]:
        test = node.scope.test(given, where)

        async def on_the_loop(state: Any) -> Any:  # A condition is far quicker than the way to a thread.
            return test(state)

        return on_the_loop if isinstance(given, str) else test

    layers = {
        layer: {name: rule(given, node.at(layer, name)) for name, given in rules.items()}
        for layer, rules in node.given("format", "evidence", "facts", "risk").items()
    }
    review = node.keys.get("review")
    if review is not None and "prompt" in review:
        model = _model(review, node.at("review"), node.scope)
        review = task(review["prompt"], output_fields={"objections": list[str]}, model=model)
    elif review is not None:
        review = node.scope.body(review["function"], node.at("review", "function"))
    return check(**layers, review=review)


def _human(node: Definition) -> Any:
    parts = {"question": node.keys.get("description", node.name), **node.given("question", "assignee", "suggestion")}
    computed = {key: node.scope.computed(part, node.at(key)) for key, part in parts.items()}
    return human(**computed, **node.given("timeout_seconds", "default"), type=node.state.outputs[node.name][node.name])


def _write(node: Definition) -> Any:
    keys = node.keys
    return write(
        node.function("submit"),
        operation=keys.get("operation", node.name),
        key=node.scope.reader(keys["key"], node.at("key")),
        lookup=None if keys["lookup"] is None else node.function("lookup"),
        otherwise=keys["otherwise"],
        arguments=_arguments(node),
        **node.given("idempotent"),
    )


def _filter(node: Definition) -> Any:
    if "namespace" in node.keys:
        raise BadInput("A filter takes no namespace: it would leave its fields unmasked.")
    return filter(**node.given("fields", "phrases", "kinds", "flags"))


BUILDERS: dict[str, Callable[[Definition], Any]] = {
    "task": _task,
    "agent": _agent,
    "tool": _tool,
    "function": _function,
    "check": _check,
    "human": _human,
    "write": _write,
    "filter": _filter,
}
"""A decision is part of the wiring, and a graph node is another file."""
