"""Ready-made nodes, built on fanin's public API."""

from .agent import TurnLimit, agent
from .answers import InvalidAnswer
from .chat import BrokenStream, Refused
from .check import check
from .conditions import ConditionError, condition
from .decision import decision
from .extras import MissingExtra
from .files.loading import load
from .files.problems import GraphFileError
from .filter import filter
from .human import human
from .mcp import MCPServer, MCPTool, ServerLost, ToolError
from .model import BudgetExceeded, Model, ModelError
from .outside import Rejected, write
from .task import task
from .tool import tool

__all__ = [
    "BrokenStream",
    "BudgetExceeded",
    "ConditionError",
    "GraphFileError",
    "InvalidAnswer",
    "MCPServer",
    "MCPTool",
    "MissingExtra",
    "Model",
    "ModelError",
    "Refused",
    "Rejected",
    "ServerLost",
    "ToolError",
    "TurnLimit",
    "agent",
    "check",
    "condition",
    "decision",
    "filter",
    "human",
    "load",
    "task",
    "tool",
    "write",
]
