"""Tasks, threads, context variables and cancellation."""

import asyncio
import contextlib
import contextvars
import threading

import anyio
import pytest

from fanin import BadInput, Retry, RunFailed, threads
from kit.graphs import build
from kit.runs import failure, forever, output_of, raises, statuses, turns

user = contextvars.ContextVar("user", default=None)


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


async def test_200_blocking_branches_really_run_at_once():
    barrier = threading.Barrier(200, timeout=30)
    nodes = {f"n{i}": lambda state: {"log": [str(barrier.wait())]} for i in range(200)}
    run = await build(f"S>{','.join(nodes)}", nodes=nodes).compile().run({})
    assert sorted(map(int, run.state["log"])) == list(range(200))


async def test_each_step_sees_the_callers_context_variables_and_not_another_steps():
    def in_thread(state):
        seen = user.get()
        user.set("changed")
        return {"log": [seen]}

    async def on_loop(state):
        return in_thread(state)

    user.set("caller")
    nodes = {"a": on_loop, "b": on_loop, "c": in_thread, "d": in_thread, "e": on_loop}
    run = await build("S>a a>b b>c c>d d>e", nodes=nodes).compile().run({})
    assert [*run.state["log"], user.get()] == ["caller"] * 6


async def test_a_lambda_that_returns_a_coroutine_is_awaited():
    async def real(state):
        return {"title": "x"}

    assert (await build("S>a", nodes={"a": lambda state: real(state)}).compile().run({})).state["title"] == "x"


async def test_a_sync_node_that_raises_stop_iteration_fails_the_run():
    await failure(build("S>a", nodes={"a": lambda state: next(iter(()))}).compile(), RuntimeError)


async def test_a_thread_that_overruns_is_left_behind_and_starves_nobody(monkeypatch):
    monkeypatch.setattr(threads, "MAX_THREADS", 2)
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    release = threading.Event()
    nodes = {"a": lambda state, item: release.wait(30) and {"title": "late"}, "b": lambda state: {"log": ["b"]}}
    options = {"a": {"each": "items", "timeout": 0.05, "fallback": {}}}
    try:
        run = await build("S>a a>b", nodes=nodes, options=options).compile().run({"items": [1, 2, 3]})
    finally:
        release.set()
    assert run.state == {"items": [1, 2, 3], "log": ["b"]}


def test_a_thread_that_was_left_behind_does_not_block_exit():
    code = """
        import time
        from kit.graphs import build
        app = build("S>a", nodes={"a": lambda state: time.sleep(600)}, options={"a": {"timeout": 0.01, "fallback": {}}})
        print(app.compile().run_sync({}).degraded)
    """
    assert output_of(code) == "['a#1']"


async def test_a_loop_that_never_waits_lets_other_tasks_run():
    other = asyncio.create_task(turns(5))
    app = build(
        "S>a a?a,E", {"a": lambda state: "__end__" if other.done() else "a"}, options={"a": {"max_visits": 10**6}}
    )
    assert (await app.compile().run({})).status == "done"


@pytest.mark.parametrize("retry", [None, Retry(on=lambda error: True)])
async def test_a_node_that_raises_cancelled_error_itself_fails_the_run(retry):
    app = build("S>a", nodes={"a": raises(asyncio.CancelledError())}, options={"a": {"fallback": {}}}, retry=retry)
    error = await failure(app.compile(), RuntimeError)
    assert error.run.steps[0].attempts == 1


async def natively(run, started):
    task = asyncio.create_task(run())
    await started.wait()
    task.cancel()
    await turns(2)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_anyio_scope(run, started):
    async with anyio.create_task_group() as group:
        group.start_soon(run)
        await started.wait()
        group.cancel_scope.cancel()


@pytest.mark.parametrize("cancel", [natively, by_anyio_scope])
async def test_a_cancelled_run_leaves_no_task_and_is_stored_as_stopped(cancel, store, no_task_left):
    started = asyncio.Event()

    async def disguises(state):
        try:
            await forever(state)
        except asyncio.CancelledError:
            raise ConnectionError from None

    async def swallows(state, item):
        started.set()
        with contextlib.suppress(asyncio.CancelledError):
            await forever(state)

    nodes = {"b": disguises, "c": raises(ConnectionError()), "m": swallows}
    options = {"b": {"fallback": {}}, "m": {"each": "items", "timeout": 60}}
    retry = Retry(attempts=99, initial=600, max_wait=600)
    app = build("S>a a>b,c,m m>z", nodes=nodes, options=options, retry=retry).compile(store=store)
    await cancel(lambda: app.run({"items": [1]}, run_id="r"), started)
    no_task_left()
    run = await app.get("r")
    assert run.status == "stopped"
    assert statuses(run) == {"a#1": "done", **dict.fromkeys(["b#1", "c#1", "m#1[0]", "m#1"], "cancelled")}


async def test_a_cancel_at_any_turn_of_the_loop_leaves_no_task_and_no_running_run(store, no_task_left):
    app = build("S>a a>b,c b>j c>j").compile(store=store)
    for count in range(1, 60):
        task = asyncio.create_task(app.run({}, run_id=str(count)))
        await turns(count)
        task.cancel()
        await asyncio.wait([task])
        no_task_left()
        assert task.cancelled() or task.result().status == "done"
        assert (await app.get(str(count))).status in ("stopped", "done")


async def test_a_callers_timeout_is_reported_as_the_callers():
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await build("S>a", nodes={"a": forever}, timeout=60).compile().run({})


def test_run_sync_keeps_one_loop_for_the_clients_in_deps():
    async def node(state, ctx):
        ctx.deps.append((asyncio.get_running_loop(), user.get()))

    app, seen = build("S>a", nodes={"a": node}).compile(), []
    for name in ("first", "second"):
        contextvars.copy_context().run(lambda name=name: (user.set(name), app.run_sync({}, deps=seen)))
    assert seen == [(seen[0][0], "first"), (seen[0][0], "second")]
    with pytest.raises(RunFailed):
        build("S>a", nodes={"a": raises(KeyError())}).compile().run_sync({})


async def test_run_sync_inside_a_loop_says_what_to_call():
    with pytest.raises(BadInput, match=r"await app\.run"):
        build("S>a").compile().run_sync({})


@pytest.mark.parametrize("call", ["app.run_sync({}, run_id='r')", "asyncio.run(app.run({}, run_id='r'))"])
def test_ctrl_c_stops_a_run_in_order(call, tmp_path):
    code = f"""
        import asyncio, os, signal, sys
        from fanin import SQLiteStore
        from kit.graphs import build

        async def node(state):
            asyncio.get_running_loop().call_later(0.01, os.kill, os.getpid(), signal.SIGINT)
            await asyncio.Event().wait()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with SQLiteStore(sys.argv[1]) as store:
            app = build("S>a a>b", nodes={{"b": node}}).compile(store=store)
            try:
                {call}
            except KeyboardInterrupt:
                print(asyncio.run(app.get("r")).status)
    """
    assert output_of(code, tmp_path / "runs.db") == "stopped"
