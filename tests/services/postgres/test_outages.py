"""A database that restarts, an answer that is lost, and a network that falls silent."""

import asyncio

import pytest

from fanin import PostgresStore, RunBusy, StoreError
from kit.bank import Bank
from kit.graphs import build
from kit.postgres import sql, until
from kit.relay import Relay
from kit.replicas import ARMS, orders
from kit.runs import failure, forever

pytestmark = pytest.mark.services


@pytest.fixture
async def relay(postgres):
    async with Relay(postgres.port) as relay:
        yield relay


@pytest.fixture
def relayed(url, postgres, relay):
    return url.replace(f":{postgres.port}/", f":{relay.port}/")


async def test_a_crash_of_the_database_loses_no_step_and_repeats_none(postgres, url):
    ran, busy, restarted = [], asyncio.Event(), asyncio.Event()

    async def lap(state, ctx):
        ran.append((ctx.run_id, ctx.step_id))
        if len(ran) > 200:
            busy.set()
        return {"log": [ctx.step_id]}

    again = {"a": lambda state: "b" if restarted.is_set() else "a"}
    graph = build("S>a a?a,b", again, nodes={"a": lap}, options={"a": {"max_visits": 10**6}})
    async with PostgresStore(url) as store:
        app = graph.compile(store=store)
        running = asyncio.gather(*(app.run({}) for _ in range(20)))
        await busy.wait()
        await asyncio.to_thread(postgres.crash)
        await asyncio.to_thread(postgres.start)
        restarted.set()
        runs = await running
        assert [(await app.get(run.id)).state for run in runs] == [run.state for run in runs]
    assert len(ran) == len(set(ran)) == sum(len(run.path) - 1 for run in runs)


async def test_after_a_restart_a_replica_that_is_slower_to_reconnect_keeps_its_runs(postgres, url):
    graph = build("S>a", nodes={"a": forever})
    async with PostgresStore(url, takeover_after=3600) as slow, PostgresStore(url, takeover_after=3600) as quick:
        task = asyncio.create_task(graph.compile(store=slow).run({}, run_id="r"))
        await until(quick.runs)
        postgres.crash()
        postgres.start()
        app = build("S>a").compile(store=quick)
        assert await app.recover() == []
        with pytest.raises(RunBusy):
            await app.resume("r")
        task.cancel()
        await asyncio.wait([task])


async def test_an_outage_longer_than_the_timeout_fails_the_run_and_it_is_recovered_afterwards(postgres, url):
    async def pull_the_plug(state):
        postgres.crash()

    async with PostgresStore(url, timeout=2) as store:
        try:
            error = await failure(build("S>a a>b", nodes={"b": pull_the_plug}).compile(store=store), StoreError)
        finally:
            postgres.start()
        assert "tried for 2 s" in str(error) and postgres.password not in str(error)
        (run,) = await build("S>a a>b").compile(store=store).recover()
        assert run.state["log"] == ["a", "b"]


async def test_callers_that_queue_in_an_outage_time_out_together(postgres, url):
    async with PostgresStore(url, timeout=2) as store:
        postgres.crash()
        try:
            errors = await asyncio.gather(*(store.runs() for _ in range(1000)), return_exceptions=True)
        finally:
            postgres.start()
    assert {type(error) for error in errors} == {StoreError}


async def test_a_commit_whose_answer_is_lost_is_made_once_and_keeps_its_write_keys(relay, relayed):
    with Bank() as bank:
        async with PostgresStore(relayed) as store:
            commit, losses = store.commit, []

            async def in_doubt(changes):
                relay.lose = 1
                await commit(changes)
                losses.append(1 - relay.lose)

            store.commit = in_doubt
            app = orders(bank.port).compile(store=store)
            run = await app.run({"title": "x"})
            assert len(losses) > 4 and all(losses)
            assert [run.state[arm]["write_status"] for arm in ARMS] == ["confirmed"] * 3
            assert (await app.get(run.id)).state == run.state
            relay.lose = 1
            assert (await store.delete(run.id), relay.lose) == (1, 0)
    assert [len(payments) for payments in bank.payments.values()] == [1, 1, 1]


async def test_a_connection_that_falls_silent_is_replaced(relay, relayed):
    async def cut(state):
        relay.silence()

    async with PostgresStore(relayed, takeover_after=1) as store:
        app = build("S>a a>b b>c", nodes={"b": cut}).compile(store=store)
        await app.run({}, run_id="r")
        assert (await app.get("r")).path == ["a", "b", "c"]


async def test_a_batch_is_one_round_trip_whatever_its_size(relay, relayed, url):
    async def claim(state, ctx):
        await ctx.intend(ctx.run_id, "pay", {})
        await ctx.settle(ctx.run_id, "pay", "confirmed")
        ctx.ask("?", assignee="ann")

    async with PostgresStore(relayed, takeover_after=3600) as store:
        app = build("S>a", nodes={"a": claim}).compile(store=store)
        await app.run({})
        commit, batches = store.commit, []

        async def counted(changes):
            before = relay.answers
            await commit(changes)
            batches.append((len(changes), relay.answers - before))

        store.commit = counted
        await asyncio.gather(*(app.run({}) for _ in range(300)))
    assert max(batches)[0] == 300 and {trips for _, trips in batches} == {1}
    assert await sql(url, "SELECT status, count(*) FROM writes GROUP BY 1") == [("confirmed", 301)]


async def test_a_batch_too_large_for_one_message_goes_in_several(url, monkeypatch):
    monkeypatch.setattr("fanin.stores.postgres_commits.BATCH_BYTES", 2500)
    async with PostgresStore(url) as store:
        app = build("S>a").compile(store=store)
        runs = await asyncio.gather(*(app.run({"title": str(n) * 1000}) for n in range(9)))
        assert [(await app.get(run.id)).state for run in runs] == [run.state for run in runs]
    assert await sql(url, "SELECT count(DISTINCT created) FROM runs") == [(5,)]
