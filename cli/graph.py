"""`fanin graph`: draw a graph."""

import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import anyio
import typer

from fanin.shaping import shape_of
from fanin.tracing.drawing import svg
from fanin.tracing.mermaid import mermaid
from fanin.tracing.shape import GraphShape, Shape

from .loading import Functions, Graph, Servers, open_graph
from .options import Json
from .printing import json_text, write_output
from .running import listing_problems
from .terminal import open_console, reporting_errors


class Format(StrEnum):
    MERMAID = "mermaid"
    SVG = "svg"


def graph(
    graph: Graph,
    form: Annotated[
        Format | None, typer.Option("--format", help="By default mermaid, or svg for an --output that ends in .svg.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", readable=False, help="Write it to this file.")
    ] = None,
    functions: Functions = None,
    mcp: Servers = None,
    as_json: Json = False,
) -> None:
    """Draw a graph as Mermaid or SVG, or give its nodes and edges as JSON. No node runs."""
    if as_json and form:
        raise typer.BadParameter("Give --format or --json, not both.")

    async def load() -> Shape:
        async with open_graph(graph, functions, mcp) as app:
            return shape_of(app.plan)

    with reporting_errors():
        with listing_problems(), redirect_stdout(sys.stderr):  # The user's module may print.
            shape = anyio.run(load)
        if as_json:
            text = json_text({"graphs": [_record(member) for member in shape]})
        elif form is Format.SVG or (form is None and output is not None and output.suffix.lower() == ".svg"):
            text = svg(shape)
        else:
            text = mermaid(shape).rstrip()
        if output is None:
            print(text, file=open_console().file)
        else:
            write_output(output, text + "\n", graph if Path(graph).exists() else graph.rpartition(":")[0])


def _record(shape: GraphShape) -> dict[str, Any]:
    return {
        "name": shape.name,
        "nodes": [
            {"name": node, "each": node in shape.each, "subgraph": shape.subgraphs.get(node)} for node in shape.nodes
        ],
        "edges": [
            {"source": edge.source, "target": edge.target, "kind": edge.kind, "label": edge.label}
            for edge in shape.edges
        ],
    }
