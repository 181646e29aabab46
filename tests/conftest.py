import asyncio

import pytest
from hypothesis import settings

from fanin import MemoryStore, SQLiteStore

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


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
