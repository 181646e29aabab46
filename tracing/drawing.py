"""A graph as an SVG picture that needs nothing else: no script, font, style sheet or id.

A node is `<g class="node" data-node=NAME>`, also of class `terminal`, `each` or `subgraph`. An edge is
`<g class="edge" data-source=NAME data-target=NAME>`, also of class `choice`, `error` or `back`. Looks are attributes,
which any rule of a page overrides: `color` on a group recolours its lines.

Text always stands on a fill of its own, because an `<img>` cannot tell a light page from a dark one.
"""

import html
import unicodedata
from itertools import pairwise

from .layout import BOX_HEIGHT, LABEL_HEIGHT, MIN_WIDTH, Line, Link, Slot, lay_out
from .shape import Edge, GraphShape, Shape

INK, GREY, BLUE, RED = "#1f2933", "#808b98", "#5b86d6", "#e0605a"
MARGIN = 10
LOOP_WIDTH = 26
MAX_CHARACTERS = 40
STROKES = {"edge": "", "choice": ' stroke-dasharray="6 4"', "error": ' stroke-dasharray="2 3"'}


def svg(shape: Shape) -> str:
    """The top graph. A choice is dashed, an error edge red, `each=` a stack, and a subgraph a box with barred ends."""
    graph = shape[0]
    positions = {node: position for position, node in enumerate(graph.nodes)}
    captions = ["start", *graph.nodes[1:-1], "end"]
    widths = [max(MIN_WIDTH, _width(caption, 13) + 28) for caption in captions]

    # An edge from a node to itself stands beside the box, in room that the layout takes to be part of it.
    beside = [0.0] * len(widths)
    loops = []
    for edge in graph.edges:
        if edge.source == edge.target:
            at = positions[edge.source]
            loops.append((edge, at, beside[at] + LOOP_WIDTH))
            beside[at] += LOOP_WIDTH + _label_width(edge)
    edges = [edge for edge in graph.edges if edge.source != edge.target]
    layout = lay_out(
        [width + 2 * room for width, room in zip(widths, beside, strict=True)],
        [Link(positions[edge.source], positions[edge.target], _label_width(edge)) for edge in edges],
    )

    each = set(graph.each)
    width, height = round(layout.width + 2 * MARGIN), round(layout.height + 2 * MARGIN)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="fanin-graph" role="img" width="{width}" height="{height}" '
        f'viewBox="{-MARGIN} {-MARGIN} {width} {height}" font-family="ui-monospace, Menlo, Consolas, monospace" '
        f'text-anchor="middle" stroke-width="1.4"><title>{_escape(graph.name)}</title>',
        *map(_line, edges, layout.lines, strict=False),
        *(_loop(edge, layout.boxes[at], widths[at], reach) for edge, at, reach in loops),
        *(
            _node(graph, node, captions[at], layout.boxes[at], widths[at], each=node in each)
            for node, at in positions.items()
        ),
        "</svg>",
    ]
    return "\n".join(parts)


def _node(graph: GraphShape, node: str, caption: str, box: Slot, width: float, *, each: bool) -> str:
    terminal, subgraph = node in (graph.nodes[0], graph.nodes[-1]), node in graph.subgraphs
    marks = [mark for mark, has in (("terminal", terminal), ("each", each), ("subgraph", subgraph)) if has]
    colour, fill, radius = (GREY, "#e8ebef", BOX_HEIGHT // 2) if terminal else (BLUE, "#eaf1fd", 5)
    body = "".join(
        _rect(box.x + offset, box.y - offset, width, BOX_HEIGHT, f'rx="{radius}" stroke="currentColor"')
        for offset in ((6, 3, 0) if each else (0,))
    )
    if subgraph:
        body += _rect(box.x, box.y, width - 14, BOX_HEIGHT, 'stroke="currentColor"')
    title = _escape(caption) + (f" ({', '.join(marks)})" if each or subgraph else "")
    return (
        f'<g class="{" ".join(["node", *marks])}" data-node="{_escape(node)}" color="{colour}" fill="{fill}">'
        f"<title>{title}</title>{body}{_text(caption, box.x, box.y, 13)}</g>"
    )


def _line(edge: Edge, line: Line) -> str:
    *points, (x, y) = line.points
    head = -7 if line.back else 7
    path = "M{:.1f} {:.1f}".format(*points[0])
    for (x0, y0), (x1, y1) in pairwise([*points, (x, y - head)]):
        path += f"C{x0:.1f} {(y0 + y1) / 2:.1f} {x1:.1f} {(y0 + y1) / 2:.1f} {x1:.1f} {y1:.1f}"
    return _edge(edge, path, f"M{x:.1f} {y:.1f}l-4 {-head}h8z", line.label.x, line.label.y, back=line.back)


def _loop(edge: Edge, box: Slot, width: float, reach: float) -> str:
    x = box.x + width / 2
    path = f"M{x:.1f} {box.y - 11:.1f}h{reach - 15:.1f}a11 11 0 0 1 0 22H{x + 7:.1f}"
    head = f"M{x:.1f} {box.y + 11:.1f}l7 -4v8z"
    return _edge(edge, path, head, x + reach - 2 + _label_width(edge) / 2, box.y, back=True)


def _edge(edge: Edge, path: str, head: str, x: float, y: float, *, back: bool) -> str:
    classes = ("edge" if edge.kind == "edge" else f"edge {edge.kind}") + (" back" if back else "")
    label = ""
    if edge.label:
        label = _rect(x, y, _label_width(edge), LABEL_HEIGHT, 'rx="4" fill="#f3f4f6"') + _text(edge.label, x, y, 11)
    return (
        f'<g class="{classes}" data-source="{_escape(edge.source)}" data-target="{_escape(edge.target)}" '
        f'color="{RED if edge.kind == "error" else GREY}">'
        f'<path d="{path}" fill="none" stroke="currentColor"{STROKES[edge.kind]}/>'
        f'<path d="{head}" fill="currentColor"/>{label}</g>'
    )


def _rect(x: float, y: float, width: float, height: float, looks: str) -> str:
    return f'<rect x="{x - width / 2:.1f}" y="{y - height / 2:.1f}" width="{width:.1f}" height="{height}" {looks}/>'


def _text(text: str, x: float, y: float, size: int) -> str:
    return f'<text x="{x:.1f}" y="{y + size * 0.35:.1f}" font-size="{size}" fill="{INK}">{_escape(_short(text))}</text>'


def _label_width(edge: Edge) -> float:
    return _width(edge.label, 11) + 10 if edge.label else 0


def _width(text: str, size: int) -> float:
    """The font is monospaced so that this can be known without a browser."""
    return size * sum(1.1 if unicodedata.east_asian_width(char) in "WF" else 0.61 for char in _short(text))


def _short(text: str) -> str:
    text = _visible(text)
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 1] + "…"


def _visible(text: str) -> str:
    """XML has no way to carry most control characters, or a lone surrogate."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _escape(text: str) -> str:
    return html.escape(_visible(text))
