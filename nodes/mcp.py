"""An MCP server, connected once and shared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


class MCPServer:
    """A command, as a list of words, or a URL. It connects on first use; `async with`, `aclose` or `close` ends that."""

    def __init__(
        self,
        target: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60,
    ) -> None:
        self.target = target

    def tool(self, name: str) -> MCPTool:
        return MCPTool(self, name)


@dataclass(frozen=True)
class MCPTool:
    server: MCPServer
    name: str
