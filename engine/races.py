"""Scheduling for joins that don't wait for all their arms.

Each arm leads from one fork to the join alone. To go ahead, it is enough to drop the arms that have not arrived: then
nothing live can reach the join, and it fires as any other. A grace period is handed out as a step of its own, with
visit 0, which the driver ends by calling `expire`. So this still knows no clock.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from .frozen import Watched
from .plan import Node, Plan, Route
from .scheduler import NO_VALUES, Scheduler
from .schema import Values
from .steps import LiveStep


@dataclass
class _Race:
    lap: int
    steps: dict[int, list[LiveStep]] = field(default_factory=lambda: defaultdict(list))
    """By arm."""
    reached: set[int] = field(default_factory=set)
    """The arms from which a step has come to the join."""
    arrived: set[int] = field(default_factory=set)
    """Those of them in which nothing is live any more."""
    timer: LiveStep | None = None


@dataclass
class Decision:
    join: Node
    winners: list[LiveStep]
    dropped: list[LiveStep]
    expired: bool


class RacingScheduler(Scheduler):
    def __init__(self, plan: Plan, watched: Watched) -> None:
        super().__init__(plan, watched)
        self._races: dict[Node, _Race] = {}
        self.decisions: list[Decision] = []
        """For the driver to take: it cancels the dropped steps that are running."""

    def end(self, step: LiveStep, route: Route, after: Values | None = None) -> list[LiveStep]:
        for join, arm in step.node.arms:
            if join in route.targets:
                self._races[join].reached.add(arm)
        started = super().end(step, route, after)
        for join, arm in step.node.arms:
            race, wait = self._races.get(join), join.wait
            if race is None or wait is None or arm not in race.reached or self._live & join.arm_masks[arm]:
                continue
            race.arrived.add(arm)
            if wait.first is not None and len(race.arrived) >= wait.first:
                started += self._wake(self._decide(join, race.arrived, expired=False))
            elif wait.grace is not None and race.timer is None:
                race.timer = LiveStep(join, 0, (), NO_VALUES, calls=False)
                self._enlist(race.timer)
                started.append(race.timer)
        return started

    def expire(self, join: Node) -> list[LiveStep]:
        """The grace period of `join` is over."""
        self.expiries.setdefault(len(self.finished), []).append(join.name)
        return self._wake(self._decide(join, self._races[join].arrived, expired=True))

    def _start(self, node: Node, parents: tuple[LiveStep, ...], values: Values) -> LiveStep:
        if node in self._races:  # No more could come. An arm that ended without arriving has lost too.
            self._decide(node, self._races[node].reached, expired=False)
        step = super()._start(node, parents, values)
        self._enlist(step)
        return step

    def _enlist(self, step: LiveStep) -> None:
        for join, arm in step.node.arms:
            assert join.fork is not None
            lap = self._visits[join.fork.index]
            if join not in self._races or self._races[join].lap != lap:
                self._races[join] = _Race(lap)
            self._races[join].steps[arm].append(step)

    def _decide(self, join: Node, winners: Collection[int], *, expired: bool) -> list[Node]:
        """Drop the other arms. Gives the joins to look at again."""
        race = self._races.pop(join)
        dropped = [
            step for arm, steps in race.steps.items() if arm not in winners for step in steps if not step.dropped
        ]
        woken: list[Node] = []
        for step in dropped:
            if step.route is None and step.visit:
                woken += self._leave(step.node)
        for stop in [*self._joins, *self._races]:
            if any(via is join and arm not in winners for via, arm in stop.arms):
                self._races.pop(stop, None)
                if (waiting := self._joins.pop(stop, None)) is not None and waiting.live:
                    woken += self._leave(stop)
        dropped += [item for step in dropped for item in step.items or ()]
        if race.timer is not None:
            dropped.append(race.timer)
        for step in dropped:
            step.dropped = True
        if any(step.route is not None for step in dropped):
            self._joins = {stop: waiting for stop, waiting in self._joins.items() if waiting.forget_dropped()}
            if self._ends is not None and not self._ends.forget_dropped():
                self._ends = None
        self.decisions.append(Decision(join, [race.steps[arm][-1] for arm in winners], dropped, expired))
        return woken
