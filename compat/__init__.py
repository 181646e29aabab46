"""Run a LangGraph program on fanin, by importing its names from here."""

from fanin import END, START, Overwrite, Send

from .builder import StateGraph
from .callables import get_config, get_runtime, get_stream_writer, interrupt
from .compiled import CompiledStateGraph
from .messages import REMOVE_ALL_MESSAGES, MessagesState, add_messages
from .savers import AsyncSqliteSaver, InMemorySaver, SqliteSaver
from .types import (
    Command,
    EmptyInputError,
    GraphRecursionError,
    Interrupt,
    InvalidUpdateError,
    NodeError,
    NodeTimeoutError,
    RetryPolicy,
    RunnableConfig,
    Runtime,
    StateSnapshot,
    StreamWriter,
    Unsupported,
)

MemorySaver = InMemorySaver

__all__ = [
    "END",
    "REMOVE_ALL_MESSAGES",
    "START",
    "AsyncSqliteSaver",
    "Command",
    "CompiledStateGraph",
    "EmptyInputError",
    "GraphRecursionError",
    "InMemorySaver",
    "Interrupt",
    "InvalidUpdateError",
    "MemorySaver",
    "MessagesState",
    "NodeError",
    "NodeTimeoutError",
    "Overwrite",
    "RetryPolicy",
    "RunnableConfig",
    "Runtime",
    "Send",
    "SqliteSaver",
    "StateGraph",
    "StateSnapshot",
    "StreamWriter",
    "Unsupported",
    "add_messages",
    "get_config",
    "get_runtime",
    "get_stream_writer",
    "interrupt",
]
