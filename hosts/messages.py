"""What passes through Temporal. Each message is one binary payload, and its size is checked before it is sent."""

import zlib
from typing import Any, Literal

from msgspec import Struct, field, msgpack

from fanin.failures import Failure
from fanin.stores.codec import Codec, encode
from fanin.tracing.records import Retried, RunStatus, Usage

from .errors import TooLarge

RUN, STEP, KEY = "fanin.run", "fanin.step", "fanin.key"
"""The types of the workflows and of the activity."""

MAX_BYTES = 2_000_000
"""Temporal takes 2 MiB. Past that, a workflow's command is refused again and again, and its caller hears nothing."""
MAX_ENTRIES = 25_000
"""A workflow reads its log in one go, and Temporal's SDK takes two seconds without a pause for a deadlock."""

Kind = Literal["call", "route", "each"]
SpanId = tuple[str, str, int]
"""The ids of a trace and a span in hex, and their flags."""


class Timer(Struct, array_like=True):
    """Of a grace period, or of a subgraph's attempt."""

    began: float
    retries: list[Retried] = []


class Call(Struct):
    """What one caller has set for the run, until it ends or pauses."""

    timeout: float | None = None
    span: SpanId | None = None
    began: float | None = None
    refusals: list[str] = []
    """Of its answers, by the nodes that asked."""
    timers: dict[str, Timer] = {}
    """Those that are running, so that the next execution does not start them afresh."""


class Failed(Struct):
    message: str
    node: str | None
    step_id: str | None
    cause: Failure


class Log(Struct):
    """A whole run: the input and the outcome of each execution of its workflow."""

    run_id: str
    digest: int
    shape: bytes
    entries: list[bytes]
    status: RunStatus = "running"
    call: Call = field(default_factory=Call)
    failed: Failed | None = None


class Answers(Struct):
    """Entries for a paused run. They are refused unless its log still ends at `position`."""

    position: int
    entries: list[bytes]
    call: Call


class Parent(Struct, array_like=True):
    """As much of an earlier step as its successor can learn."""

    node: str
    visit: int
    arrived: bool
    span: SpanId | None
    error: Failure | None
    failed_items: list[tuple[int, Any, Failure]]


class Order(Struct, omit_defaults=True):
    """One piece of the user's code to run: a whole step, only its routers, or only its `each` function."""

    kind: Kind
    run_id: str
    digest: int
    hosts: list[str]
    """The subgraph nodes around it, outermost first."""
    prefix: str
    node: str
    visit: int
    parents: list[Parent]
    usage: Usage
    span: SpanId | None
    view_name: str
    view: bytes | None
    """The state that it sees. If that is large, its workflow gives it to a query for `view_name`."""
    position: int | None = None
    item: tuple[Any, ...] = ()
    memo: Any = None
    failure: Failure | None = None
    """Its subgraph has raised this. What is left is the error edge or the fallback."""


class Report(Struct, omit_defaults=True):
    entries: list[bytes]
    """What a store would have been given."""
    error: Failure | None = None
    failed: bool = False
    """Whether `error` ends the step, with no edge or fallback to take it."""
    span: SpanId | None = None
    refusals: tuple[str, ...] = ()


def checked(data: bytes, what: str) -> bytes:
    if len(data) > MAX_BYTES:
        raise TooLarge(
            f"{what} takes {len(data):,} bytes, and Temporal carries at most {MAX_BYTES:,} at once."
            " Keep large data elsewhere, and put a reference to it in the state."
        )
    return data


def decode[T](data: bytes, kind: type[T], codec: Codec) -> T:
    return msgpack.decode(data, type=kind, ext_hook=codec.untag)


def pack(log: Log) -> bytes:
    if len(log.entries) > MAX_ENTRIES:
        raise TooLarge(
            f"Run {log.run_id!r} has recorded {len(log.entries):,} steps and calls, and on Temporal a run may have"
            f" {MAX_ENTRIES:,}. Split the work over several runs."
        )
    return checked(compressed(log), f"The compressed log of run {log.run_id!r}")


def compressed(log: Log) -> bytes:
    return zlib.compress(encode(log), 1)


def unpack(data: bytes) -> Log:
    return msgpack.decode(zlib.decompress(data), type=Log)
