"""A step ended → these steps start. Plain synchronous code: no I/O, no clock, and no user code but pure functions.

A node is *live* from the moment something arrives at it until its step ends. A node with one incoming edge starts at
once. A join collects arrivals, and starts when no group of nodes that could still reach it is live. Until then it is
parked on one such group, and looked at again when that group empties. A gate is a join that starts its loop's next lap.

No node is ever live twice at once, so visits are numbered alike in every finishing order.

Nothing is raised from here. A step that cannot run is handed out with its `error` set, for the driver to fail.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from . import history
from .errors import LoopLimit, MergeError, MissingArrival, Stalled
from .frozen import Watched
from .options import Stall
from .plan import Node, Plan, Route
from .schema import Values, Writes
from .steps import PLAIN, LiveStep, join_order
from .tracing.names import listed

NO_VALUES = Values()


class Join:
    """What has arrived at a join, a gate or the end. Only the first in join order has its view kept."""

    __slots__ = ("before", "first", "live", "steps")

    def __init__(self, step: LiveStep) -> None:
        self.steps = [step]
        self.first = step
        self.before: Values | None = step.values
        self.live = False

    def add(self, step: LiveStep) -> None:
        if self.steps[-1] is not step:
            self.steps.append(step)
            if step.node.index <= self.first.node.index and join_order(step) < join_order(self.first):
                self.first, self.before = step, step.values

    def forget_dropped(self) -> bool:
        """Whether any arrival is left."""
        self.steps = [step for step in self.steps if not step.dropped]
        if self.steps and self.first.dropped:
            self.first, self.before = min(self.steps, key=join_order), None
        return bool(self.steps)


class Scheduler:
    def __init__(self, plan: Plan, watched: Watched) -> None:
        self.plan = plan
        self.watched = watched
        self.finished: list[LiveStep] = []
        self.width = 0
        """How many nodes are live. The run is over at 0."""
        self.expiries: dict[int, list[str]] = {}
        self._base = NO_VALUES
        self._scores: dict[Node, tuple[float, int]] = {}
        """For each node with a `Stall`: the best score, and for how many visits it has stood."""
        self._visits = [0] * len(plan.nodes)
        self._counts = [0] * plan.groups
        self._live = 0
        self._joins: dict[Node, Join] = {}
        self._parked: dict[int, list[Node]] = {}
        self._ends: Join | None = None
        self._merged: tuple[tuple[LiveStep, ...], Values] = (), NO_VALUES
        self._cuts: dict[Node, int] = {}
        """The nodes that have cut off those ahead, each with how many steps had finished by then."""
        self._reached: dict[Node, int] = {}
        """The same count for the latest start of each node, while there are cuts."""
        self._any_sends = False

    def begin(self, values: Values, input: Writes) -> LiveStep:
        """The step of START, whose writes are the input."""
        self._base = values
        self._enter(self.plan.start)
        step = self._start(self.plan.start, (), values)
        step.writes, step.calls = input, False
        return step

    def begin_at(self, node: Node, visits: Sequence[int], values: Values) -> LiveStep:
        """In place of `begin`: the latest step of `node`, with all that came before it folded into `values`."""
        self._visits, self._base = list(visits), values
        self._enter(node)
        return LiveStep(node, visits[node.index], (), values, calls=False)

    def visits_before(self, step: LiveStep) -> list[int] | None:
        """For `begin_at`, if `step` has just started and its view is all that the run has to go on from."""
        plain = step.calls and len(step.parents) == 1 and step.parents[0].status == "done" and not step.node.arms
        alone = self.width == 1 and self._ends is None and not any(gate in self._joins for gate in step.node.gates)
        if not plain or not alone or self._scores or self._cuts:
            return None
        visits = self._visits.copy()
        visits[step.node.index] -= 1
        return visits

    def end(self, step: LiveStep, route: Route, after: Values | None = None) -> list[LiveStep]:
        """`step` has its writes and takes `route`. `after` is its view with those writes, if already known."""
        step.route = route
        step.tick = len(self.finished)
        self.finished.append(step)
        if step.sends is not None:
            self._any_sends = True
        if step.status != "done":
            self._cut_off(step)
        target = route.only
        stop = route.stop
        if target is not None and (stop is None or (self.width == 1 and stop not in self._joins and not self._cuts)):
            # The only live node has nobody to wait for, even at a join.
            if target.group != step.node.group:
                self._enter(target)
                self._leave(step.node)
            started = [self._follow(step, target, after)]
        else:
            started = self._deliver(step, route, after)
        step.values = NO_VALUES
        return started

    def spread(self, step: LiveStep, arguments: Iterable[tuple[Any, ...]]) -> list[LiveStep]:
        """Give `step` one item for each tuple of arguments. It is handed out again when they have all ended.

        May be called again, to add more, before any has ended.
        """
        node, visit, parents, values = step.node, step.visit, step.parents, step.values
        items = step.items or []
        numbered = enumerate(arguments, len(items))
        items += [LiveStep(node, visit, parents, values, step, place, args) for place, args in numbered]
        step.items = items
        step.pending = len(items)
        return items or [step]

    def end_item(self, item: LiveStep, owner: LiveStep) -> list[LiveStep]:
        item.route = item.node.route
        item.values = NO_VALUES
        if item.status != "failed":
            item.args = None
        owner.pending -= 1
        return [] if owner.pending else [owner]

    def result(self) -> tuple[tuple[LiveStep, ...], Values]:
        """The last join: of the steps that led nowhere else. Raises MergeError."""
        assert self._ends is not None and not self.width
        return self._merge(self._ends)

    def _deliver(self, step: LiveStep, route: Route, after: Values | None) -> list[LiveStep]:
        started = []
        due = []
        for target, stop in route.hops:
            if stop is None:
                self._enter(target)
                follower = self._follow(step, target, after)
                after = follower.values if follower.values is not NO_VALUES else None
                started.append(follower)
            elif not (join := self._arrive(step, stop)).live:
                join.live = True
                self._enter(stop)
                due.append(stop)
        for gate in route.strays:
            self._arrive(step, gate)
        if route.ends:
            if self._ends is None:
                self._ends = Join(step)
            self._ends.add(step)
        due += self._leave(step.node)
        return started + self._wake(due) if due else started

    def _wake(self, due: list[Node]) -> list[LiveStep]:
        """Fire those of the joins that nothing live can reach, and park the others."""
        started = []
        for stop in due:
            if stop not in self._joins or not self._joins[stop].live:
                continue  # It was parked in an arm that has been dropped.
            if blockers := self._live & stop.mask:
                self._parked.setdefault(blockers.bit_length() - 1, []).append(stop)
            else:
                started += self._fire(stop)
                if stop.loop:
                    due += self._leave(stop)
        return started

    def _arrive(self, step: LiveStep, stop: Node) -> Join:
        join = self._joins.get(stop)
        if join is None:
            join = self._joins[stop] = Join(step)
        else:
            join.add(step)
        return join

    def _fire(self, stop: Node) -> list[LiveStep]:
        join = self._joins.pop(stop)
        targets = [stop]
        if stop.loop:
            for gate in stop.inner:
                self._joins.pop(gate, None)
            if self._cuts:
                self._cuts = {origin: tick for origin, tick in self._cuts.items() if stop not in origin.gates}
            if stop.inner and self._scores:  # An inner loop starts afresh.
                self._scores = {node: best for node, best in self._scores.items() if node.gates[-1] not in stop.inner}
            heads = {head for step in join.steps if step.route for head, via in step.route.hops if via is stop}
            targets = sorted(heads, key=lambda head: head.index)
            for head in targets:
                self._enter(head)
        try:
            parents, values = self._merge(join)
        except MergeError as error:
            return [self._refuse(target, tuple(sorted(join.steps, key=join_order)), error) for target in targets]
        return [self._start(target, parents, values) for target in targets]

    def _merge(self, join: Join) -> tuple[tuple[LiveStep, ...], Values]:
        parents = tuple(sorted(join.steps, key=join_order))
        # Joins with the same arrivals, as in a layer of a mesh, fire together and share one view.
        if parents != self._merged[0]:
            schema, before = self.plan.schema, join.before
            if before is None:
                before = history.apply(schema, self._base, history.merge_order(parents[0].parents), self.watched)
            self._merged = parents, history.join(schema, parents, self.finished, before, self.watched)
        return self._merged

    def _follow(self, step: LiveStep, target: Node, after: Values | None) -> LiveStep:
        if after is None:
            try:
                after = history.after(self.plan.schema, step, step.values, self.watched)
            except MergeError as error:
                return self._refuse(target, (step,), error)
        return self._start(target, (step,), after)

    def _start(self, node: Node, parents: tuple[LiveStep, ...], values: Values) -> LiveStep:
        visit = self._visits[node.index] = self._visits[node.index] + 1
        step = LiveStep(node, visit, parents, values)
        if visit > node.max_visits:
            step.error, step.calls = _loop_limit(node), False
        if self._cuts:
            self._reached[node] = len(self.finished)
        if node.guarded:
            if node.each is not None:
                step.calls = False
            if node.stall is not None and values is not NO_VALUES:
                self._check_stall(step, node.stall)
            if node.needs:
                self._check_needs(step)
        if self._any_sends:
            _collect_sends(step)
        return step

    def _refuse(self, node: Node, parents: tuple[LiveStep, ...], error: MergeError) -> LiveStep:
        step = self._start(node, parents, NO_VALUES)
        step.status, step.error, step.chosen, step.calls = "done", error, None, False
        return step

    def _enter(self, node: Node) -> None:
        self.width += 1
        self._counts[node.group] += 1
        if self._counts[node.group] == 1:
            self._live |= 1 << node.group

    def _leave(self, node: Node) -> Sequence[Node]:
        """Gives the joins to look at again."""
        self.width -= 1
        self._counts[node.group] -= 1
        if self._counts[node.group]:
            return ()
        self._live ^= 1 << node.group
        return self._parked.pop(node.group, ())

    def _cut_off(self, step: LiveStep) -> None:
        """An error edge or a skip cuts off the nodes ahead: a join that needs one of them is skipped, not failed."""
        if step.status != "degraded" and self.plan.has_needs:
            self._cuts[step.node] = len(self.finished)

    def _is_excused(self, missing: Node) -> bool:
        """Whether it was cut off in this lap, and nothing else has since reached it or a node on the way."""
        soonest: dict[Node, int] = {}
        pending = [(missing, 0)]
        for node, reached in pending:
            if self._cuts.get(node, 0) > reached:
                return True
            reached = max(reached, self._reached.get(node, 0))
            if reached < soonest.get(node, math.inf):
                soonest[node] = reached
                pending += ((source, reached) for source in self.plan.sources.get(node, ()))
        return False

    def _check_stall(self, step: LiveStep, stall: Stall) -> None:
        node, view = step.node, self.plan.schema.view
        if not any(node.gates[-1] in parent.node.gates for parent in step.parents):
            return  # What it sees on the way into the loop was not scored by the loop.
        try:
            if isinstance(stall.score, str):
                score = step.values.get(stall.score)
            else:
                score = stall.score(step.values if view is None else view(step.values))
            best, laps = self._scores.get(node, (-math.inf, 0))
            best, laps = (score, 0) if score is not None and score > best else (best, laps + 1)
        except Exception as error:
            error.add_note(f"Raised by the score of the Stall of {node.name!r}")
            step.error, step.calls = error, False
            return
        self._scores[node] = best, laps
        if laps >= stall.laps:
            del self._scores[node]
            problem = f"The score at {node.name!r} has not improved for {laps} laps of {listed(node.gates[-1].loop)}."
            step.error, step.calls = Stalled(problem), False

    def _check_needs(self, step: LiveStep) -> None:
        arrived = {parent.node: parent for parent in step.arrivals}
        for needed in step.node.needs:
            missing = [node for node in needed if node not in arrived]
            if missing and (came := [node for node in needed if node in arrived]):
                step.calls = False
                if absent := [node.name for node in missing if not self._is_excused(node)]:
                    step.error = MissingArrival(
                        f"{step.node.name!r} needs all of {listed(node.name for node in needed)}, but {listed(absent)}"
                        " did not arrive. To go ahead with those that do, add each edge on its own.",
                        steps=[arrived[node].id for node in came],
                    )
                else:
                    step.status, step.error, step.chosen = "skipped", None, Route(step.node, ())


def _collect_sends(step: LiveStep) -> None:
    node = step.node
    if any(parent.sends and node in parent.sends for parent in step.parents):
        sent = [arg for parent in step.arrivals for arg in parent.sent_to(node)]
        plain = [PLAIN] if any(arg is PLAIN for arg in sent) else []
        step.calls = False
        step.sent = plain + [arg for arg in sent if arg is not PLAIN]


def _loop_limit(node: Node) -> LoopLimit:
    loop = f" in the loop of {listed(node.gates[-1].loop)}" if node.gates else ""
    return LoopLimit(
        f"{node.name!r} was reached more than {node.max_visits} times{loop}."
        " Give the loop a way to end, or raise max_visits."
    )
