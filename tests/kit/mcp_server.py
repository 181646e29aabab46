"""A real MCP server: `python mcp_server.py FOLDER [PORT]`, over HTTP if it has a port. It keeps its notes in FOLDER."""

import os
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response

folder = Path(sys.argv[1])
server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="orders.find")
def find(order: str) -> dict:
    return {"amount": 30, "currency": os.environ.get("CURRENCY")}


@server.tool()
def refuse() -> str:
    raise ToolError("out of stock")


@server.tool()
def die_once() -> str:
    if not (folder / "died").exists():
        (folder / "died").touch()
        os._exit(1)
    return "alive"


@server.tool()
async def hang() -> str:
    (folder / "hanging").touch()
    await anyio.sleep_forever()


def behind_a_proxy(app):
    async def proxy(scope, receive, send):
        if scope["type"] == "http" and (b"x-key", b"secret") not in scope["headers"]:
            return await Response(status_code=401)(scope, receive, send)
        if scope["type"] == "http" and (folder / "down").exists():
            return await Response(status_code=502)(scope, receive, send)
        return await app(scope, receive, send)

    return proxy


with (folder / "pids").open("a") as pids:
    print(os.getpid(), file=pids)
if sys.argv[2:]:
    app = behind_a_proxy(server.streamable_http_app())
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="critical", timeout_graceful_shutdown=1)
else:
    server.run()
