"""What every store promises."""

import asyncio

import pytest

from fanin import BadInput, NotFound, StoreError
from kit.graphs import build
from kit.runs import failure, statuses, turns


def watch(store, before_commit):
    commit = store.commit

    async def watched(changes):
        await before_commit(changes)
        await commit(changes)

    store.commit = watched


async def test_a_step_is_committed_before_its_successor_starts(store):
    async def look(state, ctx):
        stored = await app.get(ctx.run_id)
        return {"log": [stored.status, *stored.path]}

    app = build("S>a,b a>j b>j", nodes={"j": look}).compile(store=store)
    assert (await app.run({})).state["log"] == ["a", "b", "running", "a", "b"]


async def test_concurrent_runs_share_their_commits(store):
    sizes = []

    async def count(changes):
        sizes.append(len(changes))

    watch(store, count)
    app = build("S>a a>b b>c").compile(store=store)
    await asyncio.gather(*(app.run({}) for _ in range(200)))
    assert len(sizes) < 20


async def test_a_slow_store_slows_a_fast_loop_and_nothing_piles_up(store):
    sizes = []

    async def slowly(changes):
        sizes.append(len(changes[0].entries))
        await turns()

    watch(store, slowly)
    await build("S>a a?a,E", {"a": ["a"] * 50 + ["E"]}).compile(store=store).run({})
    assert max(sizes) <= 2


async def test_a_failed_commit_fails_the_run_past_any_fallback_and_leaves_no_gap(store):
    commits = 0

    async def fail_third(changes):
        nonlocal commits
        commits += 1
        if commits == 3:
            raise StoreError("no room")

    watch(store, fail_third)
    app = build("S>a a>b b>c", options={"b": {"fallback": {}}, "c": {"fallback": {}}}).compile(store=store)
    error = await failure(app, StoreError, run_id="r")
    assert "c#1" not in statuses(error.run)
    assert (await app.get("r")).path == ["a"]
    assert (await app.run({})).status == "done"


async def test_a_taken_run_id_harms_no_other_run_in_its_commit(store):
    app = build("S>a").compile(store=store)
    await app.run({"title": "first"}, run_id="3")
    results = await asyncio.gather(*(app.run({}, run_id=str(n)) for n in range(8)), return_exceptions=True)
    assert [isinstance(result, BadInput) for result in results] == [n == 3 for n in range(8)]
    assert (await app.get("3")).state["title"] == "first"


async def test_what_is_not_there_is_named(store):
    app = build("S>faq").compile(store=store)
    await app.run({}, run_id="r")
    with pytest.raises(NotFound, match="no run 'other'"):
        await app.get("other")
    with pytest.raises(NotFound, match="Did you mean 'faq#1'"):
        await app.state_at("r", "faq")
    with pytest.raises(StoreError, match="belongs to the graph 'graph'"):
        await build("S>faq", name="other").compile(store=store).get("r")
    with pytest.raises(StoreError, match="without a store"):
        await build("S>faq").compile().get("r")


async def test_a_stored_run_reads_the_same_after_its_graph_has_changed(store):
    run = await build("S>a,b a>j b>j").compile(store=store).run({})
    stored = await build("S>z").compile(store=store).get(run.id)
    assert (stored.state, stored.steps) == (run.state, run.steps)
