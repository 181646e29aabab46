"""A checked graph, laid out for running: its loops, what each join waits for, and where each route leads.

With its loops cut (see `loops`) a graph is acyclic, and a join waits for its ancestors. Nodes that hold up the same
joins form a *group*. A run counts the live nodes of each group, and a join has a bit mask of the groups it waits for.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import loops
from .commands import END
from .functions import Function
from .options import Stall, Wait
from .retry import Retry
from .schema import Schema, Values

if TYPE_CHECKING:  # Not `lazy`: a dataclass reads its annotations, which would import at once.
    from .limit import Limit


@dataclass(slots=True, eq=False)
class Node:
    """A declared node, START, END, or a loop's gate."""

    name: str
    index: int

    # What it does
    body: Function = field(init=False)
    direct: Callable[..., Any] | None = None
    """The body, if a step has only to await it."""
    graph: Plan | None = None
    view: Callable[[Values], Any] | None = None
    """Turns values into what the node is given. None: the values themselves."""
    reads: frozenset[str] | None = None
    writes: frozenset[str] | None = None
    namespace: str | None = None
    restricts: bool = False
    """Whether its writes need more than the schema's check."""
    outside: bool = False
    """Whether it writes to the outside, and so must never be cut short or tried again unasked."""
    verdict: bool = False
    """Whether it judges the state, so that the next such node must not replace its writes."""
    limit: Limit | None = None
    timeout: float | None = None
    retry: Retry | None = None
    fallback: Mapping[str, Any] | Function | None = None
    each: str | Function | None = None
    max_visits: int = 100
    stall: Stall | None = None
    task_queue: str | None = None
    guarded: bool = False
    """Whether the scheduler has more to do at its start than to count the visit."""

    # Where it leads
    edges: tuple[Node, ...] = ()
    routers: tuple[Router, ...] = ()
    destinations: Router | None = None
    chooses: bool = False
    """Whether it has routers or destinations."""
    declared: frozenset[Node] | None = None
    """If it may lead elsewhere too: the targets that it has declared."""
    on_error: tuple[tuple[Any, Node], ...] = ()
    route: Route = field(init=False)
    """Its plain edges."""
    routes: dict[str | None, Route] = field(default_factory=dict)
    """The route for each label that its one router has chosen."""
    gotos: dict[str, Route] = field(default_factory=dict)
    """And for each that a `Command` has."""

    # What it waits for
    needs: tuple[tuple[Node, ...], ...] = ()
    is_join: bool = False
    deferred: bool = False
    group: int = 0
    mask: int = 0

    # Its races
    wait: Wait | None = None
    fork: Node | None = None
    arm_masks: list[int] = field(default_factory=list)
    """For a join with a `Wait`: the groups of each arm."""
    arms: tuple[tuple[Node, int], ...] = ()
    """The arms that it is in, innermost first: each a join and a number."""

    # Its loops
    gates: tuple[Node, ...] = ()
    """The gates that wait for it, outermost first."""
    returns: dict[Node, Node] = field(default_factory=dict)
    """For each head that it leads back to, the gate on the way."""
    loop: tuple[str, ...] = ()
    """For a gate, the names of its loop's nodes."""
    inner: tuple[Node, ...] = ()
    """For a gate, the gates of the loops inside its own."""

    def __repr__(self) -> str:
        return f"<Node {self.name}>"

    def choices(self) -> list[Router]:
        return [*self.routers, self.destinations] if self.destinations else [*self.routers]

    def successors(self, *, on_error: bool = True) -> list[Node]:
        chosen = [target for router in self.choices() for target in router.targets.values()]
        return [*self.edges, *chosen, *(handler for _, handler in self.on_error if on_error)]


@dataclass(eq=False)
class Router:
    """A choice among declared targets: by a function, or by a node's `Command`."""

    fn: Function | None
    targets: dict[Any, Node]
    """By label."""
    nodes: dict[str, Node]
    """By name."""
    others: Mapping[str, Node] = field(default_factory=dict)
    """What it may choose without having declared it."""


class Route:
    """Where one step leads, worked out once for all the steps that take it."""

    __slots__ = ("ends", "hops", "jumps", "names", "only", "stop", "strays", "targets")

    def __init__(self, source: Node, targets: Iterable[Node]) -> None:
        self.targets = dict.fromkeys(targets)
        self.names = tuple(target.name for target in self.targets)
        declared = source.declared
        self.jumps = () if declared is None else tuple(target for target in self.targets if target not in declared)
        self.hops = tuple(
            (target, source.returns.get(target, target if target.is_join else None))
            for target in self.targets
            if target.name != END and target not in self.jumps
        )
        """Each target, with the join or gate where the step must first arrive."""
        self.ends = not self.hops and not self.jumps
        self.strays = tuple(
            gate
            for gate in source.gates
            if not any(stop is gate or gate in (stop or target).gates for target, stop in self.hops)
        )
        """The gates whose lap ends here for this branch: the next lap must see the step all the same."""
        self.only: Node | None = None
        """The one target, if it can take the source's place with nothing else to keep track of."""
        self.stop: Node | None = None
        if len(self.hops) == 1 and not self.strays and not self.hops[0][0].deferred:
            target, self.stop = self.hops[0]
            if (self.stop is not None or target.group == source.group) and not (self.stop or target).inner:
                self.only = target


@dataclass(eq=False)
class Plan:
    name: str
    declared: Any
    """The schema as the user gave it."""
    schema: Schema
    nodes: list[Node]
    """START, the declared nodes in order, and END."""
    version: str | None = None
    max_steps: int | None = None
    inputs: frozenset[str] | None = None
    types: tuple[type, ...] = ()
    limit: Limit | None = None
    """Of a run's entry."""
    outputs: Collection[str] | None = None
    """The only fields that it hands back as a subgraph."""
    leaders: Sequence[int] | None = None
    """If routes may lead anywhere: nodes by their claim to head a loop that no declared edge enters."""
    groups: int = 0
    acyclic: dict[int, set[int]] = field(default_factory=dict)
    """The edges with the loops cut, by index. Gates come after the nodes."""

    def __post_init__(self) -> None:
        self.start = self.nodes[0]
        self.by_name = {node.name: node for node in self.nodes}
        self.visit_ceiling = sum(node.max_visits for node in self.nodes)
        self.has_needs = any(node.needs for node in self.nodes)
        self.has_waits = any(node.wait for node in self.nodes)
        self.has_limits = any(node.limit for node in self.nodes)
        inner = {node.graph: None for node in self.nodes if node.graph is not None}
        self.depth: int = max((plan.depth + 1 for plan in inner), default=0)
        self.family: dict[Plan, None] = {self: None, **{member: None for plan in inner for member in plan.family}}
        """Itself and its subgraphs at any depth, each once."""
        self.secrets = frozenset(name for member in self.family for name in member.schema.secrets)

    @cached_property
    def sources(self) -> dict[Node, list[Node]]:
        """What leads to each node within a lap, other than by an error edge."""
        sources: dict[Node, list[Node]] = {}
        for node in self.nodes:
            for target in node.successors(on_error=False):
                if target not in node.returns:
                    sources.setdefault(target, []).append(node)
        return sources

    def edges(self) -> dict[int, set[int]]:
        return {node.index: {target.index for target in node.successors()} for node in self.nodes}

    def loosen(self, leaders: Sequence[str], deferred: Collection[str]) -> None:
        self.leaders = [self.by_name[name].index for name in leaders]
        for node in self.nodes:
            node.declared, node.deferred = frozenset([*node.successors(), self.nodes[-1]]), node.name in deferred
            for router in node.choices():
                router.others = self.by_name

    def lay_out(self) -> None:
        edges = self.edges()
        for index, sources in loops.reverse(edges).items():
            self.nodes[index].is_join = (len(sources) > 1 or self.nodes[index].deferred) and self.nodes[
                index
            ].name != END
        for join in self.nodes:
            # Arms that leave a loop start after its last lap, as their join would: one race at a time.
            for target in join.fork.successors() if join.fork is not None else ():
                target.is_join |= any(via is join for via, _ in target.arms)
        found = loops.cut_loops(edges, len(self.nodes), self.leaders or ())
        stops = [*self.nodes, *(Node("", loop.gate) for loop in found)]
        for loop in found:
            self._add_gate(loop, stops, edges)
        self.acyclic = edges = edges | {loop.gate: loop.exits for loop in found}
        self._group(stops, edges)
        for node in self.nodes:
            node.route = Route(node, node.edges)
            node.chooses = bool(node.choices())
            node.guarded = bool(node.each is not None or node.needs or node.stall)
            node.restricts = node.writes is not None or node.namespace is not None or bool(self.schema.once)

    def _add_gate(self, loop: loops.Loop, stops: list[Node], edges: loops.Edges) -> None:
        gate = stops[loop.gate]
        gate.is_join = True
        gate.arms = tuple(arm for arm in stops[min(loop.members)].arms if arm[0].index not in loop.members)
        gate.loop = tuple(stops[index].name for index in sorted(loop.members))
        if loop.outer is not None:
            gate.gates = (*stops[loop.outer.gate].gates, stops[loop.outer.gate])
            for outer in gate.gates:
                outer.inner += (gate,)
        for source, head in loop.cut:
            stops[source].returns[stops[head]] = gate
        # A lap includes its side branches, as far as their first join.
        lap, pending = set(loop.members), list(loop.exits)
        while pending:
            node = stops[pending.pop()]
            if not node.is_join and node.name != END:
                lap.add(node.index)
                pending += edges[node.index]
        for index in lap:
            stops[index].gates += (gate,)

    def _group(self, stops: list[Node], edges: loops.Edges) -> None:
        order = loops.postorder(range(len(stops)), edges)
        joins = [stop for stop in stops if stop.is_join]
        bits = {join.index: 1 << place for place, join in enumerate(joins)}
        holds_up = [0] * len(stops)
        for index in order:
            for target in edges[index]:
                holds_up[index] |= holds_up[target] | bits.get(target, 0)
        groups: dict[object, int] = {}
        for stop in stops:
            held = holds_up[stop.index]
            for gate in stop.gates:
                held |= bits[gate.index]
            stop.group = groups.setdefault((held, stop.arms), len(groups))
            for join, arm in stop.arms:
                join.arm_masks[arm] |= 1 << stop.group
        self.groups = len(groups)

        ancestors = [0] * len(stops)
        for index in reversed(order):
            stop = stops[index]
            mask = ancestors[index] | 1 << stop.group
            for target in edges[index]:
                ancestors[target] |= mask
            for gate in stop.gates:
                gate.mask |= 1 << stop.group
            if stop.is_join:
                stop.mask |= ancestors[index]
            ancestors[index] = 0
