"""A step as the engine holds it: from the moment it is due, and then as a part of its run's history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .reducers import Several
from .tracing.records import Retried, StepStatus

if TYPE_CHECKING:  # Not `lazy`: a dataclass reads its annotations, which would import at once.
    from opentelemetry.trace import SpanContext

    from .limit import Lane
    from .memo import Ask, Memo
    from .past import Past
    from .plan import Node, Route
    from .schema import Values, Writes

PLAIN: Any = sentinel("PLAIN")
"""In place of a `Send`'s argument: an ordinary edge."""


class Suspended(BaseException):
    """The step cannot end now, and nothing is wrong: it stays live, and the other branches go on."""

    def __init__(self, ask: Ask | None = None) -> None:
        self.ask = ask


@dataclass(slots=True, eq=False)
class LiveStep:
    node: Node
    visit: int
    parents: tuple[LiveStep, ...]
    values: Values
    """The state that it sees. Dropped when it ends: the history keeps writes only."""

    # An item
    owner: LiveStep | None = None
    position: int = 0
    args: tuple[Any, ...] | None = None

    # A step with items
    sent: Sequence[Any] | None = None
    """The arguments of the `Send`s to it, or what its `each` function gave."""
    items: list[LiveStep] | None = None
    pending: int = 0

    calls: bool = True
    """Whether performing it calls its node. Not so for START, a step with items, or one that is refused or skipped."""
    status: StepStatus = "done"
    error: BaseException | None = None
    """Why it failed or degraded. If it is set before the step starts, the scheduler has refused the step."""
    retries: Sequence[Retried] = ()
    writes: Writes = field(default_factory=dict)
    chosen: Route | None = None
    """What replaces the node's own edges: a `Command`'s route or an error edge."""
    sends: Mapping[Node, Sequence[Any]] | None = None
    route: Route | None = None
    """Set when it has ended and its run goes on from it."""
    chosen_on: Sequence[str] = ()
    """The fields that its routers looked at. Noted only for a store or a log."""
    tick: int = 0
    started: float = 0.0
    duration: float = 0.0
    span: SpanContext | None = None
    memo: Memo | None = None
    inner: Past | None = None
    """The steps of its subgraph."""
    slot: Lane | None = None
    """What its node's limit has granted for its next attempt."""
    amended: bool = False
    """It has ended before, and a fork has added to its writes. Only its routers are due."""
    dropped: bool = False
    """Its arm has lost a race. If it had ended, it no longer counts."""
    expired: bool = False
    """Its attempt has timed out, and is being cancelled."""

    @property
    def id(self) -> str:
        """Unique within its graph's run, whatever the timing."""
        if self.owner is None:
            return f"{self.node.name}#{self.visit}"
        return f"{self.node.name}#{self.visit}[{self.position}]"

    @property
    def arrivals(self) -> list[LiveStep]:
        """The parents whose route chose it. A new lap has other parents too."""
        return [parent for parent in self.parents if parent.route is not None and self.node in parent.route.targets]

    @property
    def next(self) -> tuple[str, ...]:
        """An item leads nowhere itself, but may have chosen a route for its owner."""
        route = self.route if self.owner is None else self.chosen
        return () if route is None else route.names

    @property
    def question(self) -> Ask | None:
        """What it waits for an answer to."""
        return None if self.memo is None or self.dropped or self.route is not None else self.memo.open

    @property
    def attempts(self) -> int:
        return len(self.retries) + 1 if self.calls or (self.amended and self.items is None) else 0

    def shown_writes(self) -> Writes:
        """Its writes as users see them: the items of a step carry its writes, and a dropped step has none."""
        if self.items is not None or self.dropped:
            return {}
        return {name: write.shown() if type(write) is Several else write for name, write in self.writes.items()}

    def sent_to(self, target: Node) -> Sequence[Any]:
        return self.sends.get(target, (PLAIN,)) if self.sends else (PLAIN,)

    def __repr__(self) -> str:
        return f"<LiveStep {self.id}>"


def join_order(step: LiveStep) -> tuple[int, int]:
    """A join takes its arrivals in the order in which their nodes were added, earlier laps first."""
    return step.node.index, step.visit
