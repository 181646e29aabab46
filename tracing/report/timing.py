"""Where a run's time went: its steps on one axis, and the chain of steps that it waited for.

Steps form a tree. An item is a part of its node's step, and a step in a subgraph is a part of the subgraph's step.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..records import Step

MIN_GAP = 1.0
"""Seconds. A shorter wait is drawn as it was."""
GAP_SHARE = 0.04
"""How long a gap is drawn, as a share of the time in which steps ran."""

# A node's name may hold a slash or a bracket, but no "#".
_ID = re.compile(r"(?P<prefix>(?:[^#]+#\d+(?:\[\d+\])?/)*)(?P<own>[^#]+#\d+)(?P<item>\[\d+\])?")


class Span(NamedTuple):
    start: float
    end: float


@dataclass(frozen=True)
class Gap:
    """A long time in which no step ran, such as a pause. It takes little of the axis, or it would hide the steps."""

    place: Span
    seconds: float


@dataclass(frozen=True)
class Timing:
    places: dict[str, Span]
    """On the axis, by step id. A step that was skipped or is still running has none."""
    length: float
    """Of the axis."""
    gaps: list[Gap]
    wall: float
    """Seconds from the first step's start to the last one's end, leaving out those that a fork has kept."""
    critical: list[str]
    """The ids of the steps that the run waited for, in order, each before its parts."""


def whole_of(step_id: str) -> str:
    """The id of the step that this one is a part of, or "" if there is none."""
    found = _ID.fullmatch(step_id)
    if found is None:
        return ""
    return found["prefix"] + found["own"] if found["item"] else found["prefix"][:-1]


def is_item(step_id: str) -> bool:
    return step_id.endswith("]")


def node_path(step_id: str) -> str:
    """The same for all the steps of one node: `map#2[7]/check#1` gives `map[]/check`."""
    return re.sub(r"#\d+(?:(\[)\d+(\]))?", r"\1\2", step_id)


def timing(steps: Sequence[Step], kept: Collection[str] = ()) -> Timing:
    """`steps` are in the order of `Run.steps`: parts before their whole."""
    parts: dict[str, list[Step]] = defaultdict(list)
    spans: dict[str, Span] = {}
    busy = {}
    for step in steps:
        parts[whole_of(step.id)].append(step)
        within = [spans[part.id] for part in parts.get(step.id, ()) if part.id in spans]
        # A store learns a step's times when it ends or pauses.
        own = [] if step.status in ("skipped", "running") else [Span(step.started, step.started + step.duration)]
        own = own if step.started else []
        if own and not within:
            busy[step.id] = own[0]
        if covered := within + own:  # A subgraph that was resumed has parts from before its own start.
            spans[step.id] = Span(min(span.start for span in covered), max(span.end for span in covered))
    if not spans:
        return Timing({}, 0, [], 0, [])
    first, last = min(span.start for span in spans.values()), max(span.end for span in spans.values())
    began = min((span.start for step_id, span in busy.items() if step_id not in kept), default=last) if kept else first
    axis = _Axis(first, list(busy.values()))
    places = {step_id: Span(axis.place(span.start), axis.place(span.end)) for step_id, span in spans.items()}
    return Timing(places, axis.place(last), axis.gaps, last - began, _critical(steps, parts, spans))


class _Axis:
    """Seconds from `origin`, with the long gaps between the `busy` spans shortened."""

    def __init__(self, origin: float, busy: list[Span]) -> None:
        idle, reached, worked = [], origin, 0.0
        for span in sorted(busy):
            if span.start > reached:
                idle.append(Span(reached, span.start))
            worked += max(0, span.end - max(reached, span.start))
            reached = max(reached, span.end)
        self.gaps: list[Gap] = []
        # From each of these moments on: its place, and how much of the axis a second takes.
        self._moments, self._pieces = [origin], [(0.0, 1.0)]
        for start, end in idle:
            if end - start > max(MIN_GAP, worked / 2):
                place, length = self.place(start), worked * GAP_SHARE
                self.gaps.append(Gap(Span(place, place + length), end - start))
                self._moments += start, end
                self._pieces += (place, length / (end - start)), (place + length, 1.0)

    def place(self, moment: float) -> float:
        at = bisect_right(self._moments, moment) - 1
        place, scale = self._pieces[at]
        return place + (moment - self._moments[at]) * scale


def _critical(steps: Sequence[Step], parts: dict[str, list[Step]], spans: dict[str, Span]) -> list[str]:
    """From the step that ended last, back through the arrival that came last; and the same inside each of those."""
    by_id = {step.id: step for step in steps}
    lateness: dict[str, tuple[bool, float, int]] = {}
    for position, step in enumerate(steps):
        # A step ends no sooner than its arrivals, though it may have no times, or the clock may have been set back.
        ends = [lateness[other][1] for other in step.after if other in lateness]
        ends += [spans[step.id].end] if step.id in spans else []
        awaited = step.status != "cancelled"
        lateness[step.id] = awaited, max(ends, default=0), position

    def chain(whole: str) -> list[str]:
        found, candidates = [], [part.id for part in parts.get(whole, ())]
        while candidates:
            found.append(max(candidates, key=lateness.__getitem__))
            # The arrivals of an item are those of its whole.
            candidates = [] if is_item(found[-1]) else [other for other in by_id[found[-1]].after if other in by_id]
        return [step_id for link in reversed(found) if link in spans for step_id in (link, *chain(link))]

    return chain("")
