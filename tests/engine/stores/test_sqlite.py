"""The file: who may read it, and what happens when it cannot be used."""

import asyncio
import contextlib
import os
import sqlite3
import stat
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from fanin import SQLiteStore, StoreError
from fanin.stores.sqlite_file import WriteLock
from kit.graphs import build
from kit.runs import output_of, python, turns


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#% 名.db"


async def stored(path, run_id):
    async with SQLiteStore(path) as store:
        return await build("S>a").compile(store=store).get(run_id)


@pytest.mark.parametrize("exists", [False, True])
async def test_the_files_are_private_and_commits_are_fully_synced(path, exists):
    if exists:
        path.touch(0o644)
    async with SQLiteStore(path) as store:
        await build("S>a").compile(store=store).run({})
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}
        assert await store._call(lambda database: database.connection.execute("PRAGMA synchronous").fetchone()) == (2,)


async def test_a_store_that_is_not_open_says_so_before_any_step_runs(path):
    ran = []
    store = SQLiteStore(path)
    app = build("S>a", nodes={"a": ran.append}).compile(store=store)
    for _ in range(2):
        with pytest.raises(StoreError, match="is not open"):
            await app.run({})
        async with store:
            pass
    assert not ran


def sqlite_file(script):
    def make(path):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)

    return make


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda path: path.write_text("notes\n" * 100), "not a fanin store"),
        (lambda path: path.write_text("x"), "not a fanin store"),
        (sqlite_file("CREATE TABLE runs (id)"), "not a fanin store"),
        (sqlite_file("PRAGMA journal_mode = WAL; CREATE TABLE checkpoints (id)"), "not a fanin store"),
        (sqlite_file("PRAGMA application_id = 0x66616E69; PRAGMA user_version = 99"), "has format 99"),
    ],
)
async def test_a_file_that_is_not_ours_is_refused_untouched(path, make, expected):
    make(path)
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(StoreError, match=expected):
        await SQLiteStore(path).__aenter__()
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(path.parent.iterdir()) == [path]


async def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(StoreError, match="is a folder"):
        await SQLiteStore(tmp_path).__aenter__()
    with pytest.raises(StoreError, match="folder does not exist"):
        await SQLiteStore(tmp_path / "no" / "runs.db").__aenter__()


def test_a_read_only_folder_is_named():
    code = """
        import os, sys
        from fanin import SQLiteStore, StoreError
        with SQLiteStore(sys.argv[1] + "/old.db"):
            os.chmod(sys.argv[1], 0o755)
        os.chmod(sys.argv[1], 0o555)
        if os.geteuid() == 0:  # Root may write anywhere.
            for name in os.listdir(sys.argv[1]):
                os.chown(f"{sys.argv[1]}/{name}", 65534, 65534)
            os.setuid(65534)
        for name in ("old", "new"):
            try:
                SQLiteStore(f"{sys.argv[1]}/{name}.db").__enter__()
            except StoreError as error:
                print(error)
    """
    with tempfile.TemporaryDirectory() as folder:
        assert output_of(code, folder).count("the file or its folder is read-only") == 2


async def test_a_full_disk_is_named_and_harms_nothing_that_was_stored(path):
    code = """
        import resource, sys
        from fanin import RunFailed, SQLiteStore
        from kit.graphs import build
        with SQLiteStore(sys.argv[1]) as store:
            app = build("S>a a>b", nodes={"b": lambda state: {"title": "x" * state["items"][0]}}).compile(store=store)
            app.run_sync({"items": [1]}, run_id="before")
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
            try:
                app.run_sync({"items": [1_000_000]}, run_id="full")
            except RunFailed as error:
                print(error)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            app.run_sync({"items": [1]}, run_id="after")
    """
    assert "the disk is full" in output_of(code, path)
    assert [(await stored(path, name)).path for name in ("before", "full", "after")] == [["a", "b"], ["a"], ["a", "b"]]


async def test_a_program_that_never_closes_its_store_exits_and_keeps_its_runs(path):
    code = """
        import asyncio, sys
        from fanin import SQLiteStore
        from kit.graphs import build
        async def main():
            global store
            store = await SQLiteStore(sys.argv[1]).__aenter__()
            await build("S>a").compile(store=store).run({}, run_id="r")
        asyncio.run(main())
    """
    output_of(code, path)
    assert (await stored(path, "r")).status == "done"


async def test_four_processes_share_one_file(path):
    code = """
        import sys
        from fanin import SQLiteStore
        from kit.graphs import build
        with SQLiteStore(sys.argv[1]) as store:
            app = build("S>a a>b,c b>j c>j").compile(store=store)
            for n in range(60):
                app.run_sync({}, run_id=f"{sys.argv[2]}-{n}")
    """
    processes = [subprocess.Popen(python(code, path, name)) for name in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    with contextlib.closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("SELECT status, count(*) FROM runs GROUP BY 1").fetchall() == [("done", 240)]


async def test_a_write_waits_its_turn_and_the_loop_does_not(path):
    async with SQLiteStore(path) as store:
        with contextlib.closing(WriteLock(path)) as other_process, other_process:
            task = asyncio.create_task(build("S>a").compile(store=store).run({}))
            await asyncio.sleep(0.05)
            assert not task.done()
        assert (await task).status == "done"


async def test_a_cancel_while_opening_leaves_no_thread(path):
    before = set(threading.enumerate())
    task = asyncio.create_task(SQLiteStore(path).__aenter__())
    await turns(2)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


async def test_a_damaged_entry_is_a_clear_error(path):
    async with SQLiteStore(path) as store:
        await build("S>a").compile(store=store).run({}, run_id="r")
    sqlite_file("UPDATE log SET entry = x'c1'")(path)
    with pytest.raises(StoreError, match="its log is damaged"):
        await stored(path, "r")


async def test_bytes_grow_with_what_changed(path):
    nodes = {"a": lambda state: {"log": [os.urandom(512).hex()]}}
    graph = build("S>a a?a,E", {"a": ["a"] * 499 + ["E"]}, nodes=nodes, options={"a": {"max_visits": 500}})
    async with SQLiteStore(path) as store:
        await graph.compile(store=store).run({})
    assert 512_000 < sum(file.stat().st_size for file in Path(path).parent.iterdir()) < 1_000_000
