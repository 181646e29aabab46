"""Turns what the user declared into a `Plan`, or into a `GraphError` that lists every problem."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .arms import mark_arms
from .checks import limit_problems, outside_problems, shape_problems, stall_problems, verdict_problems
from .commands import END, START
from .dataflow import flow_problems
from .errors import BadWrite, GraphError
from .functions import Function
from .limit import Limit
from .models import schema_for
from .options import Stall, Wait
from .plan import Node, Plan, Router
from .quantities import is_count, is_duration, seconds
from .retry import Retry, is_error_type
from .schema import Schema, Values
from .tracing.errors import printable
from .tracing.names import nearest

Targets = Collection[str] | Mapping[Any, str]


@dataclass
class Declared:
    schema: Any
    name: str
    defaults: dict[str, Any]
    max_steps: int | None
    inputs: Collection[str] | None
    version: str | int | None
    nodes: list[tuple[str, Any, dict[str, Any], dict[str, Any]]] = field(default_factory=list)
    """Each with its name, its body, its options and the traits of its `NodeSpec`."""
    edges: list[tuple[list[Any], str]] = field(default_factory=list)
    loose: Sequence[str] | None = None
    """For `fanin.langgraph`: routes may lead anywhere. Of a loop that no declared edge enters, the first here leads."""
    deferred: Collection[str] = ()
    routers: list[tuple[str, Any, Targets | None]] = field(default_factory=list)


MAX_NODES = 100_000
MAX_NESTING = 250
MAX_HINTS = 20
"""Only so many problems are offered the nearest node, since each search goes through them all."""


def compile_plan(declared: Declared, types: Collection[type], limit: Limit | None) -> Plan:
    """`limit` is that of the run's entry."""
    if len(declared.nodes) > MAX_NODES:
        raise GraphError([f"A graph may have {MAX_NODES:,} nodes. Use each= for many steps of one kind."])
    return _Compiler(declared).compile(types, limit)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and bool(name.strip()) and "#" not in name


class _Compiler:
    def __init__(self, declared: Declared) -> None:
        self.declared = declared
        self.problems: list[str] = []
        self.nodes = {START: Node(START, 0)}
        self.unsure: set[Node] = set()
        """Nodes with an edge that could not be read: nothing more is said about where they lead."""
        self.functions: dict[tuple[int, tuple[str, ...]], Function] = {}
        try:
            self.schema = schema_for(declared.schema)
        except GraphError as error:
            self.problems += error.problems
            self.schema = Schema({}, is_open=True)
        self.problems += self.schema.problems()

    def compile(self, types: Collection[type], limit: Limit | None) -> Plan:
        declared = self.declared
        if not _is_name(declared.name):
            self.problems.append(f"The graph's name must be printable text without '#', not {declared.name!r}.")
        self._set_options(Node(declared.name, 0), declared.defaults)
        defaults = {} if self.problems else declared.defaults
        added = [(self._add(name, traits), fn, options) for name, fn, options, traits in declared.nodes]
        self.nodes[END] = Node(END, len(self.nodes))
        for node, fn, options in added:
            # A graph's defaults are for single calls, and a subgraph has its own for those.
            self._set_options(
                node,
                {**({} if isinstance(fn, Plan) else defaults), **({"retry": None} if node.outside else {}), **options},
            )
            self._set_body(node, fn)
        self._add_edges()
        for source, fn, targets in declared.routers:
            self._add_router(source, fn, targets)
        plan = Plan(declared.name, declared.schema, self.schema, list(self.nodes.values()))
        plan.max_steps, plan.types, plan.limit = declared.max_steps, tuple(types), limit
        if declared.max_steps is not None and not is_count(declared.max_steps):
            self.problems.append(f"max_steps must be a whole number from 1, not {declared.max_steps!r}.")
        plan.version = None if declared.version is None else printable(str(declared.version))
        if declared.inputs is not None:
            plan.inputs = self._fields(declared.inputs, "inputs=")
        if plan.depth > MAX_NESTING:
            self.problems.append(f"Subgraphs may be nested {MAX_NESTING} deep.")
        self.problems += (*limit_problems(plan), *outside_problems(plan), *verdict_problems(plan))
        misshapen = []
        if declared.loose is None:
            misshapen = [*shape_problems(plan, self.unsure)] or [*mark_arms(plan)]
        elif not self.problems:
            plan.loosen(declared.loose, declared.deferred)
        self.problems += misshapen
        if not misshapen and not self.unsure:
            plan.lay_out()
            self.problems += (*stall_problems(plan), *flow_problems(plan, plan.inputs))
        if self.problems:
            raise GraphError(list(dict.fromkeys(self.problems)))
        return plan

    def _add(self, name: str, traits: Mapping[str, Any]) -> Node:
        node = Node(name, len(self.nodes), **traits)
        if not _is_name(name) or name in (START, END):
            self.problems.append(f"{name!r} cannot name a node. Use printable text without '#', and not START or END.")
        elif self.nodes.setdefault(name, node) is not node:
            self.problems.append(f"The node {name!r} was added twice.")
        return node

    def _find(self, name: object, place: str, *, as_target: bool) -> Node | None:
        barred = START if as_target else END
        if name == barred:
            self.problems.append(f"{place} {'leads to START' if as_target else 'leaves END'}, which nothing can.")
        elif isinstance(name, str) and name in self.nodes:
            return self.nodes[name]
        else:
            others = (known for known in self.nodes if known != barred)
            hint = f" {nearest(name, others)}" if len(self.problems) < MAX_HINTS else ""
            self.problems.append(f"{place} names {name!r}, which is not a node.{hint}")
        return None

    def _function(self, fn: Any, place: str, *arguments: str) -> Function:
        key = id(fn), arguments
        function = self.functions.get(key) or self.functions.setdefault(key, Function(fn, arguments))
        if function.problem:
            self.problems.append(f"{place} {function.problem}.")
        return function

    def _set_body(self, node: Node, fn: Any) -> None:
        node.view = _view(self.schema, node.reads)
        if isinstance(fn, Plan):
            node.graph, node.body = fn, Function(_subgraph, ())
            return
        node.body = self._function(fn, f"The node {node.name!r}", *_arguments(node))
        if node.body.is_async and not node.body.wants_ctx and node.timeout is None and node.limit is None:
            node.direct = fn
        if node.destinations is None and (targets := node.body.targets()):
            self._destinations(node, targets)

    def _add_edges(self) -> None:
        edges: dict[Node, list[Node]] = {}
        for names, name in self.declared.edges:
            place = f"The edge from {', '.join(map(repr, names[:3]))} to {name!r}"
            target = self._find(name, place, as_target=True)
            sources = [source for name in names if (source := self._find(name, place, as_target=False))]
            if not names:
                self.problems.append(f"An edge to {name!r} has an empty list of sources.")
            if target is None:
                self.unsure.update(sources)
                continue
            for source in sources:
                edges.setdefault(source, []).append(target)
            if len(sources) > 1 and target.name != END:
                target.needs += (tuple(dict.fromkeys(sources)),)
        for source, targets in edges.items():
            source.edges = tuple(targets)

    def _add_router(self, name: str, fn: Any, targets: Targets | None) -> None:
        place = f"The router of {name!r}"
        function = self._function(fn, place, "state")
        if source := self._find(name, "A router", as_target=False):
            if targets is None:
                targets = function.targets()
            source.routers += (self._router(source, function, targets, place),)

    def _router(self, source: Node, fn: Function | None, targets: Any, place: str) -> Router:
        if isinstance(targets, str) or not isinstance(targets, Collection) or not targets:
            self.problems.append(
                f"{place} declares no targets."
                " Pass a list of nodes or a dict of label to node, or give it a Literal return type."
            )
            targets = ()
        pairs = list(targets.items() if isinstance(targets, Mapping) else zip(targets, targets, strict=True))
        found = {label: node for label, name in pairs if (node := self._find(name, place, as_target=True))}
        if not found or any(not isinstance(name, str) or label not in found for label, name in pairs):
            self.unsure.add(source)
        return Router(fn, found, {node.name: node for node in found.values()})

    def _set_options(self, node: Node, options: Mapping[str, Any]) -> None:
        setters: dict[str, Callable[[Node, Any], str | None]] = {
            "each": self._each,  # In this order: the later ones depend on the earlier.
            "namespace": self._namespace,
            "reads": self._reads,
            "writes": self._writes,
            "limit": self._limit,
            "wait": self._wait,
            "stall": self._stall,
            "timeout": self._timeout,
            "retry": self._retry,
            "fallback": self._fallback,
            "on_error": self._on_error,
            "max_visits": self._max_visits,
            "destinations": self._destinations,
            "task_queue": self._task_queue,
        }
        for name in options.keys() - setters.keys():
            self.problems.append(f"{node.name!r} has the unknown option {name!r}. {nearest(name, setters)}")
        for name, setter in setters.items():
            if (value := options.get(name)) is not None and (expected := setter(node, value)):
                self.problems.append(f"{name}={value!r} of {node.name!r} must be {expected}.")

    # Each of these sets one option, or says what its value should have been.

    def _each(self, node: Node, each: Any) -> str | None:
        if isinstance(each, str):
            node.each = each
            return None if self.schema.has(each) else f"a field. {nearest(each, self.schema.fields)[:-1]}"
        node.each = self._function(each, f"each= of {node.name!r}", "state")
        return None

    def _namespace(self, node: Node, name: Any) -> str | None:
        if not self.schema.has(name):
            return f"a field. {nearest(name, self.schema.fields)[:-1]}"
        node.namespace = name
        return None if self.schema.add_namespace(name) else "a field that holds a dict or a TypedDict"

    def _fields(self, names: Any, place: str, *, of_state: bool = True) -> frozenset[str]:
        if isinstance(names, str) or not isinstance(names, Collection) or not all(isinstance(n, str) for n in names):
            self.problems.append(f"{place} must be a list of fields, not {names!r}.")
            return frozenset()
        for name in names if of_state else ():
            if not self.schema.has(name):
                self.problems.append(
                    f"{place} names {name!r}, which is not a field. {nearest(name, self.schema.fields)}"
                )
        return frozenset(names)

    def _reads(self, node: Node, names: Any) -> None:
        node.reads = self._fields(names, f"reads= of {node.name!r}")

    def _writes(self, node: Node, names: Any) -> None:
        node.writes = self._fields(names, f"writes= of {node.name!r}", of_state=node.namespace is None)

    def _limit(self, node: Node, limit: Any) -> str | None:
        if not isinstance(limit, Limit) or limit.max_wait is not None:
            return "a Limit without max_wait, which is for a run's entry"
        node.limit = limit
        return None

    def _wait(self, node: Node, wait: Any) -> str | None:
        node.wait = self._valid(node, wait, Wait)
        return None if isinstance(wait, Wait) else "a Wait, such as Wait(first=1)"

    def _stall(self, node: Node, stall: Any) -> str | None:
        node.stall = self._valid(node, stall, Stall)
        if node.stall is not None and isinstance(stall.score, str):
            self._fields([stall.score], f"The Stall of {node.name!r}")
        return None if isinstance(stall, Stall) else "a Stall, such as Stall('score', laps=3)"

    def _valid(self, node: Node, option: Any, cls: type[Retry | Stall | Wait]) -> Any:
        problems = list(option.problems()) if isinstance(option, cls) else None
        self.problems += (f"In {node.name!r}, {problem}." for problem in problems or ())
        return option if problems == [] else None

    def _task_queue(self, node: Node, name: Any) -> str | None:
        node.task_queue = name
        return None if _is_name(name) else "printable text without '#'"

    def _timeout(self, node: Node, timeout: Any) -> str | None:
        if not is_duration(timeout):
            return "a number of seconds above 0"
        node.timeout = seconds(timeout)
        return None

    def _retry(self, node: Node, retry: Any) -> str | None:
        node.retry = self._valid(node, retry, Retry)
        return None if isinstance(retry, Retry) else "a Retry, such as Retry(attempts=3)"

    def _fallback(self, node: Node, fallback: Any) -> str | None:
        if callable(fallback):
            node.fallback = self._function(fallback, f"The fallback of {node.name!r}", *_arguments(node), "error")
        elif isinstance(fallback, Mapping):
            node.fallback = dict(fallback)
            for name, value in fallback.items():
                try:
                    self.schema.check_alone(*(node.namespace, {name: value}) if node.namespace else (name, value))
                except BadWrite as error:
                    self.problems.append(f"The fallback of {node.name!r} {error.args[0]}")
        else:
            return "a dict of writes or a function"
        return None

    def _on_error(self, node: Node, on_error: Any) -> str | None:
        handlers = on_error if isinstance(on_error, Mapping) else {Exception: on_error}
        for caught, name in handlers.items():
            if handler := self._find(name, f"on_error of {node.name!r}", as_target=True):
                node.on_error += ((caught, handler),)
        return None if all(map(is_error_type, handlers)) else "a node, or a dict of Exception type to node"

    def _max_visits(self, node: Node, most: Any) -> str | None:
        if not is_count(most):
            return "a whole number from 1"
        node.max_visits = most
        return None

    def _destinations(self, node: Node, targets: Any) -> None:
        node.destinations = self._router(node, None, targets, f"destinations= of {node.name!r}")


async def _subgraph() -> None:
    """Stands for the body of a node that is a graph, which the runtime runs itself."""


def _view(schema: Schema, reads: frozenset[str] | None) -> Callable[[Values], Any] | None:
    if reads is None:
        return schema.view
    names, view = sorted(reads), schema.view

    def narrowed(values: Values) -> Any:
        seen = Values({name: values[name] for name in names if name in values})
        return seen if view is None else view(seen)

    return narrowed


def _arguments(node: Node) -> tuple[str, ...]:
    return ("state",) if node.each is None else ("state", "item")
