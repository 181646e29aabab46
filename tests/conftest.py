import asyncio
import itertools

import pytest
from hypothesis import settings

from fanin import MemoryStore, PostgresStore, SQLiteStore

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--uvloop", action="store_true", help="Make every event loop of this process a uvloop.")


def pytest_configure(config):
    if config.getoption("uvloop"):
        import uvloop

        # Not anyio's option, so that `run_sync` and the loops of other threads follow it too.
        asyncio.new_event_loop = asyncio.events.new_event_loop = uvloop.new_event_loop


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    from kit.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def new_store(request, tmp_path):
    """Makes empty stores of one kind, not yet open."""
    if request.param == "postgres":
        server = request.getfixturevalue("postgres")
        return lambda: PostgresStore(server.new_store())
    paths = (tmp_path / f"runs{number or ''}.db" for number in itertools.count())
    return MemoryStore if request.param == "memory" else lambda: SQLiteStore(next(paths))


@pytest.fixture
async def store(new_store):
    async with new_store() as store:
        yield store


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def replica(request, tmp_path):
    """Makes stores, not yet open, that all hold the same runs."""
    if request.param == "sqlite":
        return lambda: SQLiteStore(tmp_path / "runs.db")
    url = request.getfixturevalue("postgres").new_store()
    return lambda: PostgresStore(url)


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
