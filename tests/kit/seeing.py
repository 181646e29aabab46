"""Runs that are worth looking at, and the command line to look at them with."""

import asyncio
import contextlib
import json
from typing import Annotated, TypedDict

from typer.testing import CliRunner

from fanin import END, START, Retry, RunFailed, Secret, SQLiteStore, StateGraph, append
from fanin.cli.main import app

PIN, EMAIL = "hunter2-9913", "ada@example.com"
HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!-- [bold]x[/bold] \x1b[2J\u202e $title"


def fanin(*words, db=None):
    words = [*map(str, words), *(["--db", str(db)] if db else [])]
    return CliRunner().invoke(app, words, env={"COLUMNS": "160"}, catch_exceptions=False)


def as_json(*words, db=None):
    result = fanin(*words, "--json", db=db)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def stored(db, graph, input, run_id, **options):
    with SQLiteStore(db) as store, contextlib.suppress(RunFailed):
        graph.compile(store=store).run_sync(input, run_id=run_id, **options)


def chain(name, schema=dict, **nodes):
    """Each node is a function or a graph, or one of those with its options."""
    graph, last = StateGraph(schema, name=name), START
    for node, body in nodes.items():
        body, options = body if isinstance(body, tuple) else (body, {})
        graph.add_node(node, body, **options).add_edge(last, node)
        last = node
    return graph.add_edge(last, END)


class Order(TypedDict, total=False):
    amount: int
    note: str
    pin: Annotated[str, Secret]
    price: int
    stock: bool
    risky: bool
    approved: bool
    receipt: str


def orders():
    """An amount above 100 needs a person, and a negative one fails in `pay`. `price` always ends after `stock`."""
    stocked = asyncio.Event()

    async def stock(state):
        stocked.set()
        return {"stock": True}

    async def price(state, ctx):
        if ctx.attempt == 1:
            raise ConnectionError(f"no answer for {state.get('pin')}")
        await stocked.wait()
        ctx.report(input_tokens=10, output_tokens=5, cost=0.25)
        return {"price": await ctx.call("look_up", lambda: 7)}

    def approve(state, ctx):
        question = {"amount": state["amount"], "code": state.get("pin"), "note": state.get("note")}
        return {"approved": ctx.ask(question, type=bool, assignee="billing", suggestion=state.get("pin"))}

    async def pay(state, ctx):
        print("paying")
        if state["amount"] < 0 and ctx.deps != "lenient":
            raise ValueError(f"refused {state.get('pin')} {state.get('note')}")
        return {"receipt": f"paid {state['amount']} {state.get('pin')} {state.get('note')}"}

    graph = StateGraph(Order, name="orders")
    graph.add_node("stock", stock).add_node("price", price, retry=Retry(initial=0.001))
    graph.add_node("check", lambda state: {"risky": state["amount"] > 100})
    graph.add_node("approve", approve).add_node("pay", pay)
    graph.add_edge(START, "stock").add_edge(START, "price").add_edge(["stock", "price"], "check")
    graph.add_conditional_edges("check", lambda state: "approve" if state["risky"] else "pay", ["approve", "pay"])
    return graph.add_edge("approve", "pay").add_edge("pay", END)


def lenient():
    return "lenient"


def with_orders(db):
    """The runs "done", "paused" and "failed", each with a secret, an address and text that tries to be markup."""
    for run_id, amount in (("done", 5), ("paused", 500), ("failed", -1)):
        stored(db, orders(), {"amount": amount, "pin": PIN, "note": f"{EMAIL} {HOSTILE}"}, run_id)
    return db


class Batch(TypedDict, total=False):
    numbers: list[int]
    number: int
    squares: Annotated[list[int], append]
    laps: int


def big_map(broken):
    async def square(state, item):
        if item == broken:
            raise ArithmeticError(f"cannot square {item}")
        return {"squares": [item * item]}

    return chain("squares", Batch, square=(square, {"each": "numbers", "fallback": {"squares": [0]}}))


def nested():
    """Three laps of `count`, and then a subgraph for each number, which fails for 2."""

    async def square(state):
        return {"squares": [state["number"] ** 2 // (state["number"] - 2)]}

    inner = chain("inner", Batch, look=lambda state: None, square=square).compile()
    graph = StateGraph(Batch, name="nested").add_node("count", lambda state: {"laps": state["laps"] + 1})
    graph.add_node("work", inner, each=lambda state: [{"number": number} for number in state["numbers"]])
    graph.add_conditional_edges("count", lambda state: "count" if state["laps"] < 3 else "work", ["count", "work"])
    return graph.add_edge(START, "count").add_edge("work", END)
