"""Run agent workflows as graphs inside your own asyncio service."""

from . import events
from .app import App
from .commands import END, START, Command, Send
from .context import Context
from .errors import (
    BadInput,
    BadRoute,
    BadWrite,
    ChangedInPlace,
    Conflict,
    FaninError,
    GraphError,
    ItemsFailed,
    LoopLimit,
    MergeError,
    MissingArrival,
    NotFound,
    Overloaded,
    Retryable,
    RunFailed,
    Stalled,
    StepLimit,
    StoreError,
)
from .graph import StateGraph
from .limit import Limit
from .options import Stall, Wait
from .reducers import Overwrite, append, last, merge, once
from .retry import Retry
from .run import Run
from .stores.sqlite import MemoryStore, SQLiteStore
from .stream import Stream
from .tracing.records import Step, Usage

__all__ = [
    "END",
    "START",
    "App",
    "BadInput",
    "BadRoute",
    "BadWrite",
    "ChangedInPlace",
    "Command",
    "Conflict",
    "Context",
    "FaninError",
    "GraphError",
    "ItemsFailed",
    "Limit",
    "LoopLimit",
    "MemoryStore",
    "MergeError",
    "MissingArrival",
    "NotFound",
    "Overloaded",
    "Overwrite",
    "Retry",
    "Retryable",
    "Run",
    "RunFailed",
    "SQLiteStore",
    "Send",
    "Stall",
    "Stalled",
    "StateGraph",
    "Step",
    "StepLimit",
    "StoreError",
    "Stream",
    "Usage",
    "Wait",
    "append",
    "events",
    "last",
    "merge",
    "once",
]
