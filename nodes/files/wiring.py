"""A file's edges: those that it names, and those from a node with no `next` to the one listed after it."""

import contextlib
from collections.abc import Callable
from typing import Any

from fanin import END, START, BadInput, StateGraph
from fanin.tracing.names import closest, nearest

from .. import conditions
from ..decision import branch
from ..operands import kind
from .forms import BAD, sound
from .problems import Where
from .scope import Scope, missing


class Wiring:
    def __init__(self, nodes: dict[str, Any], scope: Scope) -> None:
        self._nodes = nodes
        self._scope = scope
        self._report = scope.source.report
        self._named: dict[str, Where] = {}
        """For each node, the first edge that leads to it."""
        self._edges: list[tuple[str, str]] = []
        self._routers: list[tuple[str, Callable[..., Any], Any]] = []
        self.unsure = False
        """Whether an edge could not be read. Then nothing can be said of the graph's shape."""

    def target(self, name: Any, where: Where) -> str:
        if name == "END":
            return END
        if (node := self._node(name, where, "END")) in self._nodes:
            self._named.setdefault(node, where)
            return node
        return END

    def targets(self, given: Any, where: Where) -> Any:
        """A name, a list of names or a mapping to names, in the same shape."""
        if isinstance(given, list):
            return [self.target(name, (*where, place)) for place, name in enumerate(given)]
        if isinstance(given, dict):
            return {label: self.targets(name, (*where, label)) for label, name in given.items()}
        return self.target(given, where)

    def _node(self, name: Any, where: Where, *others: str) -> str:
        if name in self._nodes:
            return str(name)
        close = None
        if name is not BAD:
            known = [*self._nodes, *others]
            close = closest(name, known)
            self._report(where, f"There is no node {name!r}. {nearest(name, known)}")
        self.unsure |= close is None
        return close or END

    def branches(self, given: dict[str, Any], where: Where) -> tuple[Callable[..., Any], Any, Any]:
        """The test and the two ways of a decision."""
        yes, no = (self.targets(given[key], (*where, key)) for key in ("true_next", "false_next"))
        test = self._scope.test(given["condition"], (*where, "condition")) if sound(given["condition"]) else missing
        return test, yes, no

    def lead(self, source: str, given: Any, where: Where) -> None:
        """Add what a `next` or a `start` says."""
        if isinstance(given, list):
            for place, way in enumerate(given):
                self.lead(source, way, (*where, place))
        elif not isinstance(given, dict):
            self._edges.append((source, self.target(given, where)))
        elif "condition" in given:
            self._routers.append((source, *branch(*self.branches(given, where))))
        elif "cases" in given:
            self._routers.append((source, *self._switch(given, where)))
        else:
            router = self._scope.function(given["function"], (*where, "function")) if sound(given) else missing
            targets = self.targets(given["targets"], (*where, "targets"))
            self._routers.append((source, router, [END] if isinstance(targets, str) else targets))

    def _switch(self, given: dict[str, Any], where: Where) -> tuple[Callable[..., Any], list[str]]:
        found = self.targets(given["cases"], (*where, "cases"))
        cases = found if isinstance(found, dict) else {"": found}
        default = self.targets(given["default"], (*where, "default")) if "default" in given else None
        text = given["value"]
        read = missing if text is BAD else conditions.expression(text)
        if text is not BAD:  # As a condition, the cases tell the field's type and literals, and are held against them.
            for label in cases if isinstance(found, dict) else ():
                with contextlib.suppress(BadInput):  # Together they may be too long for one.
                    conditions.parse(test := f"({text}\n) == {label!r}")
                    self._scope.source.note((*where, "cases", label), test, is_condition=True)

        def choose(state: Any) -> Any:
            value = read(state)
            if not isinstance(value, str):
                raise conditions.ConditionError(f"`{text}` is {kind(value)}, but its cases are text.")
            if (way := cases.get(value, default)) is None:
                raise conditions.ConditionError(f"`{text}` is none of {', '.join(map(repr, cases))}. Add a default.")
            return way

        ways = [*cases.values(), default or []]
        return choose, list(dict.fromkeys(name for way in ways for name in ([way] if isinstance(way, str) else way)))

    def connect(self, graph: dict[str, Any], built: StateGraph[Any]) -> None:
        """Add every edge. Call it once the nodes' own targets, such as `on_error`, have been read."""
        joins = {name: self._needs(name, node["needs"]) for name, node in self._nodes.items() if "needs" in node}
        joined = {(source, name) for name, sources in joins.items() for source in sources}
        leaving = {source for source, _ in joined}
        ends = self._ends(graph.get("end", []))
        for name, following in zip(self._nodes, [*self._nodes, None][1:], strict=True):
            node = self._nodes[name]
            own = next((key for key in ("true_next", "next") if key in node), None)
            if name in ends and own:
                self._report(ends[name], f"{name!r} is in end, but also has {own}. Keep one.")
            elif name in ends:
                self._edges.append((name, END))
            elif not own and name not in leaving and "destinations" not in node:
                self._edges.append((name, self._following(name, following)))
        for source, name in dict.fromkeys(self._edges):
            if (source, name) not in joined:
                built.add_edge(source, name)
        for name, sources in joins.items():
            if sources:
                built.add_edge(sources, name)
        for router in self._routers:
            built.add_conditional_edges(*router)

    def read(self, graph: dict[str, Any]) -> None:
        """Read `start` and each `next`."""
        self.lead(START, graph["start"], ("start",))
        for name, node in self._nodes.items():
            self.unsure |= node["type"] is BAD
            if "next" in node and node["type"] == "decision":
                self._report(("nodes", name, "next"), "A decision has true_next and false_next, and no next.")
            elif "next" in node:
                self.lead(name, node["next"], ("nodes", name, "next"))

    def _ends(self, given: Any) -> dict[str, Where]:
        listed = given if isinstance(given, list) else [given]
        wheres = [("end", place) if listed is given else ("end",) for place in range(len(listed))]
        return {self._node(name, where): where for name, where in zip(listed, wheres, strict=True)}

    def _needs(self, name: str, given: Any) -> list[str]:
        where: Where = ("nodes", name, "needs")
        self._named.setdefault(name, where)
        sources = []
        for place, source in enumerate(given if isinstance(given, list) else [given]):
            if (source := self._node(source, (*where, place))) == END:
                continue
            if self._nodes[source]["type"] == "decision":
                self._report((*where, place), f"{source!r} is a decision. Name {name!r} in its branches instead.")
                self.unsure = True
            else:
                sources.append(source)
        return list(dict.fromkeys(sources))

    def _following(self, name: str, following: str | None) -> str:
        if following is not None and following not in self._named:
            return following
        if self._nodes[name]["type"] is not BAD:
            why = "it is the last node"
            if following is not None:
                line = self._scope.source.lines.get(self._named[following])
                why = f"another edge{f', on line {line},' if line else ''} leads to {following!r}, which is listed next"
            self._report(("nodes", name), f"{name!r} has no next, and {why}. Give it a next, or list it in end.")
        self.unsure |= following is not None
        return END
