"""A file's state: the fields that it declares, with those that its ready-made nodes write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fanin import NodeSpec

from .. import demands as asked
from ..check import FIELDS as CHECK_FIELDS
from ..demands import Demand, typed_dict, union
from ..operands import nearest
from ..outside import FIELDS as WRITE_FIELDS
from ..outside import Status
from .forms import BAD, sound
from .hints import hint_of, one_of
from .problems import Source, Where
from .scope import Scope

_WRITTEN: dict[str, dict[str, Any]] = {
    "check": dict(zip(CHECK_FIELDS, (bool, bool, list[str], list[str]), strict=True)),
    "write": dict(zip(WRITE_FIELDS, (str, Status, str | None), strict=True)),
}
_UNTYPED: Any = object()


def demands_of(source: Source) -> list[Demand]:
    return [
        demand._replace(where=where)
        for texts in (source.conditions, source.expressions)
        for where, text in texts.items()
        for demand in asked.demands_in(text, is_condition=texts is source.conditions)
    ]


class State:
    """`related` are the demands of the graph's parents and subgraphs, which count where its own say nothing."""

    def __init__(self, graph: dict[str, Any], nodes: dict[str, Any], scope: Scope, related: Sequence[Demand]) -> None:
        self._scope = scope
        self._demands = demands_of(scope.source)
        self._related = related
        self._about_items = {("nodes", name, "arguments") for name, node in nodes.items() if "each" in node}
        self._class: Any = None
        self._declared = self._declare(graph.get("state"))
        self._known = dict(self._declared or {})
        self.outputs = {name: dict(self._written(name, node)) for name, node in nodes.items()}
        """For each node, the type of each field that it writes."""
        self._added: dict[str, Any] = {}
        for untyped in (False, True):  # An untyped field may take its type from a typed one that it is compared with.
            for name, node in nodes.items():
                self._settle(name, node, untyped)
            self._known = self._added | (self._declared or {})

    def schema(self) -> Any:
        if self._class is not None or self._declared is None:
            return self._class or dict
        return typed_dict("State", self._known, total=False)

    def literals(self, node: str) -> dict[str, list[Any]]:
        found = {name: asked.literals(name, [*self._demands, *self._related]) for name in self.outputs[node]}
        return {name: values for name, values in found.items() if values}

    def check_uses(self) -> None:
        """Hold every condition and every field's name against the state."""
        source = self._scope.source
        named = [*source.fields.items(), *((demand.where, demand.path[0]) for demand in self._demands)]
        fields = self._declared if self._class else None if self._declared is None else self._known
        for where, name in named:
            if fields is not None and name not in fields and where[:3] not in self._about_items:
                source.report(where, f"The state has no field {name!r}. {nearest(name, fields)}")
        for demand in self._demands:
            if objection := asked.objection(demand, self._known):
                source.report(demand.where, objection)

    def _declare(self, given: Any) -> dict[str, Any] | None:
        if isinstance(given, dict):
            return {name: hint_of(part, ("state", name), self._scope) for name, part in given.items()}
        if isinstance(given, str):
            classes = {name: cls for name, cls in self._scope.functions.items() if isinstance(cls, type)}
            how = "Hand it over with functions= or --functions."
            self._class = self._scope.find("class", given, classes, ("state",), how)
        return asked.fields_of(self._class)

    def _written(self, name: str, node: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        where: Where = ("nodes", name)
        yield from _WRITTEN.get(node["type"], {}).items()
        if "output_fields" in node:
            yield from self._listed(node["output_fields"], (*where, "output_fields"))
        if node["type"] == "human":
            yield name, self._hint(node.get("answer_type"), (*where, "answer_type"))
        if node["type"] == "function" and isinstance(spec := self._scope.functions.get(node["function"]), NodeSpec):
            yield from ((field, Any) for field in spec.options_for(name).get("writes") or ())
        if isinstance(node.get("output"), str):
            yield node["output"], Any
        if node.get("phrases") and isinstance(flags := node.get("flags", "filter_flags"), str):
            yield flags, list[str]

    def _listed(self, given: Any, where: Where) -> Iterator[tuple[str, Any]]:
        if isinstance(given, dict):
            yield from ((name, self._hint(part, (*where, name))) for name, part in given.items())
        elif isinstance(given, list):
            seen = set()
            for place, item in enumerate(given):
                fields: Iterable[tuple[str, Any]] = self._listed(item, (*where, place))
                if _describes_one_field(item):
                    fields = [(item["name"], self._hint(item.get("type"), (*where, place, "type")))]
                for name, hint in fields:
                    if name in seen:
                        self._scope.source.report((*where, place), f"{name!r} is listed twice. Keep one.")
                    seen.add(name)
                    yield name, hint
        elif given is not BAD:
            yield given, _UNTYPED

    def _hint(self, given: Any, where: Where) -> Any:
        return _UNTYPED if given is None else hint_of(given, where, self._scope)

    def _settle(self, name: str, node: dict[str, Any], untyped: bool) -> None:
        outputs, namespace = self.outputs[name], node.get("namespace")
        if isinstance(namespace, str):
            self._added.setdefault(namespace, dict[str, Any])
        for field, hint in outputs.items():
            if (hint is _UNTYPED) is not untyped:
                continue
            if untyped:
                path = (namespace, field) if isinstance(namespace, str) else (field,)
                hint = outputs[field] = self._inferred(path, closed=node["type"] != "human")
            fallback = node.get("fallback")
            others = [fallback[field]] if isinstance(fallback, dict) and field in fallback else []
            others += [node["default"]] if "default" in node else []
            hint = union([hint, *(_type_of(value) for value in others)])
            if namespace is None:
                self._added[field] = union([self._added.get(field, hint), hint])

    def _inferred(self, path: tuple[str, ...], closed: bool) -> Any:
        if (declared := asked.bare((self._declared or {}).get(path[0], Any))) is not Any and len(path) == 1:
            return declared
        own = asked.inferred(path, self._demands, self._known, closed)
        return asked.inferred(path, self._related, self._known, closed) if own is Any else own


def _describes_one_field(item: Any) -> bool:
    """`{name: x, type: number}` does, but `{name: string, type: string}` is two fields."""
    if not isinstance(item, dict) or not {"name"} < item.keys() <= {"name", "type", "description"}:
        return False
    return isinstance(item["name"], str) and item["name"].partition("|")[0].strip() not in ("string", "str")


def _type_of(value: Any) -> Any:
    return type(value) if value is None or isinstance(value, list | Mapping) or not sound(value) else one_of([value])
