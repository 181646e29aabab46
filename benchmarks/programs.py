"""Workloads that stress the state and the graph's shape, written as data so that any library can build them.

Each leaves in `count` a number that is right only if every step ran and saw what it should.
"""

import dataclasses
import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from benchmarks import nodes
from benchmarks.nodes import Writes

WIDTH = 10
"""Of a lattice, and of a document's sections."""
LAYERS = 5
STEPS = 20


@dataclass(frozen=True)
class Program:
    schema: type
    input: Writes
    nodes: dict[str, Any]
    """Functions, or programs that are subgraphs. The last added ends the run."""
    after: dict[str, list[str]]
    """The nodes that each waits for. One that is left out starts the run."""


def line(schema: type, input: Writes, steps: list[Any]) -> Program:
    named = {f"step{place}": step for place, step in enumerate(steps)}
    return Program(schema, input, named, {name: [before] for before, name in pairwise(named)})


def layered(layers: int, width: int, waits_for: Callable[[list[str], int], list[str]]) -> Program:
    names = [[f"node{layer}_{place}" for place in range(width)] for layer in range(layers)]
    steps = {name: nodes.step(lambda state: {"items": [1]}, 0) for layer in names for name in layer}
    after = {name: waits_for(above, place) for above, layer in pairwise(names) for place, name in enumerate(layer)}
    return Program(nodes.Items, {"items": []}, steps | {"join": nodes.join(0)}, after | {"join": names[-1]})


def mesh(size: int) -> Program:
    return layered(LAYERS, size // LAYERS, lambda above, place: above)


def lattice(size: int) -> Program:
    return layered(size // WIDTH, WIDTH, lambda above, place: [above[place - 1], above[place]])


def fields(size: int) -> Program:
    given = {"count": 0} | {f"field{place}": place for place in range(size)}
    return line(TypedDict("Fields", dict.fromkeys(given, int)), given, [nodes.count(0)] * STEPS)


class Document(TypedDict, total=False):
    sections: dict[str, list[dict[str, int]]]
    count: int


def sections(records: int) -> dict[str, list[dict[str, int]]]:
    return {f"section{at}": [{"id": at + n, "score": n} for n in range(WIDTH)] for at in range(0, records, WIDTH)}


def with_document(size: int, writes: list[Callable[[Any], Writes]]) -> Program:
    def tally(state: Any) -> Writes:
        return {"count": sum(map(len, state["sections"].values()))}

    return line(Document, {"sections": sections(size)}, [nodes.step(write, 0) for write in (*writes, tally)])


def edit(size: int) -> Program:
    def adding(name: str) -> Callable[[Any], Writes]:
        return lambda state: {"sections": {**state["sections"], name: [{"id": 0, "score": 0}]}}

    return with_document(size, [adding(f"note{place}") for place in range(STEPS)])


def rewrite(size: int) -> Program:
    whole = sections(size + STEPS)
    return with_document(size, [lambda state: {"sections": whole}] * STEPS)


def appending(hint: Any, reducer: Any, items: list[Any], new: Callable[[], Any]) -> Program:
    schema = TypedDict("Log", {"items": Annotated[hint, reducer], "count": int})  # noqa: UP013 (the hint is no constant)
    return line(schema, {"items": items}, [*[nodes.step(lambda state: {"items": [new()]}, 0)] * STEPS, nodes.join(0)])


def history(size: int) -> Program:
    from langchain_core.messages import AIMessage

    earlier = [AIMessage(f"Message {place}") for place in range(size)]
    return appending(list[AIMessage], operator.add, earlier, lambda: AIMessage("One more"))


def reducer(size: int) -> Program:
    return appending(list[int], lambda old, new: old + new, list(range(size)), lambda: 1)


def on_class(schema: type) -> Program:
    return line(schema, {"count": 0}, [nodes.step(lambda state: {"count": state.count + 1}, 0)] * STEPS)


def as_dataclass(size: int) -> Program:
    others = [(f"field{place}", int, 0) for place in range(size)]
    return on_class(dataclasses.make_dataclass("State", [("count", int), *others]))


def as_model(size: int) -> Program:
    import pydantic

    return on_class(pydantic.create_model("State", count=int, **{f"field{place}": (int, 0) for place in range(size)}))


def sync(size: int) -> Program:
    return line(nodes.Counter, {"count": 0}, [lambda state: {"count": state["count"] + 1}] * size)


def subgraphs(size: int) -> Program:
    inner = [subgraphs(size - 1)] if size else []
    return line(nodes.Counter, {"count": 0}, [*inner, nodes.count(0)])


PROGRAMS: dict[str, tuple[Callable[[int], Program], Callable[[int], int]]] = {
    "mesh": (mesh, lambda size: size // LAYERS * LAYERS),
    "lattice": (lattice, lambda size: size // WIDTH * WIDTH),
    "fields": (fields, lambda size: STEPS),
    "edit": (edit, lambda size: size + STEPS),
    "rewrite": (rewrite, lambda size: size + STEPS),
    "history": (history, lambda size: size + STEPS),
    "reducer": (reducer, lambda size: size + STEPS),
    "dataclass": (as_dataclass, lambda size: STEPS),
    "pydantic": (as_model, lambda size: STEPS),
    "sync": (sync, lambda size: size),
    "subgraphs": (subgraphs, lambda size: size + 1),
}
"""By shape: what makes the program at a size, and the count that it must end with."""


def program_of(shape: str, size: int) -> Program:
    return PROGRAMS[shape][0](size)
