"""Listing, reading without code, pruning and deleting."""

import asyncio
import contextlib
import dataclasses
import os
import time
from typing import Annotated, TypedDict

import pytest

from fanin import BadInput, NotFound, PostgresStore, RunFailed, SQLiteStore
from kit.graphs import build
from kit.runs import returns


def by_title(state, ctx):
    return {"log": [{"ask": lambda: ctx.ask("?"), "ok": lambda: os.urandom(2000).hex()}[state["title"]]()]}


async def ids(store, **query):
    return [info.id for info in await store.runs(**query)]


@contextlib.asynccontextmanager
async def instructions_run(store, work):
    steps = []
    await store._call(lambda database: database.connection.set_progress_handler(lambda: steps.append(1), 10))
    yield
    work.append(len(steps))
    await store._call(lambda database: database.connection.set_progress_handler(None, 0))


@contextlib.asynccontextmanager
async def rows_read(store, work):
    async def so_far(connection):  # Calls that come one at a time all get the same connection.
        await connection.execute("SELECT pg_stat_force_next_flush()")
        return await connection.fetchval(
            "SELECT sum(seq_tup_read + idx_tup_fetch)::int FROM pg_stat_user_tables WHERE schemaname = current_schema()"
        )

    before = await store._call(so_far)
    yield
    work.append(await store._call(so_far) - before)


async def test_runs_are_listed_by_graph_status_thread_and_time_in_pages(store):
    one, other = (build("S>a", nodes={"a": by_title}, name=name).compile(store=store) for name in ("one", "other"))
    await one.run({"title": "ok"}, run_id="1", thread="t")
    await other.run({"title": "ask"}, run_id="2")
    middle = time.time()
    await one.run({"title": "ask"}, run_id="3", thread="t")
    await other.run({"title": "ok"}, run_id="4")
    assert await ids(store) == [*"4321"]
    assert await ids(store, graph="one") == await ids(store, thread="t") == [*"31"]
    assert (await ids(store, status="paused"), await ids(store, status="done", graph="other")) == ([*"32"], ["4"])
    assert (await ids(store, since=middle), await ids(store, until=middle)) == ([*"43"], [*"21"])
    page = await store.runs(limit=3)
    await one.run({"title": "ok"}, run_id="5")  # A half-read listing blocks nothing, and is not shifted.
    last = await store.runs(limit=3, cursor=page.next)
    assert ([info.id for info in page + last], last.next) == ([*"4321"], None)
    for wrong in ({"status": "don"}, {"limit": 0}, {"cursor": "x"}, {"thread": "\ud800"}):
        with pytest.raises(BadInput):
            await store.runs(**wrong)


@pytest.mark.parametrize(
    "query", [{}, {"graph": "graph"}, {"status": "failed"}, {"status": "done"}, {"thread": "t"}, {"until": 1.0}]
)
async def test_a_page_and_a_run_cost_the_same_however_many_runs_there_are(query, store):
    app = build("S>a").compile(store=store)
    await app.run({}, run_id="r", thread="t")
    work = []
    for count in (100, 2000):
        await asyncio.gather(*(app.run({}) for _ in range(count)))
        async with (rows_read if isinstance(store, PostgresStore) else instructions_run)(store, work):
            await store.runs(**query)
            await app.get("r")
            await app.recover()
    assert work[1] < work[0] * 1.6


async def test_a_run_is_shown_without_its_code(store):
    @dataclasses.dataclass(frozen=True)
    class Order:
        id: int

    class State(TypedDict):
        orders: set[Order]
        best: Annotated[int, max]

    nodes = {"a": returns({"best": 7, "orders": {Order(1)}}), "b": returns({"best": 3})}
    await build("S>a a>b", schema=State, nodes=nodes).compile(store=store).run({}, run_id="r")
    assert (await store.get("r")).record()["final_state"] == {"best": [7, 3], "orders": [{"id": 1}]}
    assert (await store.state_at("r", "a#1"))["best"] == [7]


async def test_pruning_shrinks_the_file_and_leaves_paused_runs_forks_and_live_threads_whole(tmp_path):
    def size():
        return sum(file.stat().st_size for file in tmp_path.iterdir())

    async with SQLiteStore(tmp_path / "runs.db") as store:
        app = build("S>a a>b", nodes={"a": by_title}).compile(store=store)
        old = await asyncio.gather(*(app.run({"title": "ok"}) for _ in range(1200)))
        for thread in ("over", "going", "waiting"):
            for _ in range(6):
                await app.run({"title": "ok"}, thread=thread)
        await app.run({"title": "ask"}, thread="waiting", run_id="paused")
        with pytest.raises(RunFailed):
            await app.run({"title": "fail"})
        cutoff = time.time()
        await asyncio.sleep(0.2)
        fork = await app.fork(old[0].id, at="a#1")
        going = await app.run({"title": "ok"}, thread="going")
        before = size()
        assert await store.prune(older_than=time.time() - cutoff - 0.1) == 1200 + 6 + 1
        assert size() < before / 10
        assert [(await app.get(run.id)).state for run in (fork, going)] == [fork.state, going.state]
        assert len((await app.resume("paused", answer="yes")).state["log"]) == 14
        assert len((await app.run({"title": "ok"}, thread="over")).state["log"]) == 2


async def test_what_is_deleted_is_gone_from_the_file(tmp_path):
    async with SQLiteStore(tmp_path / "runs.db") as store:
        app = build("S>a").compile(store=store)
        await app.run({"title": "kept"}, run_id="kept")
        await app.run({"title": "private one"}, run_id="alone")
        runs = [await app.run({"title": "private two"}, thread="t") for _ in range(6)]
        with pytest.raises(BadInput, match="Delete the whole thread"):
            await store.delete(runs[0].id)
        assert (await store.delete("alone"), await store.delete(runs[-1].id), await store.delete(thread="t")) == (
            1,
            1,
            5,
        )
        with pytest.raises(NotFound):
            await store.delete("alone")
        assert await ids(store) == ["kept"]
        assert not any(b"private" in file.read_bytes() for file in tmp_path.iterdir() if "lock" not in file.name)


async def test_a_listing_goes_on_past_a_cursor_whose_run_was_deleted(store):
    app = build("S>a").compile(store=store)
    await app.run({}, run_id="1")
    await asyncio.gather(*(app.run({}, run_id=name) for name in "234"))
    page = await store.runs(limit=2)
    await store.delete(page[-1].id)
    assert await ids(store, cursor=page.next) == ["2", "1"]
