"""Replicas that compete, die and freeze."""

import asyncio
import contextlib
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanin import NotFound, PostgresStore, RunBusy, SQLiteStore
from fanin.stores.rows import Change, GraphRow, Intention, NewRun
from kit.bank import Bank
from kit.graphs import build
from kit.postgres import connect, sql, until
from kit.replicas import ARMS, orders, started

pytestmark = pytest.mark.services

PATH = ["plan", "look", *ARMS, "ship"]


def paid_once(titles):
    return {f"{title}-{arm}": [f"{title}-{arm}/1"] for title in titles for arm in ARMS}


@contextlib.asynccontextmanager
async def holding(url, locks):
    connection = await connect(url)
    try:
        await connection.execute(f"BEGIN; {locks}")
        yield connection
    finally:
        await connection.close()


async def blocked_by(url, connection):
    pid = connection.get_server_pid()
    await until(lambda: sql(url, "SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))", pid))


async def test_of_three_replicas_one_is_killed_mid_fan_out_and_every_run_finishes_with_no_write_repeated(url):
    titles = [[f"{name}{number}" for number in range(20)] for name in "abc"]
    with Bank() as bank:
        async with contextlib.AsyncExitStack() as stack:
            # No timeout runs out here: a killed replica is noticed by its connection alone.
            replicas = [await stack.enter_async_context(started(url, bank.port, 3600, *own)) for own in titles]
            store = await stack.enter_async_context(PostgresStore(url))
            for replica in replicas:
                await replica.reports("holding", 20)

            async def all_paid():
                return len(bank.payments) == 180

            # A write that was claimed and never sent would rightly end as unknown.
            await until(all_paid)
            assert len(await store.runs(status="running", limit=100)) == 60
            replicas[0].process.kill()
            for replica, own in zip(replicas[1:], titles[1:], strict=True):
                replica.tell()
                assert sorted(await replica.reports("ended", 20)) == sorted([title, "done"] for title in own)
            await until(lambda: sql(url, "SELECT FROM runs HAVING bool_and(status = 'done')"))
            app = orders(bank.port).compile(store=store)
            for title in titles[0]:
                run = await app.get(title)
                assert (run.path, run.state["log"]) == (PATH, ["plan", "look", "ship"])
                assert [run.state[arm]["external_operation_id"] for arm in ARMS] == [f"{title}-{a}/1" for a in ARMS]
    assert bank.payments == paid_once(title for own in titles for title in own)


@pytest.mark.parametrize("in_a_commit", [False, True])
async def test_a_frozen_replica_loses_its_run_and_can_commit_nothing_when_it_wakes(url, in_a_commit):
    with Bank() as bank:
        async with PostgresStore(url) as store, started(url, bank.port, 2, "r") as replica:
            app = orders(bank.port).compile(store=store)
            await replica.reports("holding", 1)

            async def only_one_arm_is_left():
                return len((await app.get("r")).path) == 4

            await until(only_one_arm_is_left)
            async with holding(url, "SELECT FROM writes FOR UPDATE") as connection:
                if in_a_commit:
                    replica.tell()
                    await blocked_by(url, connection)
                replica.process.send_signal(signal.SIGSTOP)
            (run,) = await until(app.recover)
            log = await sql(url, "SELECT * FROM log ORDER BY position")
            replica.process.send_signal(signal.SIGCONT)
            replica.tell()
            assert await replica.reports("ended", 1) == [["r", "RunBusy"]]
            assert (run.path, await sql(url, "SELECT * FROM log ORDER BY position")) == (PATH, log)
    assert bank.payments == paid_once("r")


async def test_a_copy_that_freezes_in_its_transaction_holds_up_no_thread(url, tmp_path):
    code = """
        import asyncio
        from fanin import PostgresStore
        from kit.replicas import say
        with PostgresStore(sys.argv[1], takeover_after=3600) as store:
            say("copied", asyncio.run(store.copy_from(sys.argv[2])).runs)
    """
    async with SQLiteStore(tmp_path / "runs.db") as source:
        await build("S>old").compile(store=source).run({}, run_id="old", thread="t")
    async with PostgresStore(url) as store, contextlib.AsyncExitStack() as stack:
        async with holding(url, "LOCK copied IN SHARE MODE") as connection:
            copier = await stack.enter_async_context(started(url, source.path, code=code))
            await blocked_by(url, connection)
            copier.process.send_signal(signal.SIGSTOP)
        await until(store.runs)
        assert (await build("S>new").compile(store=store).run({}, thread="t")).state["log"] == ["old", "new"]
        copier.process.send_signal(signal.SIGCONT)
        assert await copier.reports("copied", 1) == [[1]]


async def test_a_step_that_blocks_its_loop_for_longer_than_the_takeover_time_keeps_its_run(url):
    def look():
        with PostgresStore(url) as other:
            time.sleep(3)
            return asyncio.run(other.due("graph", time.time()))

    async def blocks(state):
        with ThreadPoolExecutor() as pool:
            return {"log": pool.submit(look).result()}

    async with PostgresStore(url, takeover_after=1.5) as store:
        assert (await build("S>a", nodes={"a": blocks}).compile(store=store).run({})).state["log"] == []


@pytest.mark.parametrize("wanted", ["ids", "turns", "positions", "write keys", "graphs"])
async def test_replicas_that_want_the_same_things_in_any_order_never_deadlock_and_only_one_gets_each(
    wanted, url, monkeypatch
):
    monkeypatch.setattr("fanin.stores.postgres_link._PASSING_STATES", ())  # Or a deadlock would be tried again.
    rng, graph = random.Random(1), GraphRow("graph", 0, b"")
    known = [Change([b""], new=NewRun(f"known-{n}", graph)) for n in range(30)]

    def change(n):
        own = NewRun(str(rng.random()), graph)
        return {
            "ids": Change([b""], new=own._replace(id=str(n))),
            "turns": Change([b""], new=own._replace(thread=str(n), turn=1)),
            "positions": Change([b""], known[n].key, 1),
            "write keys": Change([b""], new=own, writes=[Intention(str(n), "digest", own.id)]),
            "graphs": Change([b""], new=own._replace(graph=graph._replace(digest=n))),
        }[wanted]

    async def compete(store):
        changes = [change(n) for n in range(30)]
        await store.commit(rng.sample(changes, len(changes)))
        return [change.writes[0].found.status == "new" if change.writes else not change.refused for change in changes]

    async with contextlib.AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(PostgresStore(url)) for _ in range(4)]
        await stores[0].commit(known)
        # Slow rows, so that the commits overlap.
        slow = "BEGIN PERFORM pg_sleep(0.002); RETURN NEW; END"
        await sql(url, f"CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS '{slow}'")
        for table in ("runs", "writes", "graphs"):
            await sql(
                url, f"CREATE TRIGGER slow BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION slow()"
            )
        wins = await asyncio.gather(*map(compete, stores))
    assert [sum(contest) for contest in zip(*wins, strict=True)] == [4 if wanted == "graphs" else 1] * 30


async def test_a_thread_that_is_pruned_while_it_goes_on_is_whole_or_gone(url):
    async with PostgresStore(url) as one, PostgresStore(url) as other:
        app = build("S>a").compile(store=one)
        pruned = 0
        for _ in range(40):
            turns = [app.run({}, thread=str(number)) for number in range(5)]
            count, *runs = await asyncio.gather(other.prune(older_than=0), *turns, return_exceptions=True)
            pruned += count
            for run in runs:
                with contextlib.suppress(NotFound):
                    assert isinstance(run, RunBusy) or (await app.get(run.id)).state == run.state
            assert not await sql(url, "SELECT FROM runs GROUP BY thread HAVING count(*) <> max(turn)")
        await other.prune(older_than=0)
    assert pruned
    assert not await sql(url, "SELECT key FROM log UNION SELECT turn FROM snapshots")


async def test_a_run_that_is_cancelled_and_deleted_elsewhere_adds_nothing(url):
    async def doomed(state):
        await build("S>a a>b").compile(store=other).cancel("r")
        await other.delete("r")

    async with PostgresStore(url) as one, PostgresStore(url) as other:
        run = await build("S>a a>b", nodes={"a": doomed}).compile(store=one).run({}, run_id="r")
    assert (run.status, await sql(url, "SELECT FROM log")) == ("cancelled", [])
