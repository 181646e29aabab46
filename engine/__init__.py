"""Run agent workflows as graphs inside your own asyncio service."""

from . import events
from .app import App
from .commands import END, START, Command, Send
from .context import Context
from .errors import (
    BadAnswer,
    BadInput,
    BadRoute,
    BadWrite,
    CannotResume,
    ChangedInPlace,
    Conflict,
    FaninError,
    GraphChanged,
    GraphError,
    ItemsFailed,
    KeyReused,
    LoopLimit,
    MergeError,
    MissingArrival,
    NotFound,
    Overloaded,
    QuestionExpired,
    Retryable,
    RunBusy,
    RunFailed,
    Stalled,
    StepLimit,
    StoreError,
)
from .fields import Secret
from .graph import NodeOptions, NodeSpec, StateGraph
from .hooks import Hooks
from .limit import Limit
from .options import Stall, Wait
from .reducers import Overwrite, append, last, merge, once
from .retry import Retry
from .run import Run
from .stores.postgres import PostgresStore
from .stores.sqlite import MemoryStore, SQLiteStore
from .stores.store import Store
from .stream import Stream
from .tracing.records import Handoff, Question, RunInfo, Step, ToolCall, Usage

__all__ = [
    "END",
    "START",
    "App",
    "BadAnswer",
    "BadInput",
    "BadRoute",
    "BadWrite",
    "CannotResume",
    "ChangedInPlace",
    "Command",
    "Conflict",
    "Context",
    "FaninError",
    "GraphChanged",
    "GraphError",
    "Handoff",
    "Hooks",
    "ItemsFailed",
    "KeyReused",
    "Limit",
    "LoopLimit",
    "MemoryStore",
    "MergeError",
    "MissingArrival",
    "NodeOptions",
    "NodeSpec",
    "NotFound",
    "Overloaded",
    "Overwrite",
    "PostgresStore",
    "Question",
    "QuestionExpired",
    "Retry",
    "Retryable",
    "Run",
    "RunBusy",
    "RunFailed",
    "RunInfo",
    "SQLiteStore",
    "Secret",
    "Send",
    "Stall",
    "Stalled",
    "StateGraph",
    "Step",
    "StepLimit",
    "Store",
    "StoreError",
    "Stream",
    "ToolCall",
    "Usage",
    "Wait",
    "append",
    "events",
    "last",
    "merge",
    "once",
]
