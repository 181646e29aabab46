"""The example's FastAPI service under uvicorn, over any library's graph. Only the service case imports this."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvicorn

from fanin.examples.service import create_api
from fanin.examples.support_ticket import LocalDesk


@asynccontextmanager
async def serving(tickets: Any) -> AsyncIterator[int]:
    """Serve the example's routes on a free loopback port, and give the port. `tickets` has `App.run`."""

    @asynccontextmanager
    async def lifespan(api: object) -> AsyncIterator[Any]:
        yield {"tickets": tickets, "desk": LocalDesk()}

    # A client may wait for seconds behind the others, and its connection must outlast that.
    config = uvicorn.Config(create_api(lifespan), http="httptools", log_level="warning", timeout_keep_alive=120)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0), backlog=config.backlog) as listener:
        # Connections inherit this. Without it, an answer's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await task
