"""The node bodies, which every library runs, and their schemas. A node takes the state and returns its writes.

A write to `items` is appended, and any other replaces the field.
"""

import operator
from asyncio import sleep
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, TypedDict

Writes = dict[str, Any]
Node = Callable[[Any], Awaitable[Writes]]


class Counter(TypedDict):
    count: int


class Pages(Counter):
    items: Annotated[list[str], operator.add]


class Items(TypedDict, total=False):
    inputs: list[int]
    items: Annotated[list[int], operator.add]
    count: int


class Ticket(Items, total=False):
    text: str
    category: str
    verified: bool
    draft: str
    sent: str


def apply(state: dict[str, Any], writes: Writes) -> dict[str, Any]:
    """Merge writes in place, for the libraries that have no reducers."""
    for field, value in writes.items():
        if field == "items":
            state["items"] += value
        else:
            state[field] = value
    return state


def step(write: Callable[[Any], Writes], latency: float) -> Node:
    async def node(state: Any) -> Writes:
        if latency:
            await sleep(latency)
        return write(state)

    return node


def count(latency: float) -> Node:
    async def node(state: Any) -> Writes:
        if latency:
            await sleep(latency)
        return {"count": state["count"] + 1}

    return node


def branch(item: int, latency: float) -> Node:
    async def node(state: Any) -> Writes:
        await sleep(latency)
        return {"items": [item]}

    return node


def per_item(latency: float) -> Callable[[Any, int], Awaitable[Writes]]:
    async def node(state: Any, item: int) -> Writes:
        await sleep(latency)
        return {"items": [item]}

    return node


def join(latency: float) -> Node:
    """Counts the items that it sees, so a join that ran early gives a wrong result."""
    return step(lambda state: {"count": len(state["items"])}, latency)


def page(lap: int) -> str:
    return f"{lap:08}" * 128


def grow(latency: float) -> Node:
    return step(lambda state: {"items": [page(state["count"])], "count": state["count"] + 1}, latency)


async def reply(state: Any) -> Writes:
    return {"items": [page(len(state["items"]))]}


def fan_arms(width: int, latency: float) -> list[dict[str, Node]]:
    """Parallel arms, each a line of nodes by name."""
    return [{f"branch{item}": branch(item, latency)} for item in range(width)]


def skew_arms() -> list[dict[str, Node]]:
    return [
        {f"arm{arm}_{place}": branch(4 * arm + place, 0.1 if place == arm else 0.005) for place in range(4)}
        for arm in range(4)
    ]


LOOKUPS = ("faq", "outages", "device")


def ticket(latency: float) -> dict[str, Node]:
    return {
        "classify": step(lambda state: {"category": "technical" if "log in" in state["text"] else "other"}, latency),
        **{name: branch(item, latency) for item, name in enumerate(LOOKUPS)},
        "join": join(latency),
        "verify": step(lambda state: {"verified": state["count"] == len(LOOKUPS)}, latency),
        "reply": step(lambda state: {"draft": f"{state['category']}: {state['text']}"}, latency),
        "submit": step(lambda state: {"sent": state["draft"]}, latency),
        "human": step(lambda state: {"sent": "to a person"}, latency),
    }


def ticket_route(state: Mapping[str, Any]) -> str:
    return "reply" if state["verified"] else "human"


def ticket_input(number: int) -> Writes:
    return {"text": f"cannot log in ({number})"}
