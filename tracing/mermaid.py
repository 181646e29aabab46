"""A graph as a Mermaid flowchart."""

import re
from collections import deque
from collections.abc import Iterator

from .shape import Shape

# A subgraph is drawn once for each use, so reuse can be exponential in the depth. By default Mermaid refuses more than
# 500 edges or 50,000 characters.
MAX_EDGES = 200
MAX_DEPTH = 8

ARROWS = {"edge": "-->", "choice": "-.->", "error": "--x"}
# Mermaid reads HTML, Markdown, maths and its own directives inside quotes. An underscore within a word means nothing.
SPECIAL = re.compile(r"[^\w ]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) |^ ")

Place = tuple[int, ...]
"""A node's position in its graph, after those of the subgraphs around it."""


def mermaid(shape: Shape) -> str:
    """Flowchart source. A choice is dashed, an error edge ends in a cross, and a subgraph is drawn inside its node."""
    return "\n".join(["flowchart TD", *_lines(shape, 0, (), _opened(shape))]) + "\n"


def _opened(shape: Shape) -> set[Place]:
    """The subgraphs whose insides are drawn: the outermost first, for as long as they fit."""
    opened: set[Place] = set()
    room = MAX_EDGES - len(shape[0].edges)
    queue: deque[tuple[Place, int]] = deque([((), 0)])
    while queue:
        around, index = queue.popleft()
        for position, node in enumerate(shape[index].nodes):
            inner = shape[index].subgraphs.get(node)
            if inner is not None and len(around) < MAX_DEPTH and len(shape[inner].edges) <= room:
                room -= len(shape[inner].edges)
                opened.add((*around, position))
                queue.append(((*around, position), inner))
    return opened


def _lines(shape: Shape, index: int, around: Place, opened: set[Place]) -> Iterator[str]:
    graph, indent = shape[index], "    " * (len(around) + 1)
    # Names never serve as ids: `end`, for one, is a keyword.
    ids = {node: "n" + "_".join(map(str, (*around, position))) for position, node in enumerate(graph.nodes)}
    terminals = {graph.nodes[0]: "start", graph.nodes[-1]: "end"}
    each = set(graph.each)
    for position, node in enumerate(graph.nodes):
        text = f'"{_escape(node)} (each)"' if node in each else f'"{_escape(node)}"'
        if node in terminals:
            yield f'{indent}{ids[node]}(["{terminals[node]}"])'
        elif (*around, position) in opened:
            yield f"{indent}subgraph {ids[node]} [{text}]"
            yield f"{indent}    direction TB"
            yield from _lines(shape, graph.subgraphs[node], (*around, position), opened)
            yield f"{indent}end"
        elif node in graph.subgraphs:
            yield f"{indent}{ids[node]}[[{text}]]"
        else:
            yield f"{indent}{ids[node]}[{text}]"
    for edge in graph.edges:
        label = edge.label or ("error" if edge.kind == "error" else "")
        arrow = f'{ARROWS[edge.kind]}|"{_escape(label)}"|' if label else ARROWS[edge.kind]
        yield f"{indent}{ids[edge.source]} {arrow} {ids[edge.target]}"


def _escape(text: str) -> str:
    return SPECIAL.sub(lambda found: f"#{ord(found[0])};", text)
