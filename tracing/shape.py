"""Enough of a graph to draw it, and to read its runs, without its code."""

from typing import Any, Literal

from msgspec import Struct


class Edge(Struct, frozen=True, array_like=True):
    source: str
    target: str
    kind: Literal["edge", "choice", "error"] = "edge"
    label: str | None = None


class GraphShape(Struct):
    name: str
    nodes: list[str]
    """START, the nodes in the order that joins go by, and END."""
    edges: list[Edge]
    each: list[str] = []
    """The nodes that run once for each item."""
    items: dict[str, str] = {}
    """For each of those that takes its items from a field, the field."""
    subgraphs: dict[str, int] = {}
    """For each node that is a graph, its place in the `Shape`."""
    reads: dict[str, list[str]] = {}
    """For each of those that declares them, the only fields that it sees."""
    fields: dict[str, str] = {}
    """For each field: "plain", "namespace", "custom" or a built-in reducer's name."""
    secrets: list[str] = []
    """The fields whose values must not be shown."""
    open: bool = False
    """Whether the state may have other fields too."""
    empty: dict[str, Any] = {}
    """The fields that start empty, with that value. A set is None."""


Shape = list[GraphShape]
"""A graph, and then each of its subgraphs once."""
