"""The example service's own command, with routes by which a test can look into its process and cancel a run.

It also prints which tasks are left as its lifespan ends.
"""

import asyncio
import gc
import linecache
import os
import resource
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Request

import fanin.examples.service.__main__ as service
from fanin.examples.service import create_api
from fanin.examples.service.routes import router


def other_tasks():
    return sorted(task.get_coro().__qualname__ for task in asyncio.all_tasks() - {asyncio.current_task()})


@router.get("/tasks")
async def tasks():
    return other_tasks()


@router.get("/holdings")
async def holdings(request: Request):
    """Linux only. Idle connections to the lookups are not counted: their pool keeps some on purpose."""
    pool = request.state.desk._client._transport._pool
    counts = {
        "tasks": len(other_tasks()),
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")) - sum(connection.is_idle() for connection in pool.connections),
    }
    linecache.clearcache()  # The source files of logged tracebacks.
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return counts | {"blocks": sys.getallocatedblocks(), "resident_kib": pages * resource.getpagesize() // 1024}


@router.post("/tickets/{id}/cancel")
async def cancel(id: str, request: Request):
    return {"status": (await request.state.tickets.cancel(id)).status}


def watched(lifespan):
    @asynccontextmanager
    async def counting(api):
        before = other_tasks()
        async with lifespan(api) as shared:
            yield shared
        print("Tasks left:", [name for name in other_tasks() if name not in before])

    return create_api(counting)


if __name__ == "__main__":
    service.create_api = watched
    service.command()
