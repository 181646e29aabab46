"""A user's program, for `mypy --strict` and pyright. `make lint` checks it with both; nothing runs it.

Both report an ignore that is not needed, so each line that has one is a mistake that both must flag.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal, TypedDict, assert_never, assert_type

from pydantic import BaseModel

from fanin import (
    END,
    START,
    App,
    Command,
    Context,
    Limit,
    MemoryStore,
    Overwrite,
    PostgresStore,
    Question,
    Retry,
    Run,
    RunFailed,
    RunInfo,
    Secret,
    Send,
    SQLiteStore,
    Stall,
    StateGraph,
    Step,
    Store,
    Wait,
    append,
    merge,
    once,
)
from fanin.events import Asked, Emitted, Routed, RunEnded, StepEnded, StepRetrying, StepStarted
from fanin.nodes import Model, agent, check, decision, filter, human, load, task, tool, write


class Ticket(TypedDict, total=False):
    text: Annotated[str, once]
    pin: Annotated[str, Secret]
    evidence: Annotated[list[str], append]
    scores: Annotated[dict[str, float], merge]
    verified: bool


@dataclass
class Draft:
    topic: str
    notes: Annotated[list[str], operator.add] = field(default_factory=list)


class Order(BaseModel):
    id: str
    cents: int = 0


class Desk:
    async def search(self, text: str) -> list[str]:
        return [text]


async def search(state: Ticket, ctx: Context[Desk]) -> Ticket:
    assert_type(ctx.deps, Desk)
    await ctx.call("search", ctx.deps.search, 7)  # type: ignore[arg-type]
    assert_type(ctx.key, str)
    assert_type(ctx.attempt, int)
    assert_type(ctx.error, BaseException | None)
    ctx.emit("searching")
    await ctx.emit("still searching")
    return {"evidence": await ctx.call("search", ctx.deps.search, state.get("text", ""))}


def verify(state: Ticket, ctx: Context) -> Ticket:
    return {"verified": ctx.ask("Is it right?", type=bool, timeout=timedelta(hours=1), default=False)}


def score(state: Ticket, item: str) -> Ticket:
    return {"scores": {item: len(item) / 10}}


def no_score(state: Ticket, item: str, error: Exception) -> Ticket:
    return {"scores": {item: 0.0}}


def forget(state: Ticket) -> dict[str, Overwrite]:
    return {"evidence": Overwrite([])}


def decide(state: Ticket) -> Command[Literal["search", "__end__"]]:
    writes: Ticket = {"verified": True}
    return Command(update=writes, goto="search" if state.get("evidence") else END)


def route(state: Ticket) -> Literal["verify", "forget"]:
    return "verify" if state.get("evidence") else "forget"


async def spread(state: Ticket) -> list[Send]:
    return [Send("search", {"text": word}) for word in state.get("text", "").split()]


async def note(draft: Draft) -> dict[str, list[str]]:
    return {"notes": [draft.topic]}


def price(order: Order) -> None:
    print(order.cents)


drafts = StateGraph(Draft).add_node("note", note).add_edge(START, "note").add_edge("note", END).compile()
orders = StateGraph(Order).add_node("price", price).add_edge(START, "price").add_edge("price", END).compile()
assert_type(drafts, App[Draft])
assert_type(drafts.run_sync(Draft("cats")).state.notes, list[str])
assert_type(orders.run_sync({"id": "O-1"}).state, Order)
assert_type(StateGraph(dict[str, int]).compile().run_sync({}).state, dict[str, int])

graph = StateGraph(Ticket, name="ticket", timeout=5, retry=Retry(attempts=2, on=(OSError, ValueError)))
graph.add_node("search", search, fallback={"evidence": []}, on_error={TimeoutError: "verify"}, reads=["text"])
graph.add_node("score", score, each="evidence", fallback=no_score, limit=Limit(concurrency=4))
graph.add_node("verify", verify, wait=Wait(first=1), stall=Stall("scores")).add_node("forget", forget)
graph.add_node("decide", decide).add_node("inline", lambda state: {"verified": not state["text"]})
graph.add_node("draft", drafts, each=lambda state: [{"topic": topic} for topic in state["evidence"]])
graph.add_conditional_edges(START, spread, ["search"]).add_conditional_edges("search", route)
graph.add_conditional_edges("verify", lambda state: state["verified"], {True: "decide", False: END})
graph.add_edge(["score", "draft"], "decide")


async def pay(arguments: dict[str, Any], key: str) -> str:
    return key


graph.add_node("clean", filter(["text"], phrases=["lawyer"]))
graph.add_node("check", check(format={"has_text": lambda state: bool(state["text"])}))
graph.add_node("sure", decision("verified == true", true_next="pay", false_next=END))
graph.add_node("ask", human("Pay?", type=bool, assignee="billing"))
graph.add_node("tool", tool(Desk().search, output="evidence"), timeout=2)
graph.add_node("task", task("Check {text}", output_fields={"verified": bool}, model=Model("small")))
graph.add_node("agent", agent("Research {text}", tools=[Desk().search], output_fields=["evidence"]))
graph.add_node("pay", write(pay, operation="refund", key="text", lookup=None, otherwise="ask"))
assert_type(load("refund.yaml"), StateGraph[Any])


async def running(app: App[Ticket]) -> None:
    try:
        run = await app.run({"text": "cannot log in"}, deps=Desk(), timeout=30)
    except RunFailed as failure:
        assert_type(failure.node, str | None)
        return
    assert_type(run.state, Ticket)
    assert_type(run.steps, list[Step])
    assert_type(run.questions, list[Question])
    assert_type(await app.resume(run.id, answer=True), Run[Ticket])
    assert_type(await app.fork(run.id, at="search#1", update={"verified": True}), Run[Ticket])
    assert_type(await app.state_at(run.id, "search#1"), Ticket)
    assert_type(await app.recover(), list[Run[Ticket]])


async def streaming(app: App[Ticket]) -> None:
    async with app.stream({"text": "cannot log in"}) as events:
        async for event in events:
            match event:
                case StepEnded():
                    assert_type(event.writes, Mapping[str, Any])
                case RunEnded():
                    assert_type(event.error, str | None)
                case StepStarted() | StepRetrying() | Emitted() | Routed() | Asked():
                    assert_type(event.step_id, str)
                case _:
                    assert_never(event)
    assert_type(events.run, Run[Ticket])


async def storing() -> None:
    async with SQLiteStore("runs.db") as local, PostgresStore("postgresql:///runs") as shared:
        assert_type(local, SQLiteStore)
        stores: list[Store] = [local, shared, MemoryStore()]
        for store in stores:
            assert_type(graph.compile(store=store, types=[Order]), App[Ticket])
            page = await store.runs(status="paused")
            assert_type(page[0], RunInfo)
            assert_type(page.next, str | None)


async def mistakes(app: App[Ticket], run: Run[Ticket], store: Store) -> Command[Literal["search"]]:
    graph.add_node("a", search, timout=2)  # type: ignore[call-arg]
    graph.add_node("a", search, retry=3)  # type: ignore[arg-type]
    graph.add_node("a", graph)  # type: ignore[arg-type]
    graph.add_edge("a", ["b", "c"])  # type: ignore[arg-type]
    graph.compile(store="runs.db")  # type: ignore[arg-type]
    write(pay, operation="refund", key="text", lookup=None)  # type: ignore[call-arg]
    print(run.state["txet"])  # type: ignore[typeddict-item]
    print(orders.run_sync({}).state.euros)  # type: ignore[attr-defined]
    print(app.run({}).state)  # type: ignore[attr-defined]
    await app.run(Order(id="O-1"))  # type: ignore[arg-type]
    await store.runs(status="finished")  # type: ignore[arg-type]
    async for event in app.stream({}):
        print(event.node)  # type: ignore[union-attr]
    return Command(goto="serach")  # type: ignore[arg-type]
