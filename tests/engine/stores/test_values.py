"""A value comes back with its type and content, or is refused when written."""

import dataclasses
import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanin import BadInput, BadWrite, MemoryStore, StoreError
from fanin.blocking import block_on
from kit.graphs import build
from kit.runs import failure, returns


class Colour(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: tuple


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    id: int
    colour: Colour = Colour.RED


class Customer(pydantic.BaseModel, extra="allow"):
    orders: list[Order]
    name: str = "nobody"
    _secret: int = 0


def saving(value, store, types=(Point, Customer)):
    return build("S>a", schema=dict, nodes={"a": returns({"x": value})}).compile(store=store, types=types)


async def round_trip(value, store):
    app = saving(value, store)
    return (await app.get((await app.run({})).id)).state["x"]


@pytest.mark.parametrize(
    "value",
    [
        (1, [2, (3,)]),
        {(1, 2)},
        frozenset({1}),
        b"\x00",
        bytearray(b"x"),
        [2**70, -(2**70), 2**63, -(2**63) - 1],
        [math.nan, -math.inf, -0.0, 1j],
        [Decimal("1.10"), Fraction(1, 3), UUID(int=5), Path("a/b"), range(3)],
        {1: "a", (1, 2): "b", None: "c", Colour.RED: "d"},
        [Colour.RED, Point(1, (2,)), Order(1)],
        Customer(orders=[Order(1)], more=(1,)),
        [date(2027, 1, 2), time(1, 2, tzinfo=UTC), timedelta(days=-1, microseconds=1), datetime(2027, 1, 2)],
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        datetime(2027, 1, 2, tzinfo=timezone(timedelta(hours=8), "CST")),
        {"\ud800": "\udfff", "中文": "é"},
        {"__type__": "tuple", "code": 4, "data": [3, "os", "system"]},
        [deque([1], maxlen=2), OrderedDict(a=1), Counter("aab")],
    ],
    ids=ascii,
)
async def test_a_value_comes_back_the_same(value, store):
    assert repr(await round_trip(value, store)) == repr(value)


async def test_a_model_keeps_what_was_set_its_private_attributes_and_its_parsed_times(store):
    when = pydantic.TypeAdapter(datetime).validate_python("2027-01-02T03:04:05+08:00")
    customer = Customer(orders=[], when=when)
    customer._secret = 7
    back = await round_trip(customer, store)
    assert (back, back.model_fields_set, back.when.utcoffset()) == (customer, {"orders", "when"}, timedelta(hours=8))


KEYS = st.none() | st.booleans() | st.integers() | st.text(st.characters()) | st.binary() | st.uuids() | st.dates()
VALUES = st.recursive(
    KEYS | st.floats() | st.decimals() | st.timedeltas() | st.datetimes(timezones=st.none() | st.timezones()),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(KEYS, inner)
        | st.builds(Order, inner)
        | st.sets(KEYS, max_size=1)
    ),
    max_leaves=12,
)


@given(VALUES)
def test_any_value_comes_back_the_same(value):
    assert repr(block_on(round_trip(value, MemoryStore()), "")) == repr(value)


class Text(str):
    pass


@pytest.mark.parametrize(
    "value", [object(), [Text("x")], defaultdict(list), {"a": Order(1)}, msgspec.msgpack.Ext(4, b"")]
)
async def test_what_cannot_come_back_is_refused_naming_node_and_field(value, store):
    app = saving(value, store, types=())
    error = await failure(app, BadWrite, run_id="r")
    assert "'a' wrote a value to 'x' that the store cannot save" in str(error)
    assert (await app.get("r")).status == "failed"
    with pytest.raises(BadInput, match="cannot save"):
        await app.run({"x": value})


async def test_classes_are_found_through_the_schema(store):
    class State(TypedDict):
        x: dict[str, Customer | None]

    value = {"a": Customer(orders=[Order(1)])}
    app = build("S>a", schema=State, nodes={"a": returns({"x": value})}).compile(store=store)
    assert (await app.get((await app.run({})).id)).state["x"] == value


async def test_a_class_that_is_gone_or_changed_is_a_clear_error_and_the_run_stays_intact(store):
    await saving(Order(1), store).run({}, run_id="r")
    with pytest.raises(StoreError, match=r"holds a .*Order, which neither the schema nor"):
        await saving(None, store, types=[Colour]).get("r")
    with pytest.raises(StoreError, match="the field 'id' is gone"):
        await saving(None, store, types=[dataclasses.make_dataclass("Order", ["colour"]), Colour]).get("r")
    grown = dataclasses.make_dataclass("Order", ["id", ("colour", Colour), ("note", str, "new")])
    assert (await saving(None, store, types=[grown, Colour]).get("r")).state["x"] == grown(1, Colour.RED, "new")
    assert (await saving(None, store).get("r")).state["x"] == Order(1)


async def test_classes_with_one_name_are_told_apart_or_refused(store):
    other = enum.Enum("Colour", "RED", qualname="Inner.Colour")
    app = saving([Colour.RED, other.RED], store, types=[Colour, other])
    assert (await app.get((await app.run({})).id)).state["x"] == [Colour.RED, other.RED]
    twins = [enum.Enum("Twin", "A") for _ in range(2)]
    assert "same name" in str(await failure(saving(twins[0].A, store, types=twins), BadWrite))
