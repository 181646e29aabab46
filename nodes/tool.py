"""The tool node: one recorded call of a Python function or an MCP tool."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanin import NodeSpec

from .mcp import MCPTool


def tool(
    fn: Callable[..., Any] | MCPTool,
    *,
    arguments: Sequence[str] | Mapping[str, str] | Callable[[Any], Mapping[str, Any]] | None = None,
    output: str | None = None,
    name: str | None = None,
) -> NodeSpec:
    """A node that calls `fn` with keyword arguments from the state.

    `arguments` is a list of fields, a mapping of parameter to field, or `fn(state)`; by default, the fields that are
    named like the tool's parameters. The result goes to the field `output`; without one it must be a dict of writes, or
    None. `name` is what the call is recorded as, by default the tool's own.
    """
    raise NotImplementedError
