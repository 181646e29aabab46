"""Bare asyncio: the same nodes, called by hand, with no checks and no history."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing
from typing import Any

from benchmarks import nodes
from benchmarks.cases import Case, Run, Setup, Table
from benchmarks.nodes import Node, Writes, apply

Body = Callable[..., Awaitable[Writes]]


def saver(setup: Setup) -> Callable[[Body], Body]:
    """Give a wrapper that makes a node save its writes, if the case saves them."""
    if setup.database is None:
        return lambda node: node
    import sqlite3

    database = setup.stack.enter_context(closing(sqlite3.connect(setup.database)))
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE steps (writes TEXT)")

    def saved(node: Body) -> Body:
        async def saving(*args: Any) -> Writes:
            writes = await node(*args)
            # Steps that end together share one commit, which is queued ahead of their waking.
            if not database.in_transaction:
                asyncio.get_running_loop().call_soon(database.commit)
            database.execute("INSERT INTO steps VALUES (?)", (json.dumps(writes),))
            await asyncio.sleep(0)
            return writes

        return saving

    return saved


def repeated(node: Node, times: int) -> Run:
    async def run(number: int) -> Writes:
        state = {"count": 0}
        for _ in range(times):
            state.update(await node(state))
        return state

    return run


async def joined(state: Writes, branches: Iterable[Awaitable[Writes]], join: Node) -> Writes:
    state["items"] = [item for writes in await asyncio.gather(*branches) for item in writes["items"]]
    return apply(state, await join(state))


async def chain(case: Case, setup: Setup) -> Run:
    return repeated(saver(setup)(nodes.count(case.latency)), case.size)


async def chain_traced(case: Case, setup: Setup) -> Run:
    from benchmarks.spans import Recorder

    recorder, count = Recorder(), nodes.count(case.latency)
    tracer = recorder.provider.get_tracer("floor")

    async def run(number: int) -> Writes:
        state = {"count": 0}
        for _ in range(case.size):
            with tracer.start_as_current_span("step"):
                state.update(await count(state))
        return state | {"step_spans": recorder.take()}

    return run


async def grow(case: Case, setup: Setup) -> Run:
    node = saver(setup)(nodes.grow(case.latency))

    async def run(number: int) -> Writes:
        state: Writes = {"count": 0, "items": []}
        while state["count"] < case.size:
            apply(state, await node(state))
        return state

    return run


async def fan(case: Case, setup: Setup) -> Run:
    saved = saver(setup)
    node, join = saved(nodes.per_item(case.latency)), saved(nodes.join(case.latency))
    return lambda number: joined({}, (node(None, item) for item in range(case.size)), join)


async def skew(case: Case, setup: Setup) -> Run:
    arms, join = nodes.skew_arms(), nodes.join(0)

    async def follow(arm: dict[str, Node]) -> Writes:
        state: Writes = {"items": []}
        for node in arm.values():
            apply(state, await node(state))
        return state

    return lambda number: joined({}, map(follow, arms), join)


async def ticket(case: Case, setup: Setup) -> Run:
    saved = saver(setup)
    steps = {name: saved(node) for name, node in nodes.ticket(case.latency).items()}

    async def run(number: int) -> Writes:
        state = nodes.ticket_input(number)
        state.update(await steps["classify"](state))
        await joined(state, (steps[name](state) for name in nodes.LOOKUPS), steps["join"])
        state.update(await steps["verify"](state))
        for name in ("reply", "submit") if nodes.ticket_route(state) == "reply" else ("human",):
            state.update(await steps[name](state))
        return state

    return run


WORKLOADS: Table = {
    "chain": chain,
    "loop": chain,
    "fan": fan,
    "map": fan,
    "skew": skew,
    "ticket": ticket,
    "chain_sqlite": chain,
    "map_sqlite": fan,
    "ticket_sqlite": ticket,
    "grow_sqlite": grow,
    "chain_traced": chain_traced,
}
