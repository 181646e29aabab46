"""Opening a PostgreSQL store, and using it from scripts and threads."""

import asyncio
import contextlib
import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import certifi
import pytest

from fanin import PostgresStore, StoreError
from kit.graphs import build
from kit.postgres import sql
from kit.runs import output_of, turns
from kit.services import bound_addresses

pytestmark = pytest.mark.services


def test_the_test_server_listens_on_loopback_only(postgres):
    assert [str(address) for address in bound_addresses(postgres.process)] == ["127.0.0.1"]


async def test_replicas_that_start_together_create_one_store(postgres):
    async def start(url):
        async with PostgresStore(url) as store:
            await build("S>a").compile(store=store).run({})

    for _ in range(3):
        url = postgres.new_store()
        await asyncio.gather(*(start(url) for _ in range(8)))
        assert await sql(url, "SELECT version, (SELECT count(*) FROM runs) FROM fanin_format") == [(1, 8)]
    assert not await sql(url, "SELECT FROM pg_tables WHERE schemaname = 'public'")


async def test_a_newer_format_a_foreign_schema_and_a_missing_store_are_refused_and_left_untouched(postgres, url):
    async with PostgresStore(url):
        await sql(url, "UPDATE fanin_format SET version = 2")
    await sql(url, "CREATE SCHEMA shop CREATE TABLE runs (shoes int)")
    for store, message in [
        (PostgresStore(url), "has format 2"),
        (PostgresStore(url, schema="shop"), "not a fanin store"),
        (PostgresStore(url, schema="absent", create=False), "no store in the schema 'absent'"),
    ]:
        with pytest.raises(StoreError, match=message):
            await store.__aenter__()
    assert await sql(url, "SELECT tablename FROM pg_tables WHERE schemaname IN ('shop', 'absent')") == [("runs",)]


async def test_a_role_needs_only_a_schema_of_its_own(postgres):
    await sql(postgres.url(), "CREATE ROLE modest LOGIN PASSWORD 'a/b@c d'")
    await sql(postgres.url(), "CREATE SCHEMA granted AUTHORIZATION modest")
    url = f"postgresql://modest:a%2Fb%40c%20d@127.0.0.1:{postgres.port}/postgres"
    async with PostgresStore(url, schema="granted") as store:
        assert (await build("S>a").compile(store=store).run({})).status == "done"
    with pytest.raises(StoreError, match="permission denied"):
        await PostgresStore(url, schema="other").__aenter__()


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("tester:{wrong}@{place}/postgres", "password authentication failed"),
        ("tester@{place}/postgres?password={wrong}", "password authentication failed"),
        ("tester:{right}@{place}/nowhere", '"nowhere" does not exist'),
        ("tester:{right}@{place}/postgres?sslmode=perhaps", "sslmode"),
        ("tester:{right}@{place}/postgres?sslmode=require", "SSL"),
    ],
)
async def test_no_error_shows_the_password_even_with_local_variables(postgres, form, message):
    parts = {"right": postgres.password, "wrong": postgres.password[::-1], "place": f"127.0.0.1:{postgres.port}"}
    store = PostgresStore(f"postgresql://{form.format(**parts)}")
    with pytest.raises(StoreError, match=message) as caught:
        await store.__aenter__()
    error = caught.value
    shown = traceback.TracebackException(StoreError, error, error.__traceback__.tb_next, capture_locals=True)
    text = "".join(shown.format()) + repr(store) + repr(vars(store))
    assert (error.__cause__, error.__context__) == (None, None)
    assert parts["place"] in text and parts["right"] not in text and parts["wrong"] not in text


async def test_over_tls_a_server_is_believed_only_with_its_certificate_and_under_its_name(postgres, url):
    with postgres.with_tls() as certificate:
        verified = f"{url}&sslmode=verify-full&sslrootcert={certificate}"
        async with PostgresStore(f"{verified}&application_name=secure") as store:
            app = build("S>a").compile(store=store)
            await app.run({}, run_id="r")
            postgres.crash()
            postgres.start()
            assert (await app.get("r")).path == ["a"]
            used = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = $1"
            assert await sql(url, used, "secure") == [(True,)]
        for wrong, message in [
            (verified.replace("127.0.0.1", "localhost"), "TLS failed.*not valid for 'localhost'"),
            (verified.replace(str(certificate), certifi.where()), "TLS failed.*self.signed"),
            (f"{verified}.absent", "a certificate, a key or a socket that does not exist"),
        ]:
            with pytest.raises(StoreError, match=message):
                await PostgresStore(wrong).__aenter__()


async def test_libpqs_usual_options_are_taken_and_a_silent_host_is_passed_over(url):
    options = "connect_timeout=1&keepalives=1&keepalives_idle=30&channel_binding=prefer&gssencmode=disable"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        silent = f"127.0.0.1:{listener.getsockname()[1]}"
        alone = PostgresStore(f"postgresql://tester@{silent}/postgres?{options}")
        refused = asyncio.create_task(alone.__aenter__())
        async with PostgresStore(f"{url}&{options}".replace("@", f"@{silent},"), takeover_after=3600) as store:
            assert (await build("S>a").compile(store=store).run({})).status == "done"
        with pytest.raises(StoreError, match="did not answer within 1 s"):
            await refused


def test_one_store_serves_a_script_and_threads_with_loops_of_their_own(url):
    before = set(threading.enumerate())
    with PostgresStore(url) as store, ThreadPoolExecutor(4) as pool:
        app = build("S>a,b a>j b>j").compile(store=store)
        runs = [app.run_sync({}), *pool.map(lambda _: app.run_sync({}), range(20))]
        runs += pool.map(lambda _: asyncio.run(app.run({})), range(20))
    assert set(threading.enumerate()) <= before
    with pytest.raises(StoreError, match="not open"):
        app.run_sync({})
    with store:
        assert [asyncio.run(app.get(run.id)).path for run in runs] == [["a", "b", "j"]] * 41


async def test_a_cancelled_opening_and_a_closing_leave_no_thread_and_no_lock(url, no_task_left):
    task = asyncio.create_task(PostgresStore(url).__aenter__())
    await turns(1)
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await (await task).__aexit__()
    async with PostgresStore(url) as store:
        await build("S>a").compile(store=store).run({})
    no_task_left()
    assert "fanin-postgres" not in [thread.name for thread in threading.enumerate()]
    assert await sql(url, "SELECT living(), (SELECT count(*) FROM receipts)") == [([], 0)]


def test_a_forked_child_is_told_to_open_its_own_and_an_unclosed_store_keeps_no_program_alive(url):
    code = """
        import os
        from fanin import PostgresStore, StoreError
        from kit.graphs import build
        app = build("S>a").compile(store=PostgresStore(sys.argv[1]).__enter__())
        if os.fork() == 0:
            try:
                app.run_sync({})
            except StoreError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(app.run_sync({}).status)
    """
    assert output_of(code, url).endswith("Open one in each process.\ndone")
