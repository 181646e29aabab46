"""fanin's errors. Each gives the fact, the place and the fix.

FaninError
├── GraphError           the graph cannot be compiled
├── BadInput             a call's arguments are wrong; nothing ran
│   └── BadAnswer        the question stays open
├── RunBusy              the run, or its thread, has another owner
├── CannotResume         the run was cancelled or superseded
│   └── GraphChanged
├── QuestionExpired      raised by `ctx.ask` past its deadline
├── KeyReused            an idempotency key came with other arguments
├── RunFailed            a run ended in failure; the cause is a node's exception or one of these
├── BadWrite             a step's writes don't fit the schema or the store
│   └── ChangedInPlace
├── BadRoute
├── MergeError           parallel steps cannot be joined
│   ├── Conflict
│   └── MissingArrival
├── LoopLimit
│   └── Stalled
├── StepLimit
├── ItemsFailed          the `ctx.error` of a node that handles failed items
├── Retryable            raise it in a node to ask for another attempt
│   └── Overloaded       a run's entry was refused by its limit
└── StoreError
    └── NotFound
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .tracing.errors import FaninError as FaninError
lazy from .run import Run


class GraphError(FaninError):
    """The graph cannot be compiled. `problems` lists every reason."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n- ".join([f"The graph has {len(self.problems)} problems:", *self.problems])


class BadInput(FaninError, ValueError):
    """A call's arguments are wrong. Nothing ran and nothing was stored."""


class BadAnswer(BadInput):
    """An answer was refused. If its question was open, it still is."""


class RunBusy(FaninError):
    """The run `run_id` has another owner, or holds up its thread."""

    def __init__(self, message: str, run_id: str | None = None) -> None:
        super().__init__(message)
        self.run_id = run_id


class CannotResume(FaninError):
    """The run was cancelled, or superseded in its thread. It is left as it was."""


class GraphChanged(CannotResume):
    """The run's steps don't fit today's graph."""


class QuestionExpired(FaninError, TimeoutError):
    """A question with no default has passed its deadline. An error edge or a fallback can take it; no retry does."""


class KeyReused(FaninError):
    """An idempotency key was used before, for another operation or other arguments. Nothing was sent."""


class RunFailed(FaninError):
    """A run ended in failure. `run` is what it had done, `node` and `step_id` where it failed, `__cause__` why."""

    def __init__(self, message: str, run: Run[Any], node: str | None, step_id: str | None) -> None:
        super().__init__(message)
        self.run = run
        self.node = node
        self.step_id = step_id


class BadWrite(FaninError):
    """A step's writes don't fit the schema or the store. No retry, fallback or error edge hides it."""

    def __init__(self, problem: str, field: str | None = None) -> None:
        super().__init__(problem)
        self.field = field
        self.node: str | None = None
        """Set by the runtime: the schema and the codec don't know who wrote."""

    def __str__(self) -> str:
        return f"{'A step' if self.node is None else repr(self.node)} {self.args[0]}"


class ChangedInPlace(BadWrite, TypeError):
    """State was changed in place, where a write should have been returned."""

    def __init__(self, problem: str, field: str | None = None, container: object = None) -> None:
        super().__init__(problem, field)
        self.container = container

    def __str__(self) -> str:
        what = "the state" if self.field is None else repr(self.field)
        return f"{super().__str__()} {what} in place. Copy it, change the copy and return that as a write."


class BadRoute(FaninError):
    """A router or a `Command` chose a target that the node did not declare."""


class MergeError(FaninError):
    """The writes of `steps` cannot be merged into `field`. No retry, fallback or error edge hides it."""

    def __init__(self, message: str, field: str | None = None, steps: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.field = field
        self.steps = list(steps)


class Conflict(MergeError):
    """Two parallel steps set one field."""


class MissingArrival(MergeError):
    """A join that needs all of several nodes got only some."""


class LoopLimit(FaninError):
    """A node was reached once more than its `max_visits`."""


class Stalled(LoopLimit):
    """A loop's score has stopped improving."""


class StepLimit(FaninError):
    """A run needed more steps than its graph's `max_steps`."""


class FailedItem(NamedTuple):
    position: int
    item: Any
    error: BaseException


class ItemsFailed(FaninError):
    """Some items of a node failed. `items` holds each one's position, value and error, in item order."""

    def __init__(self, message: str, items: Sequence[FailedItem] = ()) -> None:
        super().__init__(message)
        self.items = list(items)


class Retryable(FaninError):
    """Raise this in a node that has a `Retry` to ask for another attempt, no sooner than `after` seconds."""

    def __init__(self, *args: object, after: float | None = None) -> None:
        super().__init__(*args)
        self.after = after


class Overloaded(Retryable):
    """A run's entry was refused by its limit. Nothing ran."""

    @property
    def retry_after(self) -> float:
        """Seconds until it is worth trying again."""
        return self.after or 0.0


class StoreError(FaninError):
    """The store cannot be opened, read or written. What it had committed is unharmed."""


class NotFound(StoreError, LookupError):
    """The store has no such run or step."""


UNCATCHABLE = (BadWrite, BadRoute, MergeError, StepLimit, StoreError)
"""No retry, error edge or fallback hides these, also not those of a subgraph's node."""
