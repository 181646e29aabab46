"""Timeouts, retries, fallbacks and error edges."""

import asyncio
import contextlib
import email.utils
import inspect
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx
import pytest

from fanin import ItemsFailed, Retry, Retryable, deadline
from kit.graphs import build, logs
from kit.runs import failure, forever, raises, statuses, turns

AT_ONCE = Retry(attempts=3, initial=0)


@pytest.fixture
def waits(monkeypatch):
    """The delays of retries, which are then not waited."""
    delays, sleep = [], asyncio.sleep

    async def skip(delay):
        if delay:
            delays.append(delay)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", skip)
    return delays


def one(node, **options):
    return build("S>a", nodes={"a": node}, options={"a": options}).compile()


async def swallows_and_returns(state):
    with contextlib.suppress(asyncio.CancelledError):
        await forever(state)
    return {"title": "too late"}


async def swallows_and_goes_on(state):
    with contextlib.suppress(asyncio.CancelledError):
        await forever(state)
    await forever(state)


@pytest.mark.parametrize("node", [forever, swallows_and_returns, swallows_and_goes_on])
async def test_a_timeout_holds_whatever_the_node_does_with_the_cancel(node, monkeypatch):
    monkeypatch.setattr(deadline, "CLEANUP_SECONDS", 0.01)
    error = await failure(one(node, timeout=0.01), TimeoutError)
    assert "'a' took more than its timeout of 0.01 s" in str(error)


async def test_a_task_group_that_failed_does_not_break_later_timeouts():
    async def node(state, ctx):
        if ctx.attempt == 1:
            async with asyncio.TaskGroup() as group:
                group.create_task(raises(ConnectionError())(state))
        await forever(state)

    assert (await one(node, timeout=0.02, retry=AT_ONCE, fallback={}).run({})).degraded == ["a#1"]


async def test_a_node_that_timed_out_can_still_clean_up():
    closed = []

    async def node(state):
        try:
            await forever(state)
        finally:
            await turns()
            closed.append(True)

    await failure(one(node, timeout=0.01), TimeoutError)
    assert closed


async def test_the_timeout_is_per_attempt_and_the_graphs_default_can_be_overridden():
    async def second_time(state, ctx):
        if ctx.attempt == 1:
            await forever(state)

    nodes = {"a": second_time, "b": lambda state: time.sleep(0.1)}
    run = (
        await build("S>a a>b", nodes=nodes, options={"b": {"timeout": None}}, timeout=0.02, retry=AT_ONCE)
        .compile()
        .run({})
    )
    assert [step.attempts for step in run.steps] == [2, 1]
    assert run.steps[0].retries[0].error.startswith("TimeoutError")


async def test_backoff_is_exponential_capped_and_fully_jittered(waits):
    app = one(raises(ConnectionError()), retry=Retry(attempts=5, initial=1, max_wait=5))
    for _ in range(200):
        error = await failure(app, ConnectionError)
    assert [retried.delay for retried in error.run.steps[0].retries] == waits[-4:]
    for place, cap in enumerate([1, 2, 4, 5]):
        delays = waits[place::4]
        assert 0 <= min(delays) < cap * 0.2
        assert cap * 0.8 < max(delays) <= cap


@pytest.mark.parametrize(
    ("error", "on", "tries"),
    [
        (Retryable(), {}, 3),
        (ConnectionResetError(), {}, 3),
        (ExceptionGroup("", [TimeoutError()]), {}, 3),
        (httpx.ReadTimeout(""), {}, 3),
        (aiohttp.ServerDisconnectedError(), {}, 3),
        (httpx.UnsupportedProtocol(""), {}, 1),
        (KeyError(), {}, 1),
        (FileNotFoundError(), {}, 1),
        (Retryable(after=86400), {}, 1),
        (KeyError(), {"on": (KeyError, OSError)}, 3),
        (KeyError(), {"on": lambda error: True}, 3),
        (TimeoutError(), {"on": KeyError}, 1),
    ],
)
async def test_retry_covers_what_may_pass_and_never_bugs(error, on, tries):
    failed = await failure(one(raises(error), retry=Retry(initial=0, **on)), type(error))
    assert failed.__cause__ is error
    assert failed.run.steps[0].attempts == tries


@pytest.fixture(scope="module")
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, _, wait = self.path[1:].partition("/")
            self.send_response(int(status))
            if wait:
                self.send_header("Retry-After", email.utils.formatdate(time.time() + 50) if wait == "date" else wait)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


async def by_httpx(state):
    async with httpx.AsyncClient(verify=False, trust_env=False) as client:
        (await client.get(state["title"])).raise_for_status()


async def by_aiohttp(state):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.get(state["title"])


@pytest.mark.parametrize("node", [by_httpx, by_aiohttp])
@pytest.mark.parametrize(
    ("path", "least"), [("404", None), ("408", 0), ("503", 0), ("429/45", 45), ("429/date", 45), ("429/soon", 0)]
)
async def test_http_statuses_are_retried_and_retry_after_is_honoured(server, waits, node, path, least):
    error = await failure(one(node, retry=Retry(attempts=2)), Exception, {"title": server + path})
    retries = error.run.steps[0].retries
    assert not retries if least is None else least <= retries[0].delay < least + 6


async def test_a_fallback_beside_a_healthy_sibling_reaches_the_join(caplog, store):
    options = {"a": {"retry": AT_ONCE, "fallback": lambda state, error: {"log": [str(error)]}}}
    app = build("S>a,b a+b>j j>k", nodes={"a": raises(Retryable("down"))}, options=options).compile(store=store)
    run = await app.run({})
    assert run.state["log"] == ["down", "b", "j", "k"]
    assert run.degraded == (await app.get(run.id)).degraded == ["a#1"]
    assert (run.steps[0].attempts, run.steps[0].error) == (3, "Retryable: down")
    assert [(record.levelname, "a#1" in record.message) for record in caplog.records] == [("WARNING", True)]


async def test_a_slow_fallback_or_handler_is_under_the_timeout_too():
    await failure(one(forever, timeout=0.01, fallback=lambda state, error: forever(state)), TimeoutError)
    app = build("S>a", nodes={"a": forever, "h": forever}, options={"a": {"on_error": "h"}}, timeout=0.01).compile()
    assert (await failure(app, TimeoutError)).node == "h"


@pytest.mark.parametrize(("error", "log"), [(KeyError(), ["key"]), (IndexError(), ["lookup"]), (OSError(), ["x", "b"])])
async def test_the_most_specific_error_edge_comes_before_the_fallback(error, log):
    def handler(name):
        return lambda state, ctx: {"log": [name]} if ctx.error is error else None

    nodes = {"a": raises(error), "key": handler("key"), "lookup": handler("lookup")}
    options = {"a": {"on_error": {LookupError: "lookup", KeyError: "key"}, "fallback": {"log": ["x"]}}}
    assert (await build("S>a a>b", nodes=nodes, options=options).compile().run({})).state["log"] == log


async def test_a_handler_of_several_steps_runs_once_with_all_their_errors():
    nodes = {"a": raises(KeyError()), "b": raises(OSError()), "h": lambda state, ctx: {"log": list(ctx.errors)}}
    run = await build("S>a,b", nodes=nodes, options={name: {"on_error": "h"} for name in "ab"}).compile().run({})
    assert run.state["log"] == ["a#1", "b#1"]


async def odd_fails(state, item):
    if item % 2:
        raise ValueError(item)
    await turns()
    return {"log": [str(item)]}


async def test_failed_items_go_to_the_handler_once_and_the_others_merge(store):
    def handler(state, ctx):
        assert isinstance(ctx.error, ItemsFailed)
        return {"log": [f"{position}:{item}:{error}" for position, item, error in ctx.error.items]}

    options = {"m": {"each": "items", "on_error": "h"}}
    app = build("S>m m>b", nodes={"m": odd_fails, "h": handler}, options=options).compile(store=store)
    run = await app.run({"items": [2, 3, 4, 5]})
    assert run.state["log"] == ["2", "4", "1:3:3", "3:5:5"]
    assert (await app.get(run.id)).steps == run.steps


async def test_a_fallback_applies_per_item():
    app = one(odd_fails, each="items", fallback=lambda state, item, error: {"log": [f"no {item}"]})
    run = await app.run({"items": [1, 2]})
    assert (run.state["log"], run.degraded) == (["no 1", "2"], ["a#1[0]"])


async def test_an_unhandled_failure_cancels_the_other_branches_and_waits_for_them(store, no_task_left):
    closed = []

    async def sibling(state):
        try:
            await forever(state)
        finally:
            await turns()
            closed.append(True)

    async def fails(state):
        await turns()
        raise KeyError("x")

    app = build("S>a,b,c", nodes={"a": sibling, "b": fails, "c": logs("c")}).compile(store=store)
    error = await failure(app, KeyError, run_id="r")
    no_task_left()
    assert (error.node, closed) == ("b", [True])
    assert str(error) == "Run 'r' of 'graph' failed at 'b': KeyError: 'x'"
    assert statuses(error.run) == statuses(await app.get("r")) == {"a#1": "cancelled", "b#1": "failed", "c#1": "done"}
    assert error.run.state == {"log": ["c"]}


async def test_a_step_whose_item_ends_the_run_has_failed_and_its_siblings_are_cancelled(store):
    async def item(state, number):
        return 1 / number if not number else await forever(state)

    options = {name: {"each": lambda state, first=first: [first, 2]} for first, name in enumerate("mw")}
    app = build("S>m,w", nodes={"m": item, "w": item}, options=options).compile(store=store)
    error = await failure(app, ZeroDivisionError, run_id="r")
    for run in (error.run, await app.get("r")):
        wholes = {step.id: (step.status, step.error) for step in run.steps if "[" not in step.id}
        assert wholes == {"m#1": ("failed", "ZeroDivisionError: division by zero"), "w#1": ("cancelled", None)}


async def test_an_exception_that_is_falsy_fails_a_retried_step_like_any_other():
    class NoProblemsError(ConnectionError):
        def __len__(self):
            return 0

    async def waits(state):
        await asyncio.Event().wait()

    app = build("S>a,b", nodes={"a": raises(NoProblemsError()), "b": waits}, retry=Retry(initial=0)).compile()
    await failure(app, NoProblemsError)


async def test_a_coroutine_that_a_thread_returns_too_late_is_closed():
    release, coroutine = threading.Event(), asyncio.sleep(0)
    app = build("S>a", nodes={"a": lambda state: release.wait() and coroutine}, timeout=0.05).compile()
    await failure(app, TimeoutError)
    release.set()
    while coroutine.cr_frame is not None:
        await asyncio.sleep(0.01)
    assert inspect.getcoroutinestate(coroutine) == inspect.CORO_CLOSED
