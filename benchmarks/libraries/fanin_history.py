"""fanin's workloads on a store that has a past: a long run, many runs, a long thread."""

import asyncio
import contextlib
import io
import random
import sqlite3
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from time import perf_counter, time
from typing import Any

from benchmarks import nodes
from benchmarks.cases import LISTED, PAGE, STOPS, Case, Run, Setup
from benchmarks.nodes import Counter, Pages, Writes
from fanin import END, START, App, Context, RunFailed, SQLiteStore, StateGraph
from fanin.stores.rows import Change, NewRun, Standing

COPIES_A_COMMIT = 10_000


def single(schema: type, node: Any) -> StateGraph:
    return StateGraph(schema).add_node("only", node).add_edge(START, "only").add_edge("only", END)


def copy(source: Path, target: Path) -> None:
    """Through SQLite, which gives what is committed, and syncs the copy so that no timed commit pays for that."""
    with contextlib.closing(sqlite3.connect(source)) as old, contextlib.closing(sqlite3.connect(target)) as new:
        old.backup(new)


async def resume(case: Case, setup: Setup) -> Run:
    """A copy of a store that is taken in the middle of a step is what a crash at that step would have left."""
    database = setup.database
    crashes = {case.size + more: database.with_name(f"crashed-{more}.db") for more in STOPS}
    began: list[tuple[float, int]] = []

    async def lap(state: Counter, ctx: Context) -> Writes:
        if ctx.deps == "resuming":
            began.append((perf_counter(), state["count"]))
        elif state["count"] in crashes and ctx.run_id == "long":
            copy(database, crashes[state["count"]])
        return {"count": state["count"] + 1}

    def route(state: Counter, ctx: Context) -> str:
        return END if ctx.deps or state["count"] > max(crashes) else "lap"

    graph = StateGraph(Counter).add_node("lap", lap, max_visits=max(crashes) + 1).add_edge(START, "lap")
    graph.add_conditional_edges("lap", route, ["lap", END])
    async with SQLiteStore(database) as store:
        await graph.compile(store=store).run({"count": 0}, run_id="long")

    async def run(number: int) -> Writes:
        began.clear()
        seconds = 0.0
        for crashed in crashes.values():
            copy(crashed, database)
            async with SQLiteStore(database) as store:
                app = graph.compile(store=store)
                # A store's first commit makes files. That fixed cost would bring the ratio nearer to 1.
                await app.run({"count": 0}, deps="warming up")
                start = perf_counter()
                await app.resume("long", deps="resuming")
                seconds += began[-1][0] - start
        return {"resumed_at": [count for _, count in began], "seconds": seconds / len(crashes)}

    return run


async def filled(case: Case, setup: Setup, page: int = PAGE) -> tuple[App, SQLiteStore, list[str], float]:
    """A store of `case.size` runs, the ids of those that are done, and a time before which half of them were made.

    The oldest are a page of one thread's runs and a page of failed ones, so that a scan would pass all the others.
    Those are copies of one run, which are quicker to make.
    """

    async def node(state: Counter) -> Writes:
        return {"count": 1 // state["count"]}

    store = await setup.stack.enter_async_context(SQLiteStore(setup.database))
    app = single(Counter, node).compile(store=store)
    done = [(await app.run({"count": 1}, thread="old")).id for _ in range(page)]
    for _ in range(page):
        with contextlib.suppress(RunFailed):
            await app.run({"count": 0})
    model = await store.load(done[0])
    copies = [f"copy-{number:06}" for number in range(case.size - 2 * page)]
    for half in (copies[: len(copies) // 2], copies[len(copies) // 2 :]):
        middle = time()
        for first in range(0, len(half), COPIES_A_COMMIT):
            new = (NewRun(run_id, model.graph) for run_id in half[first : first + COPIES_A_COMMIT])
            await store.commit([Change(model.entries, new=run, standing=Standing("done")) for run in new])
    return app, store, copies or done, middle


async def get(case: Case, setup: Setup) -> Run:
    app, _, ids, _ = await filled(case, setup)
    rng = random.Random(0)

    async def run(number: int) -> Writes:
        return (await app.get(rng.choice(ids))).state

    return run


async def listing(case: Case, setup: Setup) -> Run:
    app, store, _, middle = await filled(case, setup)
    cursor = (await store.runs(until=middle, limit=1)).next
    queries = [{}, {"cursor": cursor}, {"graph": app.name, "until": middle}, {"status": "failed"}, {"thread": "old"}]

    async def run(number: int) -> Writes:
        return {"pages": [len(await store.runs(limit=PAGE, **query)) for query in queries]}

    return run


def command_line() -> Callable[..., Awaitable[str]]:
    """Gives what a `fanin` command prints. Python's start is left out: that fixed cost would hide any growth."""
    from typer.main import get_command

    from fanin.cli.main import app

    fanin = get_command(app)

    def printed(*words: str) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            fanin(words, standalone_mode=False)
        return output.getvalue()

    return partial(asyncio.to_thread, printed)  # A command has an event loop of its own.


async def runs_command(case: Case, setup: Setup) -> Run:
    app, _, _, _ = await filled(case, setup, LISTED // 2)
    fanin = command_line()

    async def run(number: int) -> Writes:
        table = await fanin("runs", f"--db={setup.database}", f"--limit={LISTED}")
        return {"listed": sum(line.split()[1] == app.name for line in table.splitlines())}

    return run


async def show_command(case: Case, setup: Setup) -> Run:
    _, store, ids, _ = await filled(case, setup, LISTED // 2)
    # In the smallest store the done runs are all of one thread, and only its first costs as little as a copy.
    ids = ids if (await store.load(ids[-1])).info.thread is None else ids[:1]
    fanin, rng = command_line(), random.Random(0)

    async def run(number: int) -> Writes:
        return {"shown": "  count = 1" in (await fanin("show", rng.choice(ids), f"--db={setup.database}")).splitlines()}

    return run


async def thread(case: Case, setup: Setup) -> Run:
    app = single(Pages, nodes.reply).compile(store=await setup.stack.enter_async_context(SQLiteStore(setup.database)))

    async def run(number: int) -> Writes:
        for _ in range(case.size):
            turn = await app.run({}, thread=f"thread-{number}")
        return turn.state

    return run
