"""Ready-made nodes, built on fanin's public API."""

from .agent import agent
from .mcp import MCPServer, MCPTool
from .model import Model
from .outside import Rejected, write
from .task import task
from .tool import tool

__all__ = ["MCPServer", "MCPTool", "Model", "Rejected", "agent", "task", "tool", "write"]
