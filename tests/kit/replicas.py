"""Replicas of a small service, each a process with a `PostgresStore`, that can be killed or frozen."""

import asyncio
import contextlib
import json
import sys

from fanin import FaninError, PostgresStore
from fanin.nodes import write
from kit import bank
from kit.graphs import Log, build
from kit.runs import python

ARMS = ("pay1", "pay2", "pay3")


class Order(Log, total=False):
    pay1: dict
    pay2: dict
    pay3: dict


def orders(port, paid=None):
    """Three payments and a lookup in parallel, then a join. `paid(key)` is awaited before a payment's answer."""

    async def submit(arguments, key):
        payment = await asyncio.to_thread(bank.request, port, "POST", key)
        if paid is not None:
            await paid(key)
        return payment

    def pay(arm):
        return write(
            submit,
            operation="pay",
            key=lambda state: f"{state['title']}-{arm}",
            arguments=["title"],
            lookup=lambda key: bank.request(port, "GET", key),
            otherwise="review",
        )

    return build(
        "S>plan plan>look,pay1,pay2,pay3 look>ship pay1>ship pay2>ship pay3>ship",
        schema=Order,
        nodes={arm: pay(arm) for arm in ARMS} | {"review": lambda state: None},
        options={arm: {"namespace": arm} for arm in ARMS},
    )


async def serve(url, port, takeover_after, *titles):
    """Run an order for each title while recovering those of others.

    The answers to the last arm's payments are held back until a line comes in. Another line ends the replica.
    """
    released = asyncio.Event()

    async def paid(key):
        if key.endswith(ARMS[-1]):
            say("holding", key)
            await released.wait()

    async def run(title):
        try:
            say("ended", title, (await app.run({"title": title}, run_id=title)).status)
        except FaninError as error:
            say("ended", title, type(error).__name__)

    async with PostgresStore(url, takeover_after=float(takeover_after)) as store, asyncio.TaskGroup() as tasks:
        app = orders(int(port), paid).compile(store=store)
        tasks.create_task(app.recover(every=0.05))
        for title in titles:
            tasks.create_task(run(title))
        await asyncio.to_thread(sys.stdin.readline)
        released.set()
        await asyncio.to_thread(sys.stdin.readline)
        await app.drain(30)


def say(*report):
    print(json.dumps(report), flush=True)


class Replica:
    def __init__(self, process):
        self.process = process

    def tell(self):
        self.process.stdin.write(b"\n")

    async def reports(self, kind, count):
        found = []
        async with asyncio.timeout(60):
            while len(found) < count:
                first, *rest = json.loads(await self.process.stdout.readline())
                found += [rest] if first == kind else []
        return found


@contextlib.asynccontextmanager
async def started(*args, code="import asyncio, kit.replicas as r; asyncio.run(r.serve(*sys.argv[1:]))"):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*python(code, *args), stdin=pipe, stdout=pipe)
    try:
        yield Replica(process)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
