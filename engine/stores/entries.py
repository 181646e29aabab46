"""The entries of a run's log. Each is a MessagePack array: its tag, then its fields in the order given here.

A log only grows. Fields may be added at the end of an entry, with a default; any other change is a new format version.
"""

from typing import Any

from msgspec import Struct

from ..failures import Failure
from ..tracing.records import RunStatus, StepStatus, ToolCall


class _Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Begin(_Entry, tag=0):
    """The first entry."""

    input: Any
    defaults: Any
    version: str | None = None
    whole: bool = False
    """`defaults` are all the state that it starts from, whatever its thread's earlier runs left."""


class Spread(_Entry, tag=1):
    """A step has handed out its items."""

    id: str
    after: list[str]
    started: float
    count: int
    items: Any = None
    """Only if a function made them: it might not make the same again."""


class Outcome(_Entry, tag=2):
    """A step has ended, or was given up. A later outcome of the same step replaces one that was given up."""

    id: str
    status: StepStatus
    after: list[str]
    started: float
    duration: float
    writes: Any
    next: tuple[str, ...] | None
    """None if it was given up."""
    chosen: bool = False
    """Whether `next` replaced the node's own edges."""
    sends: dict[str, list[tuple[Any, ...]]] | None = None
    """By target: each `Send`'s argument in a list of one, and an empty list for an ordinary edge."""
    error: str | None = None
    retries: list[tuple[str, float]] | None = None
    usage: tuple[int, int, float] | None = None
    chosen_on: tuple[str, ...] = ()
    failure: Failure | None = None
    """If it took its error edge: what the handler is told, also after a resume."""


class End(_Entry, tag=3):
    status: RunStatus
    error: str | None = None
    trace_id: str | None = None
    superseded: bool = False
    """A later run of its thread has taken its place. Its status and error stay as they were."""


class Entered(_Entry, tag=4):
    """A step has started its subgraph. The ids of the steps inside begin with its own and a slash."""

    id: str
    after: list[str]
    started: float
    inherits: bool
    overlay: Any


class Called(_Entry, tag=5):
    """A step has made a tool call."""

    id: str
    after: list[str]
    call: ToolCall
    key: str
    result: Any = None
    usage: tuple[int, int, float] | None = None
    """The step's so far, which a crash must not lose: the call will not be made, or reported, again."""


class Raced(_Entry, tag=6):
    """A join with a `Wait` has gone ahead."""

    join: str
    """With the prefix of its graph."""
    winners: list[str]
    dropped: list[str]
    expired: bool


class Asked(_Entry, tag=7):
    """A step has paused on a question, or has refused its answer and opened it again."""

    id: str
    after: list[str]
    key: str
    question: str
    """The question's own id."""
    value: Any
    asked: float
    deadline: float | None
    assignee: str | None
    suggestion: Any
    expects: str | None
    form: Any = None


class Answered(_Entry, tag=8):
    """The open question of a step has an answer, or has expired."""

    id: str
    expired: bool
    answer: Any = None


class Resumed(_Entry, tag=9):
    """A new owner has taken the run. From here on, nodes go by their new names."""

    renamed: dict[str, str] = {}
    rerouted: dict[str, tuple[str, ...]] = {}
    """Steps that have ended and, since the graph has changed, now lead elsewhere."""


class Intended(_Entry, tag=10):
    """A step is about to write to the outside. As an entry, this is refused if the run has another owner by now."""

    key: str


class Amended(_Entry, tag=11):
    """A fork has added to the writes of a step. With `reroute` the step is due again, but only for its routers."""

    id: str
    update: Any
    reroute: bool


Entry = Begin | Spread | Outcome | End | Entered | Called | Raced | Asked | Answered | Resumed | Intended | Amended


class Mark(Struct, array_like=True):
    """All that a resume needs of a run's log up to a moment when it had one branch. It is no part of the log."""

    node: str
    next: str
    visits: list[int]
    values: Any
    once: list[str]
    steps: int
    usage: tuple[int, int, float]
