"""What happens in a run, as it happens."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from .records import RunStatus, StepStatus, jsonable


class _Event(Struct, frozen=True, gc=False):
    def record(self) -> dict[str, Any]:
        """The event in strict JSON's types. `type` is its class's name."""
        return {"type": type(self).__name__, **jsonable(structs.asdict(self))}


class StepStarted(_Event, frozen=True):
    step_id: str
    node: str


class StepRetrying(_Event, frozen=True):
    """`attempt` failed, so what it emitted is void. The next one starts in `delay` seconds."""

    step_id: str
    node: str
    attempt: int
    error: str
    delay: float


class Emitted(_Event, frozen=True):
    """From `ctx.emit`. It stands only if the step ends as "done" in this `attempt`."""

    step_id: str
    node: str
    attempt: int
    data: Any


class StepEnded(_Event, frozen=True):
    """With a store, a step that is done has been committed by now. `writes` are read-only."""

    step_id: str
    node: str
    status: StepStatus
    attempts: int
    writes: Mapping[str, Any]
    next: tuple[str, ...]
    duration: float
    error: str | None


class Routed(_Event, frozen=True):
    """A router, a `Command` or an error edge has chosen where a step leads."""

    step_id: str
    node: str
    next: tuple[str, ...]


class Asked(_Event, frozen=True):
    """A step has paused. Its question can be answered once the run has ended as "paused"."""

    step_id: str
    node: str
    id: str
    value: Any
    assignee: str | None
    deadline: float | None


class RunEnded(_Event, frozen=True):
    run_id: str
    status: RunStatus
    error: str | None


Event = StepStarted | StepRetrying | Emitted | StepEnded | Routed | Asked | RunEnded
