"""What is wrong with a graph's shape."""

from collections.abc import Iterator, Set

from . import loops
from .limit import Limit
from .plan import Node, Plan
from .tracing.names import listed


def shape_problems(plan: Plan, unsure: Set[Node]) -> Iterator[str]:
    """`unsure` nodes have an edge that was already reported, so where they lead is not known."""
    start, *nodes, _ = plan.nodes
    edges = plan.edges()
    if not edges[start.index] and start not in unsure:
        yield "Nothing leaves START. Add add_edge(START, first_node)."
    else:
        reached = loops.reachable([start.index], edges)
        for node in nodes:
            if node.index not in reached:
                yield f"{node.name!r} is unreachable: no path leads to it from START."
    for node in nodes:
        if not node.successors(on_error=False) and node not in unsure:
            yield f"{node.name!r} has no way out. If it is a last node, add add_edge({node.name!r}, END)."

    closed = [cycle for cycle in loops.cycles(edges.keys(), edges) if all(edges[index] <= cycle for index in cycle)]
    # A cycle of plain edges goes round for ever, whatever branches off it.
    forced = {
        node.index: [target.index for target in node.edges]
        for node in nodes
        if not node.destinations and not node.on_error
    }
    for cycle in [*closed, *loops.cycles(forced.keys() - set().union(*closed), forced)]:
        members = [plan.nodes[index] for index in sorted(cycle)]
        if unsure.isdisjoint(members):
            names = listed(node.name for node in members)
            yield f"The loop of {names} has no exit. Close it with a router that can also choose END or another node."


def limit_problems(plan: Plan) -> Iterator[str]:
    """Whoever holds a limit's last slot while waiting for another would wait for ever."""
    holders = [
        ("The run's entry", plan.limit, plan),
        *((repr(node.name), node.limit, node.graph) for node in plan.nodes),
    ]
    for node in plan.nodes:
        if node.graph is not None and node.graph.limit is not None:
            yield f"{node.name!r} was compiled with a limit=, which guards only runs of its own. Give it to add_node."
    for holder, limit, inside in holders:
        if limit is not None and not isinstance(limit, Limit):
            yield f"limit= takes a Limit, not {limit!r}."
        elif limit is not None and limit.concurrency is not None and inside is not None:
            for node in (node for member in inside.family for node in member.nodes if node.limit is limit):
                yield f"{holder} and {node.name!r} inside it share a Limit, which could deadlock. Give each its own."


def stall_problems(plan: Plan) -> Iterator[str]:
    """For a plan that has been laid out."""
    for node in plan.nodes:
        if node.stall is not None and not node.gates:
            yield f"{node.name!r} has a Stall, but is in no loop."


def outside_problems(plan: Plan) -> Iterator[str]:
    for node in (node for node in plan.nodes if node.outside):
        if node.fallback is not None:
            yield f"{node.name!r} writes to the outside, so it takes no fallback, which would pass for success."
        if node.each is not None:
            yield f"{node.name!r} writes to the outside, and its items would conflict. Put it in a subgraph with each=."
        if node.destinations is not None and not node.edges and not node.routers:
            yield f"{node.name!r} has no way out after a write that was made. Add add_edge({node.name!r}, ...)."


def verdict_problems(plan: Plan) -> Iterator[str]:
    for node in (node for node in plan.nodes if node.verdict):
        for target in node.edges:
            shared = (node.writes or frozenset()) & (target.writes or frozenset())
            fields = (plan.schema.reduced.get(node.namespace or name) for name in shared)
            replaced = any(field is None or field.kind in ("namespace", "last") for field in fields)
            if target.verdict and target.namespace == node.namespace and replaced:
                yield (
                    f"{target.name!r} would replace the verdict of {node.name!r}, which leads straight to it."
                    " Make them one check, or give each a namespace= of its own."
                )
