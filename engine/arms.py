"""Finds the fork and the arms of a join that has a `Wait`."""

from collections.abc import Iterator

from . import loops
from .plan import Node, Plan
from .tracing.names import listed


def mark_arms(plan: Plan) -> Iterator[str]:
    """Set `fork` on each such join and `arms` on the nodes between, or say why that cannot be done."""
    joins = [node for node in plan.nodes if node.wait is not None]
    if not joins:
        return
    edges = plan.edges()
    sources = loops.reverse(edges)
    found = []
    for join in joins:
        fork = plan.nodes[_last_common(join.index, edges, sources)]
        region = loops.reachable([join.index], sources, edges.keys() - {fork.index})
        arms = _connected(region - {join.index}, edges, sources)
        if problem := _problem(plan, join, fork, arms, edges):
            yield f"{join.name!r} has a Wait, but {problem}. Each arm must lead from one fork to this join alone."
        else:
            found.append((len(region), join.index, fork, arms))
    for _, index, fork, arms in sorted(found, key=lambda race: race[:2]):  # Inner races first.
        join = plan.nodes[index]
        join.fork, join.needs, join.arm_masks = fork, (), [0] * len(arms)
        for arm, members in enumerate(arms):
            for member in members:
                plan.nodes[member].arms += ((join, arm),)


def _problem(plan: Plan, join: Node, fork: Node, arms: list[set[int]], edges: loops.Edges) -> str | None:
    assert join.wait is not None
    if join.index in edges[fork.index] or len(arms) < 2:
        return f"{fork.name!r} leads straight to it" if arms else "it is no join"
    if (join.wait.first or 0) > len(arms):
        return f"it has only {len(arms)} arms"
    for members in arms:
        if any(target in members for target in edges[join.index]) or join.index in edges[join.index]:
            return "it leads back into an arm"
        for member in sorted(members):
            node = plan.nodes[member]
            inside = [inner for graph in (node.graph.family if node.graph else ()) for inner in graph.nodes]
            if any(each.outside for each in (node, *inside)):
                return f"{node.name!r} writes to the outside, which cannot be dropped"
            if astray := set(edges[member]) - members - {join.index}:
                return f"{node.name!r} also leads to {listed(plan.nodes[index].name for index in astray)}"
        if len(members.intersection(edges[fork.index])) > 1:
            return f"the arms of {listed(plan.nodes[index].name for index in sorted(members))} meet before it"
    return None


def _last_common(join: int, edges: loops.Edges, sources: loops.Edges) -> int:
    """The last node before `join` that every path from START passes."""
    came_from, pending = {0: 0}, [0]
    for node in pending:
        for target in edges[node]:
            if target not in came_from:
                came_from[target] = node
                pending.append(target)
    node = came_from[join]
    while node and 0 in loops.reachable([join], sources, edges.keys() - {node}):
        node = came_from[node]
    return node


def _connected(nodes: set[int], edges: loops.Edges, sources: loops.Edges) -> list[set[int]]:
    neighbours = {node: {*edges[node], *sources.get(node, ())} for node in nodes}
    parts: list[set[int]] = []
    left = set(nodes)
    for node in sorted(nodes):
        if node in left:
            parts.append(loops.reachable([node], neighbours, nodes))
            left -= parts[-1]
    return parts
