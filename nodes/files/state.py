"""A file's state: the fields that it declares, with those that its ready-made nodes write."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fanin import BadInput, NodeSpec
from fanin.tracing.names import nearest

from ..answers import Answer
from ..check import FIELDS as CHECK_FIELDS
from ..demands import Demands, Path, demands_in, literals
from ..inference import Types, bare, hints_of, typed_dict, union
from ..outside import FIELDS as WRITE_FIELDS
from ..outside import Status
from .forms import BAD, sound
from .hints import hint_of, one_of
from .problems import Source, Where
from .scope import HAND_OVER, Scope

MAX_PROMPTS = 5_000_000

_WRITTEN: dict[str, dict[str, Any]] = {
    "check": dict(zip(CHECK_FIELDS, (bool, bool, list[str], list[str]), strict=True)),
    "write": dict(zip(WRITE_FIELDS, (str, Status, str | None), strict=True)),
}
_UNTYPED: Any = sentinel("_UNTYPED")


def demands_of(source: Source) -> Demands:
    return Demands(
        demand._replace(where=where)
        for where, (text, is_condition) in source.code.items()
        for demand in demands_in(text, is_condition=is_condition)
    )


class State:
    """`related` are the demands of the graph's parents and subgraphs, which count where its own say nothing."""

    def __init__(self, graph: dict[str, Any], nodes: dict[str, Any], scope: Scope, related: Sequence[Demands]) -> None:
        self._scope = scope
        self._nodes = nodes
        self._demands = [demands_of(scope.source), *related]
        self._class: Any = None
        self._declared = self._declare(graph.get("state"))
        self._inferred = functools.cache(self._infer)
        self._told = 0
        self.outputs = {name: dict(self._written(name, node)) for name, node in nodes.items()}
        """For each node, the type of each field that it writes."""
        self._added: dict[str, dict[int, Any]] = {}
        """For each such field, its types by their ids: a long list of choices is slow to hash."""
        for untyped in (False, True):  # An untyped field may take its type from a typed one that it is compared with.
            for name, node in nodes.items():
                self._settle(name, node, untyped)
            added = {field: union(hints.values()) for field, hints in self._added.items()}
            self._known = Types(added | (self._declared or {}))

    def schema(self) -> Any:
        if self._class is not None or self._declared is None:
            return self._class or dict
        return typed_dict("State", self._known.hints, total=False)

    def answer(self, name: str) -> Answer:
        """What a task or an agent asks of its model."""
        node, outputs = self._nodes[name], self.outputs[name]
        if not outputs:
            raise BadInput("output_fields is empty. Name the fields that the model fills.")
        compared = {field: literals(_path(node, field), self._demands) for field in outputs}
        answer = Answer(node["prompt"], outputs, compared)
        self._told += len(answer.instructions)
        if self._told > MAX_PROMPTS:
            self._scope.source.stop(f"A file's prompts may have {MAX_PROMPTS:,} characters in all, with their schemas.")
        return answer

    def check_uses(self) -> None:
        """Hold every condition and every field's name against the state."""
        source, demands = self._scope.source, self._demands[0].all
        fields = self._declared if self._class else None if self._declared is None else self._known.hints
        named = [*source.fields.items(), *((demand.where, demand.path[0]) for demand in demands), *self._writes()]
        about_items = {("nodes", name, "arguments") for name, node in self._nodes.items() if "each" in node}
        for where, name in named:
            if fields is not None and name not in fields and where[:3] not in about_items:
                source.report(where, f"The state has no field {name!r}. {nearest(name, fields)}")
        for demand in demands:
            if objection := self._known.objection(demand):
                source.report(demand.where, objection)

    def _writes(self) -> Iterator[tuple[Where, str]]:
        for name, node in self._nodes.items():
            if "namespace" not in node:
                yield from ((("nodes", name), field) for field in self.outputs[name])
                if sound(listed := node.get("writes", ())):
                    yield from ((("nodes", name, "writes"), field) for field in listed)

    def _declare(self, given: Any) -> dict[str, Any] | None:
        if isinstance(given, dict):
            return {name: hint_of(part, ("state", name), self._scope) for name, part in given.items()}
        if isinstance(given, str):
            self._class = self._scope.find("class", given, self._scope.classes, ("state",), HAND_OVER)
        return hints_of(self._class)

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
            self._added.setdefault(namespace, {0: dict[str, Any]})
        for field, hint in outputs.items():
            if (hint is _UNTYPED) is not untyped:
                continue
            if untyped:
                hint = outputs[field] = self._inferred(_path(node, field), node["type"] != "human")
            fallback = node.get("fallback")
            others = [fallback[field]] if isinstance(fallback, dict) and field in fallback else []
            others += [node["default"]] if "default" in node else []
            if namespace is None:
                self._added.setdefault(field, {}).update({id(one): one for one in (hint, *map(_type_of, others))})

    def _infer(self, path: Path, closed: bool) -> Any:
        if (declared := bare((self._declared or {}).get(path[0], Any))) is not Any and len(path) == 1:
            return declared
        own = self._known.inferred(path, self._demands[:1], closed=closed)
        return self._known.inferred(path, self._demands[1:], closed=closed) if own is Any else own


def _path(node: dict[str, Any], field: str) -> Path:
    return (node["namespace"], field) if isinstance(node.get("namespace"), str) else (field,)


def _describes_one_field(item: Any) -> bool:
    """`{name: x, type: number}` does, but `{name: string, type: string}` is two fields."""
    if not isinstance(item, dict) or not {"name"} < item.keys() <= {"name", "type", "description"}:
        return False
    return isinstance(item["name"], str) and item["name"].partition("|")[0].strip() not in ("string", "str")


def _type_of(value: Any) -> Any:
    return type(value) if value is None or isinstance(value, list | Mapping) or not sound(value) else one_of([value])
