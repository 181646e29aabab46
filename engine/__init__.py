"""Run agent workflows as graphs inside your own asyncio service."""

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
    Retryable,
    RunFailed,
    StoreError,
)
from .graph import StateGraph
from .reducers import Overwrite, append, last, merge, once
from .retry import Retry
from .run import Run
from .stores.sqlite import MemoryStore, SQLiteStore
from .tracing.records import Step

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
    "LoopLimit",
    "MemoryStore",
    "MergeError",
    "MissingArrival",
    "NotFound",
    "Overwrite",
    "Retry",
    "Retryable",
    "Run",
    "RunFailed",
    "SQLiteStore",
    "Send",
    "StateGraph",
    "Step",
    "StoreError",
    "append",
    "last",
    "merge",
    "once",
]
