"""LangGraph's values and errors, under its names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from fanin import BadRoute, FaninError
from fanin.retry import transient

RunnableConfig = dict[str, Any]
StreamWriter = Callable[[Any], None]


class Unsupported(FaninError, NotImplementedError):
    """An option of LangGraph's that this layer doesn't have."""


def refuse(place: str, options: Mapping[str, Any]) -> None:
    """An option may be passed as None or False, which asks for nothing."""
    if used := [name for name, value in options.items() if value is not None and value is not False]:
        raise Unsupported(f"fanin.langgraph doesn't support {', '.join(f'{name}=' for name in used)} in {place}.")


class InvalidUpdateError(FaninError):
    """A write to an unknown field, a change in place, or two parallel writes to a field with no reducer."""


class GraphRecursionError(BadRoute, RecursionError):
    """A run went deeper than its `recursion_limit`."""


class EmptyInputError(FaninError):
    """There is no input, and nothing to resume."""


class NodeTimeoutError(FaninError):
    def __init__(self, node: str, timeout: float) -> None:
        super().__init__(f"{node!r} took more than its timeout of {timeout:g} s.")
        self.node = node
        self.timeout = timeout


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an `error_handler` gets in a parameter of this type."""

    node: str
    error: BaseException


@dataclass(frozen=True, kw_only=True)
class Command[N]:
    """`goto` adds to the node's edges. As the input of a run, `resume` answers an `interrupt`."""

    PARENT: ClassVar[str] = "__parent__"

    graph: str | None = None
    update: Any = None
    resume: Any = None
    goto: Any = ()


class ParentCommand(BadRoute):
    """Carries a `Command` out of a subgraph. As a `BadRoute`, no retry or handler on the way takes it."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__("A Command with graph=Command.PARENT was returned, but the graph has no parent.")
        self.command = command


@dataclass(frozen=True, slots=True)
class Interrupt:
    value: Any
    id: str


@dataclass(frozen=True, slots=True)
class Runtime[ContextT]:
    context: ContextT
    stream_writer: StreamWriter
    store: None = None


_BUGS = (
    ValueError,
    TypeError,
    ArithmeticError,
    ImportError,
    LookupError,
    NameError,
    SyntaxError,
    RuntimeError,
    ReferenceError,
    OSError,
)


def default_retry_on(error: Exception) -> bool:
    """All but the built-in errors that mean a bug, and HTTP errors that another try won't mend."""
    answered = hasattr(getattr(error, "response", None), "status_code")
    return transient(error) or not (answered or isinstance(error, _BUGS))


class RetryPolicy(NamedTuple):
    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = default_retry_on


class PregelTask(NamedTuple):
    id: str
    name: str
    error: BaseException | None = None
    interrupts: tuple[Interrupt, ...] = ()
    result: Any = None


class StateSnapshot(NamedTuple):
    values: dict[str, Any]
    next: tuple[str, ...]
    config: RunnableConfig
    metadata: dict[str, Any] | None
    created_at: str | None
    parent_config: RunnableConfig | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]
