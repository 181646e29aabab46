"""`fanin check` and `fanin graph`, which load a graph and run no node."""

import asyncio
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from fanin import App, GraphError
from fanin.shaping import shape_of
from fanin.tracing.shape import GraphShape
lazy from fanin.tracing.drawing import svg
lazy from fanin.tracing.mermaid import mermaid

from .loading import Functions, Graph, Servers, open_graph
from .options import Json
from .printing import json_text, print_line, write_output
from .terminal import open_console, own_stdout


class Format(StrEnum):
    MERMAID = "mermaid"
    SVG = "svg"


def check(
    graph: Graph,
    functions: Functions = None,
    mcp: Servers = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the problems as JSON, and nothing else.")] = False,
) -> None:
    """List every problem of a graph, with its place. No node runs and no server starts."""
    if not as_json:
        asyncio.run(_load(graph, functions, mcp))
        print_line(open_console(), f"{graph} has no problems.")
        return
    problems = []
    with own_stdout() as stdout:
        try:
            asyncio.run(_load(graph, functions, mcp))
        except GraphError as error:
            problems = [place._asdict() for place in getattr(error, "places", ())] or [
                {"file": None, "line": None, "key": "", "message": problem} for problem in error.problems
            ]
        print(json_text({"problems": problems}), file=stdout)
    raise typer.Exit(1 if problems else 0)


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
    with redirect_stdout(sys.stderr):  # The user's module may print.
        shape = shape_of(asyncio.run(_load(graph, functions, mcp)).plan)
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


async def _load(graph: str, functions: list[str] | None, mcp: list[str] | None) -> App[Any]:
    async with open_graph(graph, functions, mcp) as app:
        return app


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
