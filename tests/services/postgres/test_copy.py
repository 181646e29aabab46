"""Copying a SQLite store into PostgreSQL."""

import asyncio
import dataclasses
import shutil
from pathlib import Path

import pytest

from fanin import PostgresStore, RunBusy, SQLiteStore, StoreError
from kit.bank import Bank
from kit.crashes import crashing
from kit.graphs import build
from kit.postgres import sql, until
from kit.replicas import orders
from kit.runs import forever

pytestmark = pytest.mark.services

CHAT = build("S>a", name="chat")
ASKS = build("S>a a>b", name="asks", nodes={"a": lambda state, ctx: {"log": [ctx.ask("?", assignee="ann")]}})


@pytest.fixture
async def source(tmp_path):
    async with SQLiteStore(tmp_path / "runs.db") as store:
        yield store


@pytest.fixture
async def target(url, monkeypatch):
    monkeypatch.setattr("fanin.stores.sql_export.BATCH_ROWS", 2)
    async with PostgresStore(url) as store:
        yield store


async def everything(store):
    return [(info, (await store.get(info.id)).record()) for info in await store.runs()]


async def copy(source, target):
    return dataclasses.astuple(await target.copy_from(source.path))


async def test_every_kind_of_entry_reads_the_same_after_a_copy(tmp_path, target):
    path = shutil.copy(Path(__file__).parents[2] / "engine" / "stores" / "format_1.sqlite", tmp_path)
    async with SQLiteStore(path) as source:
        before = await everything(source)
        assert (await target.copy_from(path)).runs == len(before) > 2
        assert await everything(target) == await everything(source) == before


async def test_paused_and_crashed_runs_threads_and_write_keys_go_on_and_a_second_copy_undoes_nothing(
    source, target, url
):
    loop = build("S>a a?a,E", {"a": ["a"] * 70 + ["E"]})
    with Bank() as bank:
        await ASKS.compile(store=source).run({}, run_id="paused")
        await orders(bank.port).compile(store=source).run({"title": "x"}, run_id="paid")
        for _ in range(7):
            await CHAT.compile(store=source).run({}, thread="t")
        async with SQLiteStore(source.path) as dying:
            with crashing(dying, lambda count, changes: count > 60):
                await loop.compile(store=dying).run({}, run_id="crashed")
        assert await copy(source, target) == (10, 0, 3, [])
        assert await sql(url, "SELECT count(*) FROM marks UNION ALL SELECT count(*) FROM snapshots") == [(1,), (1,)]
        assert await target.questions(assignee="ann") == await source.questions() != []
        assert (await ASKS.compile(store=target).resume("paused", answer="yes")).state["log"] == ["yes", "b"]
        assert [len(run.path) for run in await loop.compile(store=target).recover()] == [71]
        assert len((await CHAT.compile(store=target).run({}, thread="t")).state["log"]) == 8
        assert (await orders(bank.port).compile(store=target).run({"title": "x"})).path[-1] == "ship"
    assert [len(payments) for payments in bank.payments.values()] == [1, 1, 1]
    await target.delete("paused")
    before = await everything(target)
    assert await copy(source, target) == (0, 10, 0, [])
    assert await everything(target) == before


async def test_a_copy_that_was_cut_off_is_finished_by_the_next(source, target, url):
    for number in range(7):
        await CHAT.compile(store=source).run({}, thread="t", run_id=str(number))
    await sql(url, "ALTER TABLE runs ADD CONSTRAINT no_room CHECK (id <> '5')")
    with pytest.raises(StoreError, match="no_room"):
        await copy(source, target)
    await sql(url, "ALTER TABLE runs DROP CONSTRAINT no_room")
    assert await copy(source, target) == (3, 4, 0, [])
    assert await everything(target) == await everything(source)


async def test_what_clashes_with_the_target_is_named_and_left_out(source, target):
    old, new = CHAT.compile(store=source), CHAT.compile(store=target)
    await ASKS.compile(store=source).run({}, run_id="moved on")
    await copy(source, target)
    await ASKS.compile(store=source).resume("moved on", answer="yes")
    await new.run({}, run_id="same id")
    await new.run({}, run_id="theirs", thread="t")
    for run_id, thread in [("same id", "u"), ("u2", "u"), ("t1", "t"), ("t2", "t"), ("free", "v")]:
        await old.run({}, run_id=run_id, thread=thread)
    assert await copy(source, target) == (1, 0, 0, ["moved on", "same id", "u2", "t1", "t2"])
    assert {info.id for info in await target.runs()} == {"moved on", "same id", "theirs", "free"}


async def test_a_store_that_is_in_use_or_missing_is_refused(source, target, tmp_path):
    task = asyncio.create_task(build("S>a", nodes={"a": forever}).compile(store=source).run({}))
    await until(source.runs)
    with pytest.raises(RunBusy, match="Stop the programs"):
        await copy(source, target)
    task.cancel()
    await asyncio.wait([task])
    with pytest.raises(StoreError, match="no store at"):
        await target.copy_from(tmp_path / "typo.db")
    assert not await target.runs() and not (tmp_path / "typo.db").exists()
