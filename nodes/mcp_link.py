"""The thread that keeps an MCP server connected.

A connection outlasts the run that opened it, but no task may outlive a run, and the next run may be on another loop.
So the connection lives on a loop of its own, and callers hand their work over to it.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import threading
from collections.abc import Awaitable, Callable

import mcp

from .mcp import Address, ServerLost, ToolError
from .mcp_session import Session


class Link:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._session: Session | None = None
        self._stopped = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, name="fanin-mcp", daemon=True)
        atexit.register(self.close)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def submit[T](self, work: Callable[[Session], Awaitable[T]]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(self._do(work), self._loop)

    def stop(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._stopped.set)

    def close(self) -> None:
        self.stop()
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())
        atexit.unregister(self.close)

    async def _serve(self) -> None:
        await self._stopped.wait()
        if self._session is not None:
            self._session.end()
        # Not left for the runner to cancel: that would reach callers as a cancel, and cut a process's shutdown short.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)

    async def _do[T](self, work: Callable[[Session], Awaitable[T]], *, again: bool = True) -> T:
        if self._stopped.is_set():
            raise ServerLost(f"{self._address} was closed.")
        if self._session is None or self._session.ended:
            self._session = Session(self._address)
        session = self._session
        try:
            return await work(session)
        except mcp.RequestTimeoutError as error:
            raise TimeoutError(f"{self._address} gave no answer in {self._address.timeout:g} s.") from error
        except (mcp.ConnectionClosedError, mcp.SessionNotFoundError) as error:
            session.end()
            if again and isinstance(error, mcp.SessionNotFoundError):  # It has restarted, and did not make the call.
                return await self._do(work, again=False)
            raise ServerLost(f"{self._address} was lost: {error}") from error
        except mcp.MCPError as error:
            raise ToolError(f"{self._address} refused the request: {error}") from error
