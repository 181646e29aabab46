"""A small shop to grade: price, then two lookups in parallel, verify, and pay or ask."""

from typing import Annotated, TypedDict

from fanin import END, START, Retry, Secret, StateGraph, append
from fanin.nodes import human, write


class Sale(TypedDict, total=False):
    order: str
    amount: int
    token: Annotated[str, Secret]
    evidence: Annotated[list[str], append]
    verified: bool
    ask: bool
    idempotency_key: str
    write_status: str
    external_operation_id: str | None


class Bank:
    def __init__(self):
        self.paid = []
        self.looked_up = []

    async def stock(self, order):
        self.looked_up.append(order)
        return f"stock of {order}"


async def price(sale, ctx):
    ctx.report(input_tokens=3, cost=0.25)


async def stock(sale, ctx):
    return {"evidence": [await ctx.call("stock", ctx.deps.stock, sale["order"])]}


async def rules(sale):
    return {"evidence": ["rules"]}


async def pay(arguments, key, ctx):
    ctx.deps.paid.append(key)
    return f"P-{len(ctx.deps.paid):04}"


async def find(key, ctx):
    return f"P-{ctx.deps.paid.index(key) + 1:04}" if key in ctx.deps.paid else None


def shop(*, limit=100, key=lambda sale: f"pay-{sale['order']}", stock=stock, question="Pay?", lookup=find, **options):
    async def verify(sale):
        return {"verified": sale["amount"] <= limit}

    options = {"arguments": ["order", "amount"]} | options
    paying = write(pay, operation="pay", key=key, lookup=lookup, otherwise="ask", **options)
    graph = StateGraph(Sale, name="shop").add_node("price", price)
    graph.add_node("stock", stock, retry=Retry(attempts=2, initial=3600, max_wait=3600), on_error={OSError: "ask"})
    graph.add_node("rules", rules).add_node("verify", verify).add_node("pay", paying)
    graph.add_node("ask", human(question, type=bool, timeout_seconds=3600, default=False))
    graph.add_edge(START, "price").add_edge("price", "stock").add_edge("price", "rules")
    graph.add_edge(["stock", "rules"], "verify").add_edge("pay", END)
    graph.add_conditional_edges("verify", lambda sale: "pay" if sale["verified"] else "ask", ["pay", "ask"])
    return graph.add_conditional_edges("ask", lambda sale: "pay" if sale["ask"] else END, ["pay", END])


SMALL = {"order": "O-1", "amount": 40}
LARGE = {"order": "O-2", "amount": 400}
PAID = ["price", "stock", "rules", "verify", "pay"]
