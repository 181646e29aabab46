"""The graph whose runs are in format_1.sqlite, and the script that made that file.

The file stands for the stores that users already have, so it is never made again: a new format gets a file of its own.

    PYTHONPATH=tests python tests/engine/stores/format_1.py NEW_FILE
"""

import asyncio
import sys
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from fanin import END, START, Overwrite, Retry, Retryable, Send, SQLiteStore, StateGraph, Wait, append, once
from fanin.nodes import write
from kit.crashes import crashing


class Tier(Enum):
    GOLD = "gold"


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Customer:
    name: str
    tier: Tier


class Address(BaseModel):
    city: str
    floor: int = 0


VALUES = {
    "plain": [None, True, -1, 1.5, "é", b"\x00"],
    "big": 2**70,
    "surrogate": "\ud800",
    "pairs": {1: "one", (2, 3): "pair"},
    "containers": [(1, 2), {3}, frozenset({4}), bytearray(b"5"), deque([6], 2), OrderedDict(a=7), Counter("aa")],
    "numbers": [1 + 2j, Decimal("1.10"), Fraction(1, 3), range(1, 9, 2)],
    "uuid": UUID(int=1),
    "moment": datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    "times": [date(2024, 2, 29), time(12, tzinfo=timezone(timedelta(hours=2))), timedelta(1, 2, 3)],
    "paths": [Path("a/b"), PurePosixPath("c/d"), PureWindowsPath("e/f")],
}
INSTANCES = [Customer("Ada", Tier.GOLD), Point(1, 2), Address(city="Oslo")]
LAPS = 60


class Order(TypedDict, total=False):
    order: Annotated[str, once]
    log: Annotated[list[str], append]
    highest: Annotated[int, lambda old, new: max(old, new)]
    values: dict[str, Any]
    instances: list[Any]
    laps: int
    idempotency_key: str
    write_status: str
    external_operation_id: str | None


@dataclass
class World:
    """The `deps`: what has been done outside the store."""

    steps: list[str] = field(default_factory=list)
    quotes: int = 0
    paid: list[str] = field(default_factory=list)


async def step(state, item=None, *, ctx):
    ctx.deps.steps.append(ctx.step_id)
    return {"log": [ctx.step_id]}


async def take(state, ctx):
    if ctx.attempt == 1:
        raise Retryable("not yet")
    ctx.report(input_tokens=3, output_tokens=4, cost=0.5)
    return {"log": Overwrite([*state["log"], "taken"]), "values": VALUES, "instances": INSTANCES, "highest": 2}


async def never(state):
    await asyncio.Event().wait()


async def approve(state, ctx):
    def quote():
        ctx.deps.quotes += 1
        return Decimal("9.90")

    price = await ctx.call("quote", quote)
    approved = ctx.ask({"pay": price}, type=bool, assignee="billing", suggestion="yes")
    return {"log": [f"{price} {approved}"], "highest": 1}


async def pay(arguments, key, ctx):
    ctx.deps.paid.append(key)
    return f"paid-{key}"


async def lap(state, ctx):
    ctx.deps.steps.append(ctx.step_id)
    return {"laps": state["laps"] + 1}


def orders(store):
    pack = StateGraph(Order).add_node("wrap", step).add_node("label", step)
    pack.add_edge(START, "wrap").add_edge("wrap", "label").add_edge("label", END)
    graph = StateGraph(Order, name="orders")
    graph.add_node("take", take, retry=Retry(attempts=2, initial=0.001))
    graph.add_node("fast", step).add_node("slow", never).add_node("first", step, wait=Wait(first=1))
    graph.add_node("notify", step).add_node("pick", step, each=lambda state: ["a", "b"])
    graph.add_node("pack", pack.compile()).add_node("approve", approve)
    graph.add_node("pay", write(pay, operation="pay", key="order", arguments=["order"], lookup=None, otherwise="check"))
    graph.add_node("check", step).add_edge("check", END)
    graph.add_edge(START, "take").add_edge("take", "fast").add_edge("take", "slow").add_edge(["fast", "slow"], "first")
    graph.add_conditional_edges("first", lambda state: [Send("notify", {"to": "desk"})], ["notify"])
    graph.add_edge("notify", "pick").add_edge("pick", "pack").add_edge("pack", "approve").add_edge("approve", "pay")
    return graph.add_edge("pay", END).compile(store=store, types=[Customer, Tier, Point, Address])


def counter(store):
    graph = StateGraph(Order, name="counter").add_node("lap", lap).add_edge(START, "lap")
    graph.add_conditional_edges("lap", lambda state: "lap" if state["laps"] % LAPS else END, ["lap", END])
    return graph.compile(store=store)


def chat(store):
    graph = StateGraph(Order, name="chat").add_node("reply", step)
    return graph.add_edge(START, "reply").add_edge("reply", END).compile(store=store)


async def make(path):
    async with SQLiteStore(path) as store:
        app = orders(store)
        await app.run({"order": "O-1"}, run_id="done", deps=World())
        await app.resume("done", answer=True, deps=World())
        await app.run({"order": "O-2"}, run_id="paused", deps=World())
        await app.fork("done", at="pack#1", update={"log": ["gift", "wrap"]}, new_id="fork", deps=World())

        world = World()
        with crashing(store, lambda count, changes: "pack#1/label#1" in world.steps):
            await app.run({"order": "O-3"}, run_id="crashed", deps=world)
        await app.run({"order": "O-4"}, run_id="crashed-paying", deps=world)
        with crashing(store, lambda count, changes: world.paid):
            await app.resume("crashed-paying", answer=True, deps=world)
        with crashing(store, lambda count, changes: "lap#56" in world.steps):
            await counter(store).run({"laps": 0}, run_id="crashed-late", deps=world)

        for turn in range(1, 7):
            await chat(store).run({"log": [str(turn)]}, run_id=f"turn-{turn}", thread="T", deps=world)


if __name__ == "__main__":
    asyncio.run(make(sys.argv[1]))
