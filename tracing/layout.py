"""Where the boxes and lines of a picture go.

The usual layered method. Lines that close a loop are turned round, each box goes in the row below the last of its
predecessors, and a line gets a slot of its own in each row that it crosses, so that it runs through no box. A few
sweeps down and up then sort each row, and pull every slot towards its neighbours.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

MIN_WIDTH = 64
BOX_HEIGHT = 32
LABEL_HEIGHT = 18
GAP = 18
ROW_GAP = 36
SWEEPS = 4
# A longer line runs down the margin. With slots, one from each node of a chain to its end would cost O(n²).
MAX_ROWS_CROSSED = 16


@dataclass(eq=False, slots=True)
class Slot:
    """The room that a box, a label or a passing line takes in a row. `x` and `y` are its centre."""

    width: float
    is_box: bool = False
    x: float = 0
    y: float = 0
    above: list[Slot] = field(default_factory=list)
    below: list[Slot] = field(default_factory=list)


class Link(NamedTuple):
    """A line to be drawn between two different boxes, given by their positions."""

    source: int
    target: int
    label_width: float


class Line(NamedTuple):
    points: list[tuple[float, float]]
    """From source to target. The line is vertical at each of them."""
    label: Slot
    back: bool


class Layout(NamedTuple):
    boxes: list[Slot]
    lines: list[Line]
    width: float
    height: float


def lay_out(widths: Sequence[float], links: Sequence[Link]) -> Layout:
    """Arrange boxes of these widths from the first, at the top, to the last, at the bottom."""
    levels, found = _levels(len(widths), links)
    # Odd rows are for the labels of the lines that leave the row above. One with no label stays empty.
    ends = [sorted(link[:2], key=levels.__getitem__) for link in links]
    labelled = {levels[upper] for (upper, _), link in zip(ends, links, strict=True) if link.label_width}
    rows: list[list[Slot]] = [[] for _ in range(2 * levels[-1] + 1)]
    boxes = [Slot(width, is_box=True) for width in widths]
    for box in found:
        rows[2 * levels[box]].append(boxes[box])

    chains = []
    for (upper, lower), link in zip(ends, links, strict=True):
        crossed = range(2 * levels[upper] + 1, 2 * levels[lower])
        far = len(crossed) > 2 * MAX_ROWS_CROSSED
        chain = [boxes[upper]]
        for row in crossed[:1] if far else crossed:
            if row % 2 == 0 or row // 2 in labelled:
                chain.append(Slot(link.label_width if len(chain) == 1 else 0))
                rows[row].append(chain[-1])
        chain.append(boxes[lower])
        for first, second in pairwise(chain[:-1] if far else chain):
            first.below.append(second)
            second.above.append(first)
        chains.append((chain, far))

    rows = [row for row in rows if row]
    _arrange(rows)
    width, height, reach = _measure(rows)
    ports = _ports([chain for chain, _ in chains], [width if far else None for _, far in chains])
    lines = []
    for (chain, far), (leaves, enters), link in zip(chains, ports, links, strict=True):
        top, bottom = chain[0].y + BOX_HEIGHT / 2, chain[-1].y - BOX_HEIGHT / 2
        points = [(leaves, top)]
        points += [(slot.x, slot.y + side * reach[slot.y]) for slot in chain[1:-1] for side in (-1, 1)]
        if far:
            points += [(width + GAP, points[-1][1] + ROW_GAP / 2), (width + GAP, bottom - ROW_GAP / 2)]
        points.append((enters, bottom))
        back = levels[link.source] > levels[link.target]
        lines.append(Line(points[::-1] if back else points, chain[1], back))
    return Layout(boxes, lines, width + GAP * any(far for _, far in chains), height)


def _levels(count: int, links: Sequence[Link]) -> tuple[list[int], list[int]]:
    """How far down each box goes, and the order in which a depth-first walk finds them."""
    targets: list[list[int]] = [[] for _ in range(count)]
    for link in links:
        targets[link.source].append(link.target)
    found: dict[int, None] = {}
    finished: dict[int, int] = {}
    stack: list[tuple[int, Iterator[int]]] = [(-1, iter(range(count)))]
    while stack:
        box, rest = stack[-1]
        fresh = next((target for target in rest if target not in found), None)
        if fresh is not None:
            found[fresh] = None
            stack.append((fresh, iter(targets[fresh])))
        elif stack.pop()[0] >= 0:
            finished[box] = len(finished)
    levels = [0] + [1] * (count - 1)
    for box in reversed(finished):
        for target in targets[box]:
            if finished[target] < finished[box]:  # Otherwise the link closes a loop.
                levels[target] = max(levels[target], levels[box] + 1)
    levels[-1] = max(levels[:-1]) + 1
    return levels, list(found)


def _arrange(rows: list[list[Slot]]) -> None:
    for row in rows:
        _pack(row, [0.0] * len(row))
    for sweep in range(2 * SWEEPS + 1):
        upwards = sweep % 2
        for row in rows[::-1] if upwards else rows:
            pulls = {slot: [other.x for other in (slot.below if upwards else slot.above)] or [slot.x] for slot in row}
            row.sort(key=lambda slot: fmean(pulls[slot]))
            _pack(row, [median(pulls[slot]) for slot in row])


def _pack(row: list[Slot], wanted: list[float]) -> None:
    """Put slots as near to where they are wanted as their order allows. Those that would overlap move as a block."""
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + GAP)
    blocks: list[tuple[float, int]] = []
    for x, offset in zip(wanted, offsets, strict=True):
        shift, size = x - offset, 1
        while blocks and blocks[-1][0] > shift:
            other, others = blocks.pop()
            shift, size = (shift * size + other * others) / (size + others), size + others
        blocks.append((shift, size))
    shifts = (shift for shift, size in blocks for _ in range(size))
    for slot, offset, shift in zip(row, offsets, shifts, strict=True):
        slot.x = offset + shift


def _measure(rows: list[list[Slot]]) -> tuple[float, float, dict[float, float]]:
    """Stack the rows from the origin. Returns the width, the height, and half the height of the row at each `y`."""
    left = min(row[0].x - row[0].width / 2 for row in rows)
    reach: dict[float, float] = {}
    y = 0.0
    for row in rows:
        # A line that goes far sideways needs more height to be told from its neighbours.
        sideways = max((abs(slot.x - left - other.x) for slot in row for other in slot.above), default=0)
        y += ROW_GAP + round(min(sideways / 10, 3 * ROW_GAP)) if reach else 0
        half = (BOX_HEIGHT if any(slot.is_box for slot in row) else LABEL_HEIGHT) / 2
        for slot in row:
            slot.x, slot.y = slot.x - left, y + half
        reach[y + half] = half
        y += 2 * half
    return max(row[-1].x + row[-1].width / 2 for row in rows), y, reach


def _ports(chains: list[list[Slot]], margins: list[float | None]) -> list[list[float]]:
    """Where each line meets its upper and its lower box. Lines that share a side are spread along it."""
    sides: dict[tuple[Slot, int], list[tuple[float, int]]] = {}
    for line, (chain, margin) in enumerate(zip(chains, margins, strict=True)):
        sides.setdefault((chain[0], 0), []).append((margin or chain[1].x, line))
        sides.setdefault((chain[-1], 1), []).append((margin or chain[-2].x, line))
    ports = [[0.0, 0.0] for _ in chains]
    for (box, end), lines in sides.items():
        step = min(14, (MIN_WIDTH - 16) / len(lines))
        for position, (_, line) in enumerate(sorted(lines)):
            ports[line][end] = box.x + step * (position - (len(lines) - 1) / 2)
    return ports
