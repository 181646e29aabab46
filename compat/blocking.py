"""The sync forms of async calls. As in LangGraph, they work inside an event loop too, and block it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Coroutine, Iterator
from typing import Any

from fanin.blocking import block_on, outside_the_loop, run_on


def wait[T](call: Coroutine[Any, Any, T]) -> T:
    with outside_the_loop():
        return block_on(call, "")


def iterate[T](items: AsyncGenerator[T]) -> Iterator[T]:
    """On a loop of its own, which stands still while the reader has the turn."""
    done = object()

    def run(call: Any) -> Any:
        with outside_the_loop():
            return run_on(loop, call)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        try:
            yield from iter(lambda: run(_following(items, done)), done)
        finally:
            run(items.aclose())
            run(loop.shutdown_asyncgens())


async def _following[T](items: AsyncGenerator[T], done: object) -> object:
    """A generator is known to the loop that runs when its first step is asked for."""
    return await anext(items, done)
