"""Whatever has happened to a store's bytes, only fanin's own errors come out."""

import contextlib
import random
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from fanin import FaninError, MemoryStore, SQLiteStore, Wait
from kit.graphs import build
from kit.runs import forever, returns


def application(store):
    async def asks(state, ctx):
        await ctx.call("tool", len, "text")
        return {"title": ctx.ask({"when": datetime(2027, 1, 2, tzinfo=UTC), "sum": (Decimal(1), 2**70)}, type=str)}

    nodes = {"m": lambda state, item: {"log": ["item"]}, "sub": build("S>p p>q", nodes={"q": asks}).compile()}
    nodes |= {"x": forever, "y": returns(None)}
    options = {"m": {"each": lambda state: [1, {2}]}, "j": {"wait": Wait(first=1)}}
    return build("S>m m>x,y x+y>j j>sub sub>z", nodes=nodes, options=options).compile(store=store)


async def use(app, store):
    """Gives how many of the calls were refused."""

    async def show(reader):
        run = await reader.get("r")
        run.redactor.value(run.record())
        for question in run.questions:
            assert question.handoff.path == run.path
        for step in run.steps:
            await reader.state_at("r", step.id)

    refused = 0
    for call in (lambda: show(app), lambda: show(store), store.runs, lambda: app.resume("r", answer="a", timeout=0.2)):
        try:
            await call()
        except FaninError:
            refused += 1
    return refused


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), 0, 1, 0x90, 0x80, 0xC0, 0xC3, 0x31])
    return bytes(data)


@pytest.mark.parametrize(("table", "column"), [("log", "entry"), ("graphs", "shape")])
async def test_a_damaged_entry(table, column):
    rng, refused = random.Random(1), 0
    for _ in range(250):
        store = MemoryStore()
        app = application(store)
        await app.run({"items": [1]}, run_id="r")
        execute = store._database.execute
        row, data = rng.choice(execute(f"SELECT rowid, {column} FROM {table}").fetchall())
        execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (damaged(data, rng), row))
        refused += await use(app, store)
    assert refused > 100


async def test_a_damaged_file(tmp_path):
    async with SQLiteStore(tmp_path / "whole.db") as store:
        await application(store).run({}, run_id="r")
    whole, rng, refused = (tmp_path / "whole.db").read_bytes(), random.Random(1), 0
    used = [place for place, byte in enumerate(whole) if byte]
    for number in range(60):
        data = bytearray(whole[: rng.randrange(len(whole))] if number < 5 else whole)
        for place in rng.sample(used, 4):
            with contextlib.suppress(IndexError):
                data[place] = rng.randrange(256)
        (tmp_path / f"{number}.db").write_bytes(data)
        try:
            async with SQLiteStore(tmp_path / f"{number}.db") as store:
                refused += await use(application(store), store)
        except FaninError:
            refused += 1
    assert refused > 10


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere memory cannot be capped")
def test_a_damaged_value_takes_little_time_and_memory():
    script = Path(__file__).with_name("damaged_values.py")
    done = subprocess.run([sys.executable, script, "20000"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    read, refused = map(int, done.stdout.split())
    assert min(read, refused) > 1000
