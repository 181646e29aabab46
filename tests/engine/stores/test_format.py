"""A store that an earlier fanin wrote must keep working. format_1.py made the file, and has its graphs."""

import importlib.util
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import get_args

import pytest
from msgspec import msgpack

from fanin import KeyReused, SQLiteStore, Usage
from fanin.nodes import write
from fanin.stores.entries import Entry
from kit.graphs import build
from kit.runs import failure

HERE = Path(__file__).parent
_spec = importlib.util.spec_from_file_location("format_1", HERE / "format_1.py")
made = sys.modules["format_1"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(made)

STATUSES = {"done": "done", "paused": "paused", "fork": "paused"}
STATUSES |= dict.fromkeys(["crashed", "crashed-paying", "crashed-late"], "running")
STATUSES |= {f"turn-{turn}": "done" for turn in range(1, 7)}
PACKED = ["taken", "fast#1", "first#1", "notify#1[0]", "pick#1[0]", "pick#1[1]", "pack#1/wrap#1", "pack#1/label#1"]
PATH = ["take", "fast", "first", "notify", "pick", "pack", "approve", "pay"]


@pytest.fixture
def path(tmp_path):
    return shutil.copy(HERE / "format_1.sqlite", tmp_path / "runs.db")


@pytest.fixture
async def store(path):
    async with SQLiteStore(path) as store:
        yield store


@pytest.fixture
def world():
    return made.World()


def rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def paid(order, *more):
    """The state of an order that was approved and paid."""
    return {
        "order": order,
        "log": [*PACKED, *more, "9.90 True"],
        "highest": 2,
        "values": made.VALUES,
        "instances": made.INSTANCES,
        "idempotency_key": order,
        "write_status": "confirmed",
        "external_operation_id": f"paid-{order}",
    }


def test_the_file_is_format_1_and_uses_every_table_and_kind_of_entry(path):
    assert rows(path, "SELECT * FROM pragma_user_version, pragma_integrity_check") == [(1, "ok")]
    for (table,) in rows(path, "SELECT name FROM sqlite_master WHERE type = 'table'"):
        assert rows(path, f"SELECT * FROM {table}"), table
    assert {msgpack.decode(entry)[0] for (entry,) in rows(path, "SELECT entry FROM log")} == set(range(12))


def test_the_page_on_the_format_gives_every_column_and_every_field_of_an_entry(tmp_path):
    page = (HERE.parents[2] / "docs" / "format.md").read_text(encoding="utf-8")
    with SQLiteStore(path := tmp_path / "new.db"):
        pass
    for (table,) in rows(path, "SELECT name FROM sqlite_master WHERE type = 'table'"):
        columns = ", ".join(name for (name,) in rows(path, f"SELECT name FROM pragma_table_info('{table}')"))
        assert f"| `{table}` | `{columns}` |" in page
    assert re.findall(r"^\| (\d+) \| (\w+) \| `(.*?)` \|", page, re.MULTILINE) == [
        (str(kind.__struct_config__.tag), kind.__name__, ", ".join(kind.__struct_fields__))
        for kind in sorted(get_args(Entry), key=lambda kind: kind.__struct_config__.tag)
    ]


async def test_it_opens_whole_without_code(store):
    assert {info.id: info.status for info in await store.runs()} == STATUSES
    assert {run_id: (await store.get(run_id)).record()["status"] for run_id in STATUSES} == STATUSES
    run = await store.get("done")
    instances = [{"name": "Ada", "tier": "gold"}, {"x": 1, "y": 2}, {"city": "Oslo", "floor": 0}]
    assert (run.path, run.state) == (PATH, paid("O-1") | {"instances": instances, "highest": [2, 1]})
    assert (await store.state_at("done", "pack#1/wrap#1"))["log"] == PACKED[:-1]
    assert [(q.run_id, q.value, q.suggestion) for q in await store.questions(assignee="billing")] == [
        (run_id, {"pay": Decimal("9.90")}, "yes") for run_id in ("fork", "paused")
    ]
    assert (await store.get("turn-6")).state["log"][::2] == list("123456")


async def test_it_opens_whole_with_code(store):
    run = await made.orders(store).get("done")
    assert (run.path, run.state, run.usage) == (PATH, paid("O-1"), Usage(3, 4, 0.5))
    # Equality overlooks a set for a frozenset, a fold and the zeros of a Decimal.
    assert repr([run.state["values"], run.state["instances"]]) == repr([made.VALUES, made.INSTANCES])
    steps = {step.id: step for step in run.steps}
    assert (steps["take#1"].attempts, steps["slow#1"].status) == (2, "cancelled")
    calls = [(call.tool, call.status) for step in run.steps for call in step.tool_calls]
    assert calls == [("quote", "done"), ("pay", "confirmed")]


async def test_its_paused_run_takes_an_answer_and_repeats_no_call(store, world):
    run = await made.orders(store).resume("paused", answer=True, deps=world)
    assert (run.state, world) == (paid("O-2"), made.World(paid=["O-2"]))


async def test_its_fork_goes_on_and_does_not_send_the_confirmed_key_again(store, world):
    run = await made.orders(store).resume("fork", answer=True, deps=world)
    assert (run.state, world.paid) == (paid("O-1", "gift", "wrap"), [])


async def test_its_confirmed_key_still_refuses_other_arguments(store, world):
    pay = write(made.pay, operation="pay", key="order", arguments=lambda state: 1, lookup=None, otherwise="check")
    graph = build("S>pay", schema=made.Order, nodes={"pay": pay, "check": made.step})
    await failure(graph.compile(store=store), KeyReused, {"order": "O-1"}, deps=world)


async def test_its_crashed_runs_are_recovered_at_the_step_that_was_cut_off(store, world):
    app = made.orders(store)
    crashed, paying = await app.recover(deps=world)
    assert (sorted(world.steps), world.paid) == (["check#1", "pack#1/label#1"], [])
    assert (paying.status, paying.state["write_status"], crashed.status) == ("done", "unknown", "paused")
    assert (await app.resume("crashed", answer=True, deps=world)).state == paid("O-3")


async def test_its_long_run_resumes_from_its_mark(store, world):
    app = made.counter(store)
    assert (await store.load("crashed-late", app.stored().graph.digest)).mark is not None
    run = await app.resume("crashed-late", deps=world)
    assert (run.state["laps"], len(run.path), world.steps) == (60, 60, [f"lap#{lap}" for lap in range(56, 61)])


async def test_its_thread_goes_on(store, world):
    run = await made.chat(store).run({"log": ["7"]}, thread="T", deps=world)
    assert run.state["log"] == [part for turn in "1234567" for part in (turn, "reply#1")]
