"""One connection to an MCP server, from its start until it is lost or ended.

The SDK's client must be entered and left by the same task, outside any caller's timeout. That task is `_keep`; any
number of others make calls.
"""

import asyncio
import contextlib
import contextvars
import math
import subprocess
import sys
from typing import Any

import anyio
import httpx2
import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, TextContent, Tool

from .json_fields import Misfit, json_object
from .mcp import Address, ServerLost, ToolError


class Session:
    def __init__(self, address: Address) -> None:
        self.ended = False
        self._address = address
        self._client: mcp.Client | None = None
        self._tools: dict[str, Tool] = {}
        self._failure: BaseException | None = None
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + address.timeout)
        self._task = asyncio.create_task(self._keep(), context=contextvars.Context())

    def end(self) -> None:
        self.ended = True
        self._scope.cancel()

    async def names(self) -> list[str]:
        await self._connected()
        return list(self._tools)

    async def find(self, name: str) -> Tool:
        await self._connected()
        if name not in self._tools:
            raise ToolError(f"{self._address} has no tool {name!r}. It has: {', '.join(self._tools) or 'none'}.")
        return self._tools[name]

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        tool, client = await self.find(name), await self._connected()
        try:
            result = await client.call_tool(name, arguments)
        except (RuntimeError, ValueError) as error:  # So the SDK refuses a result that breaks its schema.
            raise ToolError(f"The result of the tool {name!r} cannot be used: {error}") from error
        if result.is_error:  # The SDK does not raise.
            reason = " ".join(block.text for block in result.content if isinstance(block, TextContent))
            raise ToolError(f"The tool {name!r} failed: {reason}")
        return _value(tool, result)

    async def _connected(self) -> mcp.Client:
        await self._settled.wait()
        if self._client is not None and not self.ended:
            return self._client
        cause = self._failure
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        # A command that does not exist is not worth another try.
        kind = ToolError if isinstance(cause, FileNotFoundError | PermissionError | NotADirectoryError) else ServerLost
        reason = (
            f"{type(cause).__name__}: {cause}"
            if cause
            else f"it was closed, or gave no answer in {self._address.timeout:g} s."
        )
        raise kind(f"{self._address} could not be connected: {reason}") from cause

    async def _keep(self) -> None:
        try:
            with self._scope:
                async with contextlib.AsyncExitStack() as stack:
                    client = mcp.Client(await self._transport(stack), read_timeout_seconds=self._address.timeout)
                    await stack.enter_async_context(client)
                    await self._list(client)
                    self._scope.deadline = math.inf
                    self._client = client
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = error
        finally:
            self.ended = True
            self._settled.set()

    async def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        address = self._address
        if isinstance(address.target, str):
            http = httpx2.AsyncClient(headers=address.headers, timeout=None, event_hooks={"response": [_check_status]})
            await stack.enter_async_context(http)
            return streamable_http_client(
                address.target,
                http_client=http,
                keep_open_on_network_error=True,  # Or the error is raised in this task, and not in the caller's.
                max_sse_event_size=None,  # Or a result over 1 MB is lost, if the call was slow enough to be streamed.
            )
        command, *words = address.target
        parameters = mcp.StdioServerParameters(command=command, args=words, env=address.env, cwd=address.cwd)
        log: Any = sys.__stderr__ or subprocess.DEVNULL  # `sys.stderr` may have been replaced by what is no file.
        return stdio_client(parameters, log)

    async def _list(self, client: mcp.Client) -> None:
        cursor = None
        while True:
            page = await client.list_tools(cursor=cursor)
            self._tools |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                return


async def _check_status(response: httpx2.Response) -> None:
    """Behind a proxy a dead server looks like this, and the SDK would report it as it does any refusal."""
    if response.status_code in (429, 502, 503, 504):
        raise httpx2.NetworkError(f"HTTP {response.status_code}", request=response.request)


def _value(tool: Tool, result: CallToolResult) -> Any:
    if (structured := result.structured_content) is not None:
        # Servers wrap what is not an object.
        wrapped = list((tool.output_schema or {}).get("properties", ())) == ["result"]
        return structured.get("result") if wrapped and isinstance(structured, dict) else structured
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    if len(texts) < len(result.content):
        return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    if not texts:
        return None
    try:
        return json_object("\n".join(texts))
    except Misfit:
        return "\n".join(texts)
