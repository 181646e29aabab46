"""Ready-made nodes, built on fanin's public API."""

from .agent import agent
from .check import check
from .filter import filter
from .human import human
from .mcp import MCPServer, MCPTool
from .model import Model
from .outside import Rejected, write
from .task import task
from .tool import tool

__all__ = ["MCPServer", "MCPTool", "Model", "Rejected", "agent", "check", "filter", "human", "task", "tool", "write"]
