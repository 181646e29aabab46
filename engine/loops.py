"""Graph analysis over plain integers: cut every cycle at its head, so that what is left is acyclic.

The edges that return to a loop's head are sent to a hidden join, its *gate*, which starts the next lap. The same is
then done inside the loop. A lower number is a node that was added earlier.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from .errors import GraphError

Edges = Mapping[int, Collection[int]]

MAX_LOOPED = 500_000
"""Nodes in loops, each counted once for every loop around it. That is what the work here grows with."""


@dataclass(eq=False)
class Loop:
    gate: int
    members: set[int]
    cut: set[tuple[int, int]]
    """The edges that go to the gate instead of their head."""
    exits: set[int]
    """Where edges leave the loop for: nodes, and the gates of outer loops."""
    outer: Loop | None


def reachable(starts: Iterable[int], edges: Edges, within: Set[int] | None = None) -> set[int]:
    seen = set(starts)
    stack = list(seen)
    while stack:
        for target in edges.get(stack.pop(), ()):
            if target not in seen and (within is None or target in within):
                seen.add(target)
                stack.append(target)
    return seen


def reverse(edges: Edges) -> dict[int, set[int]]:
    sources: dict[int, set[int]] = {}
    for source, targets in edges.items():
        for target in targets:
            sources.setdefault(target, set()).add(source)
    return sources


def cycles(nodes: Set[int], edges: Edges) -> Iterator[set[int]]:
    """The strongly connected parts of `nodes` that hold a cycle (Kosaraju's method)."""
    inside = {node: [target for target in edges.get(node, ()) if target in nodes] for node in nodes}
    sources = reverse(inside)
    left = set(nodes)
    for node in reversed(postorder(sorted(nodes), inside)):
        if node in left:
            part = reachable([node], sources, left)
            left -= part
            if len(part) > 1 or node in inside[node]:
                yield part


def postorder(starts: Iterable[int], edges: Edges) -> list[int]:
    """In an acyclic graph, each node comes after all that it leads to."""
    order: list[int] = []
    seen: set[int] = set()
    stack = [(-1, iter(starts))]
    while stack:
        for target in stack[-1][1]:
            if target not in seen:
                seen.add(target)
                stack.append((target, iter(edges.get(target, ()))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def cut_loops(edges: dict[int, set[int]], first_gate: int, leaders: Sequence[int] = ()) -> list[Loop]:
    """Find every loop, outer ones first, and redirect `edges` to their gates. `leaders` head those with no entry."""
    sources = reverse(edges)
    loops: list[Loop] = []
    looped = 0
    pending: list[tuple[Set[int], Loop | None]] = [(edges.keys(), None)]
    while pending:
        nodes, outer = pending.pop()
        for members in list(cycles(nodes, edges)):
            looped += len(members)
            if looped > MAX_LOOPED:
                problem = f"Loops may hold {MAX_LOOPED:,} nodes, counting a node once for each loop around it."
                raise GraphError([f"{problem} Make the inner ones subgraphs."])
            entries = sorted(node for node in members if not sources[node] <= members)
            entries = entries or [next(node for node in leaders if node in members)]
            exits = {target for node in members for target in edges[node]} - members
            loop = Loop(first_gate + len(loops), members, _back_edges(members, entries, edges), exits, outer)
            for source, head in loop.cut:
                edges[source].remove(head)
                edges[source].add(loop.gate)
            loops.append(loop)
            pending.append((members, loop))
    return loops


def _back_edges(members: set[int], entries: list[int], edges: Edges) -> set[tuple[int, int]]:
    inside = {node: members.intersection(edges[node]) for node in members}
    sources = reverse(inside)
    if len(entries) == 1:
        return {(source, entries[0]) for source in sources[entries[0]]}

    def returning(head: int) -> set[tuple[int, int]]:
        # An edge whose source lies only behind the head stays, and makes an inner loop.
        others = set(entries) - {head}
        if not sources[head] - {head} <= others:
            others = reachable(others, inside, members - {head})
        return {(source, head) for source in sources[head] & others}

    leaving = {node for node in members if len(inside[node]) < len(edges[node])}
    heads = _heads(members, entries, leaving, sources)
    cuts = {head: returning(head) for head in heads}
    cut = set().union(*cuts.values())
    kept = {node: {target for target in inside[node] if (node, target) not in cut} for node in members}
    if all({source for source, _ in cuts[head]} <= reachable([head], kept) for head in heads):
        return cut
    return cuts[heads[0]]


def _heads(members: set[int], entries: list[int], leaving: set[int], sources: Edges) -> list[int]:
    """An entry is no head if every way out from another entry passes through it, and not the reverse."""
    if leaving.issuperset(entries):
        return entries
    avoids = {entry: reachable(leaving - {entry}, sources, members - {entry}) for entry in entries}
    return [
        entry
        for entry in entries
        if not any(other not in avoids[entry] and entry in avoids[other] for other in entries if other != entry)
    ]
