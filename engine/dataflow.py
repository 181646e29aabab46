"""What `reads=` and `writes=` show to be wrong before any run. Sets of nodes are bit masks of their indexes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from . import loops
from .plan import Node, Plan
from .tracing.names import listed


def flow_problems(plan: Plan, inputs: Collection[str] | None) -> Iterator[str]:
    """For a plan that has been laid out. `inputs` are the only fields that a run's input may have, if declared."""
    if all(node.reads is None and node.writes is None for node in plan.nodes):
        return
    order = loops.postorder(range(len(plan.acyclic)), plan.acyclic)
    sources = loops.reverse(plan.acyclic)
    before, after = _closure(order[::-1], sources), _closure(order, plan.acyclic)
    yield from _unsupplied(plan, inputs, before, after)
    yield from _conflicts(plan, order, before, after)


def _closure(order: Iterable[int], edges: loops.Edges, seed: dict[int, int] | None = None) -> dict[int, int]:
    """For each node: its own bit, or its `seed`, with those of all that it reaches. Targets come first in `order`."""
    reach: dict[int, int] = {}
    for index in order:
        mask = 1 << index if seed is None else seed[index]
        for target in edges.get(index, ()):
            mask |= reach[target]
        reach[index] = mask
    return reach


def _named(plan: Plan, mask: int) -> str:
    return listed(node.name for node in plan.nodes if mask >> node.index & 1)


def _unsupplied(
    plan: Plan, inputs: Collection[str] | None, before: dict[int, int], after: dict[int, int]
) -> Iterator[str]:
    writers: dict[str, int] = defaultdict(int)
    undeclared = 0
    laps: dict[Node, int] = defaultdict(int)
    for node in plan.nodes[1:-1]:
        fields = node.writes if node.namespace is None else [node.namespace]
        undeclared |= (fields is None) << node.index
        for name in fields or ():
            writers[name] |= 1 << node.index
        if node.gates:
            laps[node.gates[0]] |= before[node.index]
    for node in plan.nodes:
        earlier = before[node.index] | (laps[node.gates[0]] if node.gates else 0)
        if not node.gates:
            earlier ^= 1 << node.index
        for name in sorted(node.reads or ()):
            if earlier & (undeclared | writers[name]) or name in plan.schema.supplied or not plan.schema.has(name):
                continue
            if inputs is not None:
                if name not in inputs:
                    yield f"{node.name!r} reads {name!r}, which is not in inputs= and which no node before it writes."
            # The input is taken to supply what no node writes, what this one rewrites, and what the schema requires.
            elif (
                writers[name]
                and not writers[name] >> node.index & 1
                and not (name in plan.schema.required and writers[name] & after[node.index])
            ):
                yield (
                    f"{node.name!r} reads {name!r}, which only {_named(plan, writers[name])} writes, and not before it."
                    " Add an edge; or, if the input supplies it, list it in StateGraph(inputs=[...])."
                )


def _conflicts(plan: Plan, order: list[int], before: dict[int, int], after: dict[int, int]) -> Iterator[str]:
    sure = {
        node.index: [target.index for target in node.edges if target not in node.returns]
        for node in plan.nodes
        if not node.destinations and not node.on_error
    }
    # The nodes that are sure to run along with each node: all that its sure ancestors are sure to lead to.
    together = _closure(order[::-1], loops.reverse(sure), _closure(order, sure))
    setters: dict[tuple[str | None, str], int] = defaultdict(int)
    for node in plan.nodes:
        for name in sorted(node.writes or ()):
            field = plan.schema.reduced.get(node.namespace or name)
            if field is not None and field.kind != "namespace":
                continue
            parallel = setters[node.namespace, name] & together[node.index] & ~(before[node.index] | after[node.index])
            setters[node.namespace, name] |= 1 << node.index
            for other in plan.nodes if parallel else ():
                if parallel >> other.index & 1 and not _rivals(node, other):
                    yield (
                        f"{other.name!r} and {node.name!r} run in parallel and both write {name!r}."
                        " Give the field a reducer, or each node a namespace= of its own."
                    )
                    break


def _rivals(node: Node, other: Node) -> bool:
    """Whether they are in two arms of a `Wait`, of which one may be dropped."""
    theirs = dict(other.arms)
    rivals = (join for join, arm in node.arms if theirs.get(join, arm) != arm)
    return any(join.wait and (join.wait.grace is not None or join.wait.first != len(join.arm_masks)) for join in rivals)
