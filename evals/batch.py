"""Works through a stream, several items at once, and hands on the results in the stream's order."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Callable, Coroutine
from typing import Any

from fanin import BadInput

from ..quantities import is_count
from ..workers import outlast

LEAD = 256
"""How many items may be taken up beyond those that can be worked on, while an early one is slow."""


async def in_order[Item, Result](
    items: AsyncIterable[Item],
    work: Callable[[Item], Coroutine[Any, Any, Result]],
    take: Callable[[Result], object],
    concurrency: int,
) -> None:
    if not is_count(concurrency):
        raise BadInput(f"concurrency is a whole number from 1, not {concurrency!r}.")
    free = asyncio.Semaphore(concurrency)
    tasks: deque[asyncio.Task[Result]] = deque()

    async def take_first() -> None:
        await asyncio.wait([tasks[0]])
        take(tasks.popleft().result())

    try:
        async for item in items:
            await free.acquire()
            while tasks and (tasks[0].done() or len(tasks) >= concurrency + LEAD):
                await take_first()
            tasks.append(asyncio.create_task(work(item)))
            tasks[-1].add_done_callback(lambda _: free.release())
        while tasks:
            await take_first()
    finally:
        for task in tasks:
            task.cancel()
        await outlast(tasks)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # The error that is on its way out stands for these.
