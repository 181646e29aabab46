import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanin import BadInput, GraphError, Limit, Overloaded, Retry, Retryable
from kit.graphs import build
from kit.runs import failure, forever, turns


class Gauge:
    def __init__(self):
        self.now = self.most = self.tasks = 0
        self.order = []
        self.lock = threading.Lock()

    async def node(self, state, item=None):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)
            self.order.append(state.get("title"))
        if len(self.order) % 97 == 0:
            self.tasks = max(self.tasks, len(asyncio.all_tasks()))
        await turns(2)
        with self.lock:
            self.now -= 1


def mapping(node, limit, store=None, **options):
    return build("S>m", nodes={"m": node}, options={"m": {"each": "items", "limit": limit, **options}}).compile(
        store=store
    )


async def test_a_limited_map_holds_only_as_many_tasks_as_the_limit():
    gauge, before, limit = Gauge(), len(asyncio.all_tasks()), Limit(concurrency=5)
    await mapping(gauge.node, limit).run({"items": list(range(5000))})
    assert (gauge.most, len(gauge.order)) == (5, 5000)
    assert gauge.tasks - before <= 5 + 1
    assert not limit._lanes


@pytest.mark.parametrize("concurrency", [1, 8])
async def test_a_wide_run_does_not_starve_a_later_one(concurrency):
    gauge = Gauge()
    app = mapping(gauge.node, Limit(concurrency=concurrency))
    await asyncio.gather(
        *(app.run({"items": [0] * count, "title": name}) for name, count in (("wide", 900), ("late", 50)))
    )
    assert gauge.most == concurrency
    assert "late" not in gauge.order[150:]


async def test_each_key_has_its_own_limit_and_idle_keys_are_forgotten():
    async def node(state, item):
        running.append(state["title"])
        await release.wait()

    running, release, limit = [], asyncio.Event(), Limit(concurrency=2, per=lambda state: state["title"])
    app = mapping(node, limit)
    runs = asyncio.gather(*(app.run({"items": [0] * 9, "title": user}) for user in "aabbc"))
    await turns()
    assert sorted(running) == list("aabbcc")
    release.set()
    await runs
    assert not limit._lanes
    await failure(app, KeyError, {"items": [1]})


async def test_a_key_is_remembered_until_its_bucket_is_full_again(monkeypatch):
    now = 0
    monkeypatch.setattr("fanin.limit.monotonic", lambda: now)
    limit = Limit(per_second=1, max_wait=0)
    for user in range(1000):
        now += 0.01
        limit.release(await limit.enter(user))
    assert 99 <= len(limit._lanes) <= 102
    with pytest.raises(Overloaded) as refused:
        await limit.enter(950)
    assert refused.value.retry_after == pytest.approx(0.51)


async def test_starts_are_spaced_by_the_rate_after_a_burst():
    times = []

    async def node(state, item):
        times.append(time.monotonic())

    began = time.monotonic()
    await mapping(node, Limit(per_second=100, burst=3)).run({"items": [0] * 10})
    assert all(moment - began >= (place - 2) / 100 for place, moment in enumerate(times))
    assert len(times) == 10


async def test_backoff_releases_the_slot_and_queueing_is_not_part_of_the_timeout():
    order = []

    async def node(state, item, ctx):
        order.append(item)
        if item == 0 and ctx.attempt == 1:
            raise Retryable

    async def holds():
        async with limit.hold():
            await asyncio.sleep(0.2)

    limit = Limit(concurrency=1)
    app = mapping(node, limit, timeout=0.1, retry=Retry(2, initial=0))
    _, run = await asyncio.gather(holds(), app.run({"items": [0, 1]}))
    assert order == [0, 1, 0]
    assert [step.attempts for step in run.steps] == [2, 1, 0]


async def test_a_cancel_at_any_moment_gives_every_slot_back(store, no_task_left):
    limit = Limit(concurrency=2)
    app = mapping(Gauge().node, limit, store)
    for count in range(40):
        tasks = [asyncio.create_task(app.run({"items": [0] * 5})) for _ in range(2)]
        await turns(count + 1)
        tasks[count % 2].cancel()
        await asyncio.wait(tasks)
        no_task_left()
        assert not limit._lanes


def test_one_graph_and_its_limit_serve_several_threads_with_their_own_loops(tmp_path):
    from fanin import SQLiteStore

    gauge = Gauge()
    with SQLiteStore(tmp_path / "runs.db") as store, ThreadPoolExecutor(4) as pool:
        app = mapping(gauge.node, Limit(concurrency=3), store)
        runs = list(pool.map(lambda n: asyncio.run(app.run({"items": [0] * 20, "title": str(n)})), range(24)))
        assert [asyncio.run(app.get(run.id)).state["title"] for run in runs] == [str(n) for n in range(24)]
    assert (gauge.most, len(gauge.order)) == (3, 480)


async def test_a_runs_entry_waits_or_is_refused():
    gauge = Gauge()
    app = build("S>a", nodes={"a": gauge.node}).compile(limit=Limit(concurrency=2))
    await asyncio.gather(*(app.run({}) for _ in range(9)))
    assert (gauge.most, len(gauge.order)) == (2, 9)

    for max_wait in (0, 0.01):
        app = build("S>a", nodes={"a": forever}).compile(limit=Limit(concurrency=1, max_wait=max_wait))
        task = asyncio.create_task(app.run({}))
        await turns()
        with pytest.raises(Overloaded, match="Try again in"):
            await app.run({})
        task.cancel()
        await asyncio.wait([task])


def test_a_limit_that_cannot_work_is_refused():
    for options in ({}, {"concurrency": 0}, {"per_second": -1}, {"concurrency": 1, "per": "user"}):
        with pytest.raises(BadInput, match="A Limit"):
            Limit(**options)
    limit = Limit(concurrency=1)
    inner = build("S>a", options={"a": {"limit": limit}})
    with pytest.raises(GraphError, match="deadlock"):
        inner.compile(limit=limit)
    with pytest.raises(GraphError, match="deadlock"):
        build("S>sub", nodes={"sub": inner.compile()}, options={"sub": {"limit": limit}}).compile()
