"""An MCP server, connected once and shared by all nodes, runs and event loops."""

import asyncio
import math
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

import anyio

from fanin import BadInput, FaninError, Retryable
from fanin.tracing.records import jsonable

from .extras import require
lazy from .mcp_link import Link
lazy from .mcp_session import Session


class ToolError(FaninError):
    """A tool could not be called, or an MCP server says that it failed."""


class ServerLost(ToolError, Retryable):
    """An MCP server died or cannot be reached. A call that was under way may have taken effect."""


@dataclass(frozen=True, repr=False)
class Address:
    target: str | tuple[str, ...]
    env: dict[str, str]
    cwd: str | None
    headers: dict[str, str]
    timeout: float

    def __str__(self) -> str:
        """For errors, so without the parts that may hold a secret."""
        if isinstance(self.target, str):
            return f"The MCP server at {urlsplit(self.target).netloc.rpartition('@')[2]}"
        return f"The MCP server {os.path.basename(self.target[0])!r}"


class MCPServer:
    """A command, as a list of words, that speaks MCP over stdio; or the URL of a server that speaks it over HTTP.

    `env` and `cwd` are for a command, and `headers` for a URL. `timeout` is the seconds for connecting and for each
    call. It connects on first use, and again after it was lost or closed. `with`, `async with`, `close`, `aclose` and
    the program's exit all end the connection and the process.
    """

    def __init__(
        self,
        target: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60,
    ) -> None:
        require("mcp", "mcp", "An MCPServer")
        is_url = isinstance(target, str) and target.lower().startswith(("http://", "https://"))
        words = target if isinstance(target, Sequence) and not isinstance(target, str) else ()
        if not is_url and not (words and all(isinstance(word, str | os.PathLike) for word in words)):
            raise BadInput("An MCPServer takes a URL, or a command as a list of words: ['python', 'server.py'].")
        if (env or cwd) if is_url else headers:
            raise BadInput("An MCPServer takes env and cwd only with a command, and headers only with a URL.")
        if type(timeout) not in (int, float) or not 0 < timeout < math.inf:
            raise BadInput(f"An MCPServer takes seconds as timeout, not {timeout!r}.")
        where = target if isinstance(target, str) else tuple(os.fspath(word) for word in target)
        folder = None if cwd is None else os.fspath(cwd)
        self._address = Address(where, dict(env or {}), folder, dict(headers or {}), timeout)
        self._lock = threading.Lock()
        self._link: Link | None = None

    def tool(self, name: str) -> MCPTool:
        """One of its tools. Whether there is such a tool is learned on first use."""
        return MCPTool(self, name)

    async def tools(self) -> list[MCPTool]:
        """All of its tools."""
        return [MCPTool(self, name) for name in await self._use(lambda session: session.names())]

    def close(self) -> None:
        """End the connection, and wait until the process is gone. Calls under way raise `ServerLost`."""
        with self._lock:
            link, self._link = self._link, None
        if link is not None:
            link.close()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def _use[T](self, work: Callable[[Session], Awaitable[T]]) -> T:
        with self._lock:
            if self._link is None or not self._link.alive:  # A fork does not copy the thread.
                self._link = Link(self._address)
                weakref.finalize(self, self._link.stop)
            outcome = self._link.submit(work)
        return await asyncio.wrap_future(outcome)


@dataclass(frozen=True)
class MCPTool:
    """A tool of a server, for a tool node or an agent."""

    server: MCPServer
    name: str

    async def describe(self) -> tuple[str, dict[str, Any]]:
        """Its description, and the JSON Schema of its arguments."""
        listed = await self.server._use(lambda session: session.find(self.name))
        return listed.description or "", listed.input_schema

    async def call(self, arguments: Mapping[str, Any]) -> Any:
        """Its result. Raises `ToolError` if it failed, `ServerLost` or `TimeoutError`."""
        plain = jsonable(arguments)
        return await self.server._use(lambda session: session.call(self.name, plain))
