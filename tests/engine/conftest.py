import asyncio

import pytest

from fanin import MemoryStore, SQLiteStore


@pytest.fixture(params=["memory", "sqlite"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    else:
        async with SQLiteStore(tmp_path / "runs.db") as store:
            yield store


@pytest.fixture
async def no_task_left():
    """Call it to assert that every task started since the test began has ended."""
    before = asyncio.all_tasks()

    def check():
        ours = {
            task for task in asyncio.all_tasks() - before if "pytest" not in repr(task) and "anyio" not in repr(task)
        }
        assert not ours - {asyncio.current_task()}

    return check
