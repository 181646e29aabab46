"""Ties a run to the connection that asked for it: events go out as they happen, and a disconnect stops the run."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import anyio
from fastapi import Response
from starlette.types import Receive, Scope, Send

Publish = Callable[[Mapping[str, Any]], Awaitable[None]]
"""Sends one event, named by its `"type"`. It waits while the client is behind."""


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Cancel the block if the client goes away, and carry on after it. The request's body must have been read."""
    block = anyio.CancelScope()

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        block.cancel()

    # Not a task group, which would wrap the block's errors and so hide them from the exception handlers.
    watcher = asyncio.create_task(watch())
    try:
        with block:
            yield
    finally:
        watcher.cancel()
        await asyncio.wait([watcher])


def frame(event: Mapping[str, Any]) -> bytes:
    """One server-sent event. JSON in ASCII has no line break of any kind, so no text can end the frame early."""
    return f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=True)}\n\n".encode()


class EventStream(Response):
    """Server-sent events from `produce(publish)`, which is called in the request's own task.

    A `StreamingResponse` would need a generator that yields inside `async with app.stream(...)`. When its client
    leaves, such a generator is dropped without being closed, and its run lingers until the garbage collector finds it.

    The headers wait for the first event, so an error before it is answered with its own status.
    """

    media_type = "text/event-stream"

    def __init__(self, produce: Callable[[Publish], Awaitable[None]], headers: Mapping[str, str]) -> None:
        self.produce = produce
        self.status_code = 200
        self.background = None
        # The second header stops nginx from holding events back.
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no", **headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def write(body: bytes, more: bool) -> None:
            nonlocal started
            if not started:
                started = True
                await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async with while_connected(receive):
            await self.produce(lambda event: write(frame(event), more=True))
            await write(b"", more=False)
        if self.background is not None:
            await self.background()
