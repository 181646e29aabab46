"""The agent node: a bounded loop of model and tools."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fanin import NodeSpec

from .mcp import MCPServer, MCPTool
from .model import Model


def agent(
    prompt: str,
    *,
    tools: Sequence[Callable[..., Any] | MCPTool | MCPServer] | Mapping[str, Callable[..., Any] | MCPTool],
    output_fields: Sequence[str] | Mapping[str, Any],
    model: str | Model | None = None,
    max_turns: int = 10,
    literals: Mapping[str, Iterable[Any]] | None = None,
) -> NodeSpec:
    """A task whose model may call `tools` first. A mapping gives them their names; a server gives all of its tools."""
    raise NotImplementedError
