"""Between a plan and its `Shape`: what is drawn, and what is stored with each run."""

import copy
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from .frozen import FrozenSet, freeze, thaw
from .plan import Node, Plan
from .reducers import BUILT_IN
from .schema import Schema, Values
from .tracing.errors import printable
from .tracing.shape import Edge, GraphShape, Shape


def shape_of(plan: Plan) -> Shape:
    places = {member: place for place, member in enumerate(plan.family)}
    return [_graph_shape(member, places) for member in plan.family]


def _graph_shape(plan: Plan, places: dict[Plan, int]) -> GraphShape:
    schema = plan.schema
    return GraphShape(
        name=plan.name,
        nodes=[node.name for node in plan.nodes],
        edges=list(dict.fromkeys(edge for node in plan.nodes for edge in _edges(node))),
        each=[node.name for node in plan.nodes if node.each is not None],
        items={node.name: node.each for node in plan.nodes if isinstance(node.each, str)},
        subgraphs={node.name: places[node.graph] for node in plan.nodes if node.graph},
        reads={node.name: sorted(node.reads) for node in plan.nodes if node.graph and node.reads is not None},
        fields={name: field.kind for name, field in schema.fields.items()},
        secrets=sorted(schema.secrets),
        open=schema.open,
        empty={name: None if isinstance(value, set) else thaw(value) for name, value in schema.empty.items()},
    )


def _edges(node: Node) -> Iterator[Edge]:
    for target in node.edges:
        yield Edge(node.name, target.name)
    for router in node.choices():
        for label, target in router.targets.items():
            yield Edge(node.name, target.name, "choice", None if label == target.name else printable(str(label)))
    for caught, handler in node.on_error:
        names = ", ".join(cls.__name__ for cls in (caught if isinstance(caught, tuple) else [caught]))
        yield Edge(node.name, handler.name, "error", None if caught is Exception else names)


def schema_of(shape: GraphShape) -> Schema:
    """A schema for reading runs without their code. A field with a custom reducer shows its writes in order."""
    reducers: dict[str, Any] = {name: reducer for reducer, name in BUILT_IN.items()} | {"custom": _listing}
    schema = Schema({name: Annotated[Any, reducers.get(kind)] for name, kind in shape.fields.items()})
    schema.open, schema.secrets = shape.open, frozenset(shape.secrets)
    empty = {name: FrozenSet() if value is None else freeze(value, name, {}) for name, value in shape.empty.items()}
    for name, kind in shape.fields.items():
        if kind == "namespace":
            schema.add_namespace(name)
        elif kind == "custom":
            empty[name] = freeze([], name, {})
    schema.empty = Values(empty)
    return schema


def other_reducers(schema: Schema, shape: GraphShape) -> list[str]:
    """The fields that take a write otherwise than when `shape` was stored."""
    same = {"once": "plain", "last": "plain", "append": "add", "merge": "or", "namespace": "or"}
    kinds = {
        name: (field.kind, shape.fields.get(name, "plain" if shape.open else field.kind))
        for name, field in schema.fields.items()
    }
    return [name for name, (now, was) in kinds.items() if same.get(now, now) != same.get(was, was)]


def as_stored(schema: Schema, shape: GraphShape) -> Schema:
    """`schema`, but with the reducers of `shape`."""
    if not (changed := other_reducers(schema, shape)):
        return schema
    stored, mixed = schema_of(shape), copy.copy(schema)

    def mix(now: Mapping[str, Any], was: Mapping[str, Any]) -> dict[str, Any]:
        return {name: now[name] for name in now if name not in changed} | {
            name: was[name] for name in was if name in changed
        }

    mixed.reduced, mixed.empty = mix(schema.reduced, stored.reduced), Values(mix(schema.empty, stored.empty))
    return mixed


def _listing(old: Any, write: Any) -> list[Any]:
    writes = old if isinstance(old, list) else [old]
    writes.append(write)
    return writes
