"""What lives as long as the server: the store, the compiled graph, one HTTP client and the recovery of runs."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, TypedDict

from fastapi import FastAPI

from fanin import App, Limit, SQLiteStore, Store
from fanin.examples.support_ticket import Desk, Ticket, build_graph

from .lookups import HttpDesk, client_for


@dataclass(frozen=True)
class Settings:
    lookups_url: str
    database: Path = Path("runs.db")
    max_runs: int = 100
    """Runs at once. One more is refused."""
    drain_seconds: int = 10
    """How long the steps in flight have to finish at shutdown."""
    recover_seconds: int = 5
    """How often to look for runs that crashed or were drained."""


class Shared(TypedDict):
    """What every request finds in `request.state`."""

    tickets: App[Ticket]
    store: Store
    desk: Desk


Lifespan = Callable[[FastAPI], AbstractAsyncContextManager[Shared]]


def lifespan_for(settings: Settings) -> Lifespan:
    """The lifespan to give `create_api`."""

    @asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[Shared]:
        async with SQLiteStore(settings.database) as store, client_for(settings.lookups_url) as client:
            tickets = build_graph().compile(store=store, limit=Limit(concurrency=settings.max_runs, max_wait=0))
            desk = HttpDesk(client)
            # The drain is innermost: steps in flight, also of recovered runs, need all the rest until they end.
            async with (
                recovering(tickets, desk, settings.recover_seconds),
                drained_at_shutdown(tickets, settings.drain_seconds),
            ):
                yield {"tickets": tickets, "store": store, "desk": desk}

    return lifespan


@asynccontextmanager
async def recovering(app: App[Any], deps: object, seconds: float) -> AsyncIterator[None]:
    """In the background, finish the runs that an earlier process, or another worker, has left: now and then again."""
    task = asyncio.create_task(app.recover(deps=deps, every=seconds))
    try:
        yield
    finally:
        task.cancel()  # A drain ends it too, but only after its current wait.
        with suppress(asyncio.CancelledError):
            await task


@asynccontextmanager
async def drained_at_shutdown(app: App[Any], seconds: float) -> AsyncIterator[None]:
    """Drain `app` on SIGTERM or SIGINT, or else when the block ends.

    The end of the block alone would be too late: uvicorn gets there only after the open requests have ended, and those
    are the runs to stop. So this listens to the signals too, and passes each on to the server's own handler.
    """
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    server_handlers: dict[int, Callable[[int, FrameType | None], object]] = {}

    def on_signal(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(stopping.set)
        server_handlers[number](number, frame)

    async def drain() -> None:
        await stopping.wait()
        await app.drain(seconds)

    # Only the main thread may set handlers, and a test client runs the lifespan in another.
    if threading.current_thread() is threading.main_thread():
        for caught in (signal.SIGTERM, signal.SIGINT):
            if callable(handler := signal.getsignal(caught)):
                server_handlers[caught] = handler
                signal.signal(caught, on_signal)
    draining = asyncio.create_task(drain())
    try:
        yield
    finally:
        for number, server_handler in server_handlers.items():
            signal.signal(number, server_handler)
        stopping.set()
        await draining
