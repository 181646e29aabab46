"""Annotations as Python reads them: deferred, lazily imported, and through aliases."""

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Never, NotRequired, TypedDict

import pydantic
import pytest
lazy from not_installed import Missing

from fanin import END, START, BadWrite, Command, Context, Secret, Send, StateGraph, langgraph
from fanin.nodes import tool
from kit.graphs import build
from kit.runs import failure, returns

if TYPE_CHECKING:
    from elsewhere import Unseen

UNSET = sentinel("UNSET")

type Log[T] = Annotated[list[T], operator.add]
type Tree[T] = T | list[Tree[T]]
type Endless[T] = T | list[Endless[set[T]]]
type Optional[T] = T | list[Optional[T | None]]
type Forking[T] = T | list[Forking[list[T]]] | dict[str, Forking[set[T]]]
type Row[*Ts] = tuple[*Ts]
type Table[K, V = int] = dict[K, V]
type Pages[T] = list[Page[T]]
type Yes = Literal["yes"]
type MaybeLog = Log[int] | None
type JSON = int | list[JSON] | dict[str, JSON]


@dataclass
class Point:
    x: int


class Scores(TypedDict, extra_items=int):
    name: str


class MoreScores(Scores):
    pass


class Closed(TypedDict, extra_items=Never):
    name: str


class Box[T](TypedDict):
    item: T
    others: NotRequired[list[Box[T]]]


class Page[T](pydantic.BaseModel):
    item: T


class Account(TypedDict):
    key: Annotated[str, Secret]
    balance: Unseen


class Vault(Box[Annotated[str, Secret]]):
    pass


def writing(hint, value):
    class State(TypedDict, total=False):
        x: hint

    return build("S>a", schema=State, nodes={"a": returns({"x": value})})


async def test_the_annotations_of_a_function_may_name_what_only_a_type_checker_sees():
    type Way = Literal["c"]

    def gather(old: Unseen, new: Missing) -> Unseen:
        return old + new

    class State(TypedDict, total=False):
        log: Annotated[list[int], gather]
        size: int

    def jump(state: Unseen, ctx: Context[Missing]) -> Command[Literal["b"]]:
        return Command(update={"log": [1]}, goto="b")

    def add(state: Missing) -> Missing:
        return {"log": [2]}

    def route(state: Unseen) -> Way:
        return "c"

    def count(log: list[int], ctx: Unseen) -> Unseen:
        return len(log)

    graph = StateGraph(State).add_node("a", jump).add_node("b", add).add_node("c", tool(count, output="size"))
    graph.add_edge(START, "a").add_conditional_edges("b", route).add_edge("c", END)
    assert (await graph.compile().run({})).state == {"log": [1, 2], "size": 2}


def test_so_may_those_of_a_langgraph_program():
    class State(TypedDict):
        x: int

    def double(state: Missing, config: Unseen) -> Unseen:
        return {"x": 2 * state["x"]}

    graph = langgraph.StateGraph(State).add_node(double).add_edge(START, "double")
    assert graph.compile().invoke({"x": 2}) == {"x": 4}


async def test_the_type_of_a_nodes_writes_names_no_destination():
    def answer(state) -> dict[str, JSON | Literal["yes"]]:
        return {"x": "yes"}

    def nothing(state) -> JSON | None:
        return None

    run = await build("S>a a>b", schema=dict, nodes={"a": answer, "b": nothing}).compile().run({})
    assert run.state == {"x": "yes"}


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Log[int], [1], ["1"]),
        (Tree[int], [1, [[2]]], [1, [["2"]]]),
        (Endless[int], [{1}], [1]),
        (JSON, [{"a": 1}], [{"a": "1"}]),
        (Scores, {"name": "a", "points": 1}, {"name": "a", "points": "1"}),
        (Optional[int], [None], None),
        (Forking[int], {"a": {1}}, {"a": 1}),
        (Row[int, str], (1, "a"), [1, "a"]),
        (Table[str], {"a": 1}, {"a": "1"}),
        (Pages[int], [Page[int](item=1)], [{"item": 1}]),
        (Literal[Yes, "no"], "yes", "maybe"),
        (MoreScores, {"name": "a", "points": 1}, {"name": "a", "points": "1"}),
        (Closed, {"name": "a"}, {"name": "a", "points": 1}),
        (Box[int], {"item": 1, "others": [{"item": 2}]}, {"item": 1, "others": [{"item": "2"}]}),
        (int | UNSET, UNSET, "1"),
        (frozendict[str, int], frozendict(a=1), frozendict(a="1")),
    ],
)
async def test_a_write_is_held_to_its_type(hint, good, bad):
    assert (await writing(hint, good).compile().run({})).state == {"x": good}
    await failure(writing(hint, bad).compile(), BadWrite)


async def test_an_answer_may_have_the_extra_items_of_its_type(store):
    app = build("S>a", schema=dict, nodes={"a": lambda state, ctx: {"x": ctx.ask("?", type=Scores)}})
    app, answer = app.compile(store=store), {"name": "a", "points": 1}
    assert (await app.resume((await app.run({})).id, answer=answer)).state == {"x": answer}


async def test_the_arguments_of_an_alias_name_classes_to_store(store):
    app = writing(Row[int, Point], (1, Point(1))).compile(store=store)
    assert (await app.get((await app.run({})).id)).state == {"x": (1, Point(1))}


async def test_a_reducer_is_found_behind_aliases():
    assert (await writing(MaybeLog | None, [2]).compile().run({"x": [1]})).state == {"x": [1, 2]}


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Log[Annotated[str, Secret]], ["hunter2"]),
        (Row[int, Annotated[str, Secret]], (1, "hunter2")),
        (Account, {"key": "hunter2", "balance": 1}),
        (Vault, {"item": "hunter2"}),
    ],
)
async def test_a_secret_is_found_wherever_it_is_marked(hint, value):
    run = await writing(hint, value).compile().run({})
    assert run.redactor.value(run.state) == {"x": "[secret]"}


async def test_a_secret_that_is_sent_in_a_frozendict_is_masked_in_the_stored_run(store):
    class State(TypedDict, total=False):
        token: Annotated[str, Secret]
        note: str

    nodes = {"a": lambda sent: {"note": f"used {sent['token']}"}}
    routes = {"S": lambda state: Send("a", frozendict(token="hunter2"))}
    app = build("S?a", routes, schema=State, nodes=nodes).compile(store=store)
    run = await app.get((await app.run({})).id)
    assert run.redactor.value(run.state) == {"note": "used [secret]"}
