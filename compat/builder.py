"""LangGraph's `StateGraph`, which declares one of the engine's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

import fanin
from fanin import END, START, BadRoute, GraphError, loops
from fanin.compiler import Declared, compile_plan
from fanin.functions import Function
from fanin.quantities import seconds

from . import channels
from .callables import Action
from .compiled import CompiledStateGraph
from .savers import Saver
from .stepping import Branch, Policies, Stepping, Wiring, check_fork
from .types import RetryPolicy, Unsupported, refuse


class InvalidGraphError(GraphError, ValueError):
    """LangGraph raises a `ValueError`."""


@dataclass
class _Node:
    action: Action | CompiledStateGraph
    schema: Any
    options: dict[str, Any]
    targets: list[str]
    defer: bool = False


class StateGraph[*Schemas]:
    def __init__(
        self,
        state_schema: Any,
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
        **others: Any,
    ) -> None:
        refuse("StateGraph", others)
        self.state_schema = state_schema
        self.context_schema = context_schema
        self.input_schema = input_schema or state_schema
        self.output_schema = output_schema or state_schema
        self.nodes: dict[str, _Node] = {}
        self._edges: list[tuple[list[str], str]] = []
        self._branches: list[tuple[str, Action, dict[Any, str] | None]] = []
        self._defaults: dict[str, Any] = {}

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        input_schema: Any = None,
        retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None,
        error_handler: Any = None,
        destinations: Mapping[str, str] | Sequence[str] | None = None,
        timeout: float | timedelta | None = None,
        **others: Any,
    ) -> Self:
        refuse("add_node", others)
        if action is None:
            action, node = node, getattr(node, "__name__", None) or getattr(node, "name", None) or type(node).__name__
        if node in self.nodes or node in (START, END):
            raise InvalidGraphError([f"The name {node!r} is already taken."])
        options = _given(retry_policy=retry_policy, error_handler=error_handler, timeout=timeout)
        self.nodes[node] = replace(self._node(action, input_schema, options, destinations), defer=defer)
        return self

    def set_node_defaults(
        self, *, retry_policy: Any = None, error_handler: Any = None, timeout: Any = None, **others: Any
    ) -> Self:
        refuse("set_node_defaults", others)
        self._defaults |= _given(retry_policy=retry_policy, error_handler=error_handler, timeout=timeout)
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        self._edges.append(([start_key] if isinstance(start_key, str) else list(start_key), end_key))
        return self

    def add_conditional_edges(
        self, source: str, path: Any, path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        path_map = path_map or _declared_by(path)
        targets = dict(path_map) if isinstance(path_map, Mapping) else {name: name for name in path_map}
        self._branches.append((source, Action(path), targets or None))
        return self

    def add_sequence(self, nodes: Iterable[Any]) -> Self:
        previous = None
        for node in nodes:
            self.add_node(*node) if isinstance(node, tuple) else self.add_node(node)
            name = next(reversed(self.nodes))
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: Any, path_map: Mapping[Any, str] | Sequence[str] | None = None) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def compile(
        self,
        checkpointer: Saver | None = None,
        *,
        interrupt_before: str | Sequence[str] | None = None,
        interrupt_after: str | Sequence[str] | None = None,
        name: str | None = None,
        types: Iterable[type] = (),
        **others: Any,
    ) -> CompiledStateGraph:
        """`types` is fanin's own: classes that the checkpointer must save, but that no schema names."""
        refuse("compile", others)
        if checkpointer and not isinstance(checkpointer, Saver):
            raise Unsupported(
                f"fanin.langgraph doesn't support checkpointer={checkpointer!r}. Use one of its own savers."
            )
        nodes = self._with_handlers()
        schemas = [self.state_schema, self.input_schema, self.output_schema, *(node.schema for node in nodes.values())]
        schema = channels.channels(dict.fromkeys(schemas))
        wiring = self._wire(nodes, interrupt_before, interrupt_after)
        stepping = Stepping({})
        declared = Declared(schema, name or "LangGraph", {}, None, None, None, loose=list(nodes))
        declared.deferred = {name for name, node in nodes.items() if node.defer}
        # LangGraph merges parallel writes in the order of the nodes' names.
        declared.nodes = [(key, *self._declare(key, nodes[key], wiring[key], stepping), {}) for key in sorted(nodes)]
        declared.edges = [(sources, target) for sources, target in self._edges if sources != [START]]
        declared.edges += [([name], END) for name in nodes if not wiring[name].edges]
        declared.routers = [(START, stepping.start, [*wiring[START].edges, *_targets(wiring[START]), END])]
        try:
            plan = compile_plan(declared, [*types, *channels.stored_classes(schemas, schema)], None)
        except GraphError as error:
            raise InvalidGraphError(error.problems) from None
        plan.outputs = channels.names(self.output_schema)
        stepping.wirings[plan] = wiring
        return CompiledStateGraph(self, fanin.App(plan, None, None, None, False, stepping), checkpointer or None)

    def _node(self, action: Any, schema: Any, options: dict[str, Any], destinations: Any) -> _Node:
        if isinstance(action, CompiledStateGraph):
            refuse("add_node for a subgraph", {"input_schema": schema})
            return _Node(action, self.state_schema, options, list(destinations or ()))
        made = Action(action)
        return _Node(
            made, schema or made.schema or self.state_schema, options, list(destinations or _declared_by(action))
        )

    def _with_handlers(self) -> dict[str, _Node]:
        nodes = {}
        for name, node in self.nodes.items():
            nodes[name] = replace(node, options=self._defaults | node.options)
            if handler := nodes[name].options.get("error_handler"):
                nodes[f"__error_handler__{name}"] = self._node(handler, None, {}, None)
        return nodes

    def _wire(self, nodes: dict[str, _Node], before: Any, after: Any) -> dict[str, Wiring]:
        wiring = {name: Wiring() for name in (START, *nodes)}
        named = [
            *(source for sources, _ in self._edges for source in sources),
            *(branch[0] for branch in self._branches),
        ]
        named += [name for names in (before, after) if names and names != "*" for name in names]
        if problems := [f"There is no node {name!r}." for name in dict.fromkeys(named) if name not in wiring]:
            raise InvalidGraphError(problems)
        for sources, target in self._edges:
            for source in sources:
                wiring[source].edges.append(target)
        for source, action, targets in self._branches:
            action.read = channels.reader(
                action.schema or (nodes[source].schema if source in nodes else self.state_schema)
            )
            wiring[source].branches.append(Branch(action, targets))
        if not wiring[START].edges and not wiring[START].branches:
            raise InvalidGraphError(["The graph has no entry point. Add add_edge(START, first_node)."])
        for name in nodes:
            wiring[name].before, wiring[name].after = (
                names == "*" or name in (names or ()) for names in (before, after)
            )
        _mark_undeclared(wiring, nodes)
        return wiring

    def _declare(self, name: str, node: _Node, wiring: Wiring, stepping: Stepping) -> tuple[Any, dict[str, Any]]:
        options: dict[str, Any] = {
            "destinations": [*wiring.edges, *_targets(wiring), *node.targets, END],
            "max_visits": 2**62,
        }
        if policy := node.options.get("retry_policy"):
            options["retry"] = Policies(policies=(policy,) if hasattr(policy, "retry_on") else tuple(policy))
        if node.options.get("error_handler"):
            options["on_error"] = f"__error_handler__{name}"
        if (timeout := node.options.get("timeout")) is not None:
            if not isinstance(timeout, int | float | timedelta):
                raise Unsupported(f"fanin.langgraph doesn't support timeout={timeout!r}. Pass seconds.")
            wiring.timeout = seconds(timeout)
        if isinstance(node.action, Action):
            wiring.action, node.action.read = node.action, channels.reader(node.schema)
            return node.action.as_node, options
        inner = node.action.app
        assert isinstance(inner.hooks, Stepping)
        stepping.wirings |= inner.hooks.wirings
        shared, own = channels.names(node.action.builder.input_schema), channels.names(self.state_schema)
        if shared is not None:
            options["reads"] = [field for field in shared if own is None or field in own]
        return inner.plan, options


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _declared_by(fn: Any) -> list[str]:
    return Function(fn, ()).targets() if callable(fn) else []


def _targets(wiring: Wiring) -> list[str]:
    return [target for branch in wiring.branches for target in (branch.targets or {}).values()]


def _mark_undeclared(wiring: dict[str, Wiring], nodes: dict[str, _Node]) -> None:
    names = list(wiring)
    places = {name: place for place, name in enumerate(names)}
    edges = {
        places[name]: {
            places[target]
            for target in (*own.edges, *_targets(own), *(nodes[name].targets if name in nodes else ()))
            if target in places
        }
        for name, own in wiring.items()
    }
    sources, left = loops.reverse(edges), set(edges)
    for name, own in wiring.items():
        if any(branch.targets is None for branch in own.branches) and places[name] in left:
            for place in loops.reachable([places[name]], sources, left):
                wiring[names[place]].undeclared_ahead = name
                left.discard(place)
    try:
        for name, own in wiring.items():
            check_fork(name, own.edges, wiring)
    except BadRoute as error:
        raise InvalidGraphError([str(error)]) from None
