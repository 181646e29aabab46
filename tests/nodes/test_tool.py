import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

from fanin import BadInput, append
from fanin.nodes import ToolError, tool
from kit.alone import alone, made
from kit.runs import failure


async def total(price, count=1):
    return price * count


@pytest.mark.parametrize(
    ("arguments", "given", "expected"),
    [
        (None, {"price": 2, "count": 3, "other": 0}, 6),
        (None, {"price": 2}, 2),
        (["price"], {"price": 2, "count": 3}, 2),
        ({"price": "cost"}, {"cost": 5}, 5),
        (lambda state: {"price": state["cost"] + 1}, {"cost": 5}, 6),
    ],
)
async def test_arguments_come_from_the_state(arguments, given, expected):
    run = await alone(tool(total, arguments=arguments, output="sum")).run(given)
    assert run.state == {**given, "sum": expected}
    assert made(run) == [("total", "done")]


@pytest.mark.parametrize(("reads", "expected"), [(None, 6), (["price"], 2)])
async def test_a_dataclass_gives_the_fields_that_are_read(reads, expected):
    @dataclass(slots=True)
    class Order:
        price: int
        count: int
        sum: int = 0

    run = await alone(tool(total, output="sum"), Order, reads=reads).run({"price": 2, "count": 3})
    assert run.steps[0].writes == {"sum": expected}


async def test_a_sync_tool_runs_off_the_loop_with_the_context_and_may_give_writes():
    def where(ctx):
        return {"node": ctx.node, "thread": threading.get_ident()}

    run = await alone(tool(where, name="locate")).run({})
    assert run.state["node"] == "n"
    assert run.state["thread"] != threading.get_ident()
    assert made(run) == [("locate", "done")]


async def test_an_item_is_laid_over_the_state():
    class State(TypedDict):
        price: int
        lines: list[dict]
        sums: Annotated[list[int], append]

    node = tool(lambda price, item: [price * item["count"]], output="sums")
    run = await alone(node, State, each="lines").run({"price": 2, "lines": [{"count": 3}, {"count": 1, "price": 7}]})
    assert run.state["sums"] == [6, 7]


async def test_a_missing_field_and_a_result_with_no_place_are_named():
    assert "no 'price'" in str(await failure(alone(tool(total, output="sum")), ToolError))
    assert "output field" in str(await failure(alone(tool(total)), ToolError, {"price": 1}))


@pytest.mark.parametrize(
    "options", [{"fn": "total"}, {"fn": abs}, {"arguments": "a"}, {"arguments": [1]}, {"output": 1}]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(BadInput):
        tool(**{"fn": total, **options})
