"""Scheduling for `fanin.langgraph`, where a route may lead to a node that it never declared: a *jump*.

No join can know that a jump is coming. So jumps wait until nothing else is running, and then start together and see all
that has been written. A *deferred* node is a join that waits for that too, and for the jumps. The jumps of START
have nothing to wait for.
"""

from . import history
from .errors import BadRoute, MergeError
from .frozen import Watched
from .plan import Node, Plan, Route
from .scheduler import NO_VALUES, Join, Scheduler
from .schema import Values, Writes
from .steps import LiveStep

FIX = "Declare where it can lead: add_conditional_edges({0!r}, router, [targets]), or destinations= for a Command."


class JumpingScheduler(Scheduler):
    def __init__(self, plan: Plan, watched: Watched) -> None:
        super().__init__(plan, watched)
        self._tips: Join | None = None
        """The steps since the last jump that led to the end, or jumped."""
        self._jumps: dict[Node, LiveStep] = {}
        self._since = 0
        self._deferred: list[Node] = []
        self.merged_early: tuple[Writes | None, Values | None] = None, None
        """The writes of the step about to end and its view with them, if its routers have needed that."""

    def end(self, step: LiveStep, route: Route, after: Values | None = None) -> list[LiveStep]:
        if self.merged_early[0] is step.writes:
            after = self.merged_early[1]
        if self.width == 1 and len(route.targets) == len(route.jumps) == 1 and not (self._tips or self._joins):
            return [self._jump_alone(step, route, after)]
        if route.jumps or route.ends:
            self._tips = self._tips or Join(step)
            self._tips.add(step)
            for target in route.jumps:
                self._jumps.setdefault(target, step)
        started = super().end(step, route, after)
        if (self._jumps and not step.parents) or (
            (self._jumps or self._deferred) and self.width == sum(join.live for join in self._joins.values())
        ):
            started += self._jump() if self._jumps else self._undefer()
        return started

    def visits_before(self, step: LiveStep) -> list[int] | None:
        return None  # A run's history is part of what that layer shows.

    def _fire(self, stop: Node) -> list[LiveStep]:
        if not stop.deferred:
            return super()._fire(stop)
        self._deferred.append(stop)
        return []

    def _undefer(self) -> list[LiveStep]:
        stops, self._deferred = self._deferred, []
        tips = self._tips.steps if self._tips else []
        for stop in stops if tips else ():
            # It sees the branches that it has waited for, too.
            join = self._joins[stop]
            join.steps, join.before = list(dict.fromkeys([*join.steps, *tips])), None
        fire = super()._fire
        return [step for stop in stops for step in fire(stop)]

    def _jump_alone(self, step: LiveStep, route: Route, after: Values | None) -> LiveStep:
        """The run's only branch has nothing to wait for, merge or clash with."""
        step.route, step.tick = route, len(self.finished)
        self.finished.append(step)
        self._any_sends |= step.sends is not None
        self._since, self._cuts = len(self.finished), {}
        self._enter(route.jumps[0])
        self._leave(step.node)
        follower = self._follow(step, route.jumps[0], after)
        step.values = NO_VALUES
        return follower

    def _jump(self) -> list[LiveStep]:
        assert self._tips is not None
        tips, jumps, recent = self._tips, self._jumps, self.finished[self._since :]
        self._tips, self._jumps, self._since = None, {}, len(self.finished)
        self._joins = {stop: join for stop, join in self._joins.items() if join.live}
        self._cuts = {}
        for target in jumps:
            self._enter(target)
        try:
            parents, values = self._merge(tips)
        except MergeError as error:
            return [self._refuse(target, tuple(tips.steps), error) for target in jumps]
        clashes = {target: self._clash(target, jumps, recent) for target in jumps if len(parents) + len(jumps) > 2}
        started = [self._start(target, parents, values) for target in sorted(jumps, key=lambda node: node.index)]
        for step in started:
            if (twice := clashes.get(step.node)) is not None:
                source = jumps[step.node].node.name
                problem = f"{source!r} leads on to {twice.name!r}, as does a parallel branch, so that would run twice."
                step.error, step.calls = BadRoute(f"{problem} {FIX.format(source)}"), False
        return started

    def _clash(self, target: Node, jumps: dict[Node, LiveStep], recent: list[LiveStep]) -> Node | None:
        """A node that `target` leads to, and that another branch has run or is about to."""
        source = jumps[target]
        if not source.parents:
            return None
        own = {step.node for step in history.merge_order([source], set(recent))}
        others = {step.node for step in recent} - own | jumps.keys() - {target}
        ahead, pending = {target}, [target]
        for node in pending:
            if node in others:
                return node
            # Past a node that this branch has been through, it is a new lap.
            for following in () if self._visits[node.index] and node is not target else node.successors():
                if following not in ahead:
                    ahead.add(following)
                    pending.append(following)
        return None
