"""Fits an unfinished run to a graph that has changed, or says why it cannot be done.

What has happened stands: a step that led to one that has started still does. Where nothing has started yet, today's
edges hold. The proof is a replay, in which every stored step must come due after the same steps as before.
"""

from collections.abc import Callable, Iterator

from .commands import END
from .errors import GraphChanged
from .execution import Execution
from .history import last_writer
from .past import entered
from .plan import Plan
from .reading import Reading
from .replay import Mismatch, replay
from .schema import Values
from .shaping import other_reducers, shape_of
from .steps import LiveStep
from .tracing.names import listed
from .tracing.shape import GraphShape, Shape


def reconcile(reading: Reading, plan: Plan, scratch: Callable[[Plan], Execution]) -> dict[str, tuple[str, ...]]:
    """Change the routes of the reading's steps to fit `plan`. Gives the new routes, by step id. Raises GraphChanged."""
    assert reading.past.base is not None
    rerouted: dict[str, tuple[str, ...]] = {}
    try:
        _fit(reading, "", reading.stored_shape[0], plan, reading.past.base, scratch, rerouted)
    except Mismatch as mismatch:
        differences = list(dict.fromkeys(_differences(reading.stored_shape, shape_of(plan), 0, 0, "", set())))
        more = f"; and {len(differences) - 12} more" if len(differences) > 12 else ""
        raise GraphChanged(
            f"Run {reading.id!r} cannot go on, and was left as it is: {mismatch.args[0]!r} has no place in the graph."
            f" What has changed: {'; '.join(differences[:12]) or 'the options of a node'}{more}."
            " If a node was renamed, resume with renamed={'old': 'new'}."
        ) from None
    return rerouted


def _fit(
    reading: Reading,
    prefix: str,
    was: GraphShape,
    plan: Plan,
    base: Values,
    scratch: Callable[[Plan], Execution],
    rerouted: dict[str, tuple[str, ...]],
) -> None:
    level = reading.levels[prefix]
    past = level.past
    for step in past.finished:
        if unknown := [name for name in step.writes if not plan.schema.has(name)]:
            raise Mismatch(unknown[0])
    for name in other_reducers(plan.schema, was):
        # A first write comes out the same under any reducer, and a conflict is mended by merging again.
        mended = (reading.end.error or "").startswith("Conflict") and repr(name) in (reading.end.error or "")
        writers = {step.parents: step for step in past.finished if name in step.writes}
        if not mended and any(base.get(name) or last_writer(parents, name) for parents in writers):
            raise Mismatch(name)
    followers: dict[LiveStep, set[str]] = {}
    for step in (*past.finished, *past.unfinished):
        for parent in step.parents:
            followers.setdefault(parent, set()).add(step.node.name)
    stored = {step: step.route.names for step in past.finished if step.route is not None}
    if past.start not in stored and not any(edge.source == was.nodes[0] and edge.kind != "edge" for edge in was.edges):
        plain = [edge.target for edge in was.edges if edge.source == was.nodes[0]]
        stored[past.start] = tuple(dict.fromkeys([*followers.get(past.start, ()), *filter(plan.by_name.get, plain)]))

    for eager in (True, False):
        routes = {step: _route(step, names, was, plan, followers.get(step), eager) for step, names in stored.items()}
        for step, names in routes.items():
            step.route = level.graph.route(names)
        execution = scratch(plan)
        try:
            due = replay(execution, execution.scheduler.begin(base, past.start.writes), past)
            break
        except Mismatch:
            if not eager:
                raise
    rerouted |= {prefix + step.id: names for step, names in routes.items() if names != stored[step] or not step.parents}

    for step in due:
        old, node = level.steps.get(step.id), step.node
        if old is None:
            continue
        items = node.each if isinstance(node.each, str) else None
        if old.items is not None and (step.calls or was.items.get(node.name, items) != items or (items and old.sent)):
            raise Mismatch(prefix + step.id)
        for part in (old, *(old.items or ())):
            if part.inner is not None and part.inner.entrance is not None and part.route is None and not part.amended:
                if node.graph is None:
                    raise Mismatch(prefix + step.id)
                place = was.subgraphs.get(node.name)
                inner = (
                    reading.levels[f"{prefix}{part.id}/"].graph.shape if place is None else reading.stored_shape[place]
                )
                values = entered(node.graph.schema, part.inner.entrance, step.values)
                _fit(reading, f"{prefix}{part.id}/", inner, node.graph, values, scratch, rerouted)


def _route(
    step: LiveStep, stored: tuple[str, ...], was: GraphShape, plan: Plan, started: set[str] | None, eager: bool
) -> tuple[str, ...]:
    """`eager`: a new branch starts even from a step whose other branches are under way."""
    node = plan.by_name.get(step.node.name)
    if node is None or step.chosen is not None:
        return stored
    declared = {target.name for target in node.successors(on_error=False)}
    gone = {name for name in stored if name not in declared}
    if gone & (started or set()):
        return stored  # The run is already past the change.
    if any(edge.source == node.name and edge.target in gone and edge.kind == "choice" for edge in was.edges):
        raise Mismatch(min(gone))
    if started and not eager and gone <= {END}:
        return stored
    if gone and node.routers and not node.edges:
        raise Mismatch(min(gone))  # Only the new router could say where it leads now.
    return tuple(dict.fromkeys([*(name for name in stored if name not in gone), *(edge.name for edge in node.edges)]))


def _differences(was: Shape, now: Shape, old: int, new: int, path: str, seen: set[tuple[int, int]]) -> Iterator[str]:
    before, after = was[old], now[new]
    seen.add((old, new))
    for what, one, other in (("node", before.nodes, after.nodes), ("field", before.fields, after.fields)):
        for verb, names in (("gone", set(one) - set(other)), ("new", set(other) - set(one))):
            if names:
                yield f"the {what} {listed(path + name for name in sorted(names))} is {verb}"
    for name, kind in after.fields.items():
        if before.fields.get(name, kind) != kind:
            yield f"the field {path + name!r} has another reducer"
    common = set(before.nodes) & set(after.nodes)
    for verb, edges in (("gone", set(before.edges) - set(after.edges)), ("new", set(after.edges) - set(before.edges))):
        for source, target in sorted({(edge.source, edge.target) for edge in edges}):
            if source in common and target in common:
                yield f"the edge {path + source!r} → {target!r} is {verb}"
    for name in before.subgraphs.keys() & after.subgraphs.keys():
        if (before.subgraphs[name], after.subgraphs[name]) not in seen:
            yield from _differences(was, now, before.subgraphs[name], after.subgraphs[name], f"{path}{name}/", seen)
