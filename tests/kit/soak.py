"""The example service among lookups that fail and customers who leave, cancel and try again.

Each ticket has a customer and an order of its own, so a second write to either is a duplicate, whatever its key.
"""

import asyncio
import itertools
import json
import random
import resource
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2

from fanin.examples.support_ticket import LocalDesk

from .services import free_ports, running

CUSTOMERS_AT_ONCE = 10
TICKETS_A_ROUND = 30


class FlakyDesk(LocalDesk):
    """One call in twenty fails, and one write in ten is made and then loses its answer."""

    def __init__(self, seed):
        super().__init__()
        self.chance = random.Random(seed)
        self.failures = 0

    async def find_device(self, customer_id, text):
        return await super().find_device("C-1001", text)

    async def find_order(self, order_id):
        order = await super().find_order("O-2002" if int(order_id[-1]) % 2 else "O-2001")  # The first needs a person.
        return order | {"id": order_id, "customer_id": order_id.replace("O", "C")}

    async def _simulate(self, call):
        await asyncio.sleep(self.chance.uniform(0, 0.01))
        self._fail(0.05)

    async def _write(self, call, sent):
        receipt = await super()._write(call, sent)
        await asyncio.sleep(self.chance.uniform(0, 0.02))
        self._fail(0.1)
        return receipt

    def _fail(self, odds):
        if self.chance.random() < odds:
            self.failures += 1
            raise ConnectionError


class Soak(ExitStack):
    """Runs the service, puts tickets to it, and notes what it acknowledges, and when."""

    def __init__(self, database, lookups, seed):
        super().__init__()
        [port] = free_ports(1)
        self.command = [sys.executable, "-uP", Path(__file__).with_name("watched.py"), "--port", str(port)]
        self.command += ["--db", database, "--lookups", lookups, "--recover", "1"]
        self.url = f"http://127.0.0.1:{port}"
        self.seed = seed
        self.numbers = itertools.count(100_000)
        self.happened = Counter()
        self.steps = {}
        """When it was first said to be done, by ticket and step."""
        self.results = {}
        """The last status that the customer was given, and when, by ticket."""

    def start(self):
        self.process = self.enter_context(running(self.command, self.ask))

    def ask(self, path="/tasks"):
        with suppress(httpx2.ConnectError):
            return httpx2.get(self.url + path, trust_env=False, timeout=60).raise_for_status().json()

    async def round(self, *, kill):
        """Some tickets, in the midst of which the disk is full for a spell, and then perhaps the service is killed."""
        numbers = itertools.islice(self.numbers, TICKETS_A_ROUND)

        async def customers():
            for number in numbers:
                await self.customer(number)

        async with (
            httpx2.AsyncClient(base_url=self.url, trust_env=False, timeout=60) as self.http,
            asyncio.TaskGroup() as group,
        ):
            for _ in range(CUSTOMERS_AT_ONCE):
                group.create_task(customers())
            await self.after(5, "tickets")
            await self.fill_the_disk()
            if kill:
                await self.after(2, "tickets")
                self.process.kill()
                self.close()
                self.happened["kills"] += 1
                await asyncio.to_thread(self.start)

    async def fill_the_disk(self):
        before = resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
        await self.after(5, "errors")
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, before)
        self.happened["full disks"] += 1

    async def after(self, count, what):
        goal = self.happened[what] + count
        async with asyncio.timeout(60):
            while self.happened[what] < goal:
                await asyncio.sleep(0.002)

    async def customer(self, number):
        """Most go on until they have a result. The others leave their ticket to `recover`."""
        chance = random.Random(f"{self.seed}/{number}")
        text = chance.choice(["I cannot log in", f"Please refund order O-{number}"])
        ticket = {"id": f"T-{number}", "customer_id": f"C-{number}", "text": text}
        patient = chance.random() < 0.8
        while True:
            with suppress(httpx2.TransportError):
                await chance.choice([self.post, self.stream])(ticket, chance)
            if ticket["id"] in self.results or not patient:
                break
            await asyncio.sleep(0.05)
        self.happened["tickets"] += 1

    async def post(self, ticket, chance):
        try:
            async with asyncio.timeout(chance.uniform(0, 0.1) if chance.random() < 0.2 else None):
                result = (await self.http.post("/tickets", json=ticket)).json()
        except TimeoutError:
            self.happened["disconnects"] += 1
        else:
            await self.read(ticket, result, chance)

    async def stream(self, ticket, chance):
        whim, events_left = chance.choice(["leave", "cancel", None]), chance.randint(1, 12)
        async with self.http.stream("POST", "/tickets/stream", json=ticket) as response:
            if response.is_error:
                await self.read(ticket, json.loads(await response.aread()), chance)
                return
            async for line in response.aiter_lines():
                if not line.startswith("data: "):
                    continue
                event = json.loads(line.removeprefix("data: "))
                events_left -= 1
                if event["type"] == "StepEnded" and event["status"] == "done":
                    self.steps.setdefault((ticket["id"], event["step_id"]), time.time())
                if event["type"] == "result":
                    await self.read(ticket, event, chance)
                elif (whim, events_left) == ("cancel", 0):
                    await self.read(ticket, (await self.http.post(f"/tickets/{ticket['id']}/cancel")).json(), chance)
                    break
                elif (whim, events_left) == ("leave", 0):
                    self.happened["disconnects"] += 1
                    break

    async def read(self, ticket, result, chance):
        status = result.get("status")
        if status == "paused" and "refund" in ticket["text"] and chance.random() < 0.7:
            answer = {"question_id": result["question_id"], "answer": {"action": "refund"}}
            self.happened["answers"] += 1
            status = (await self.http.post(f"/tickets/{ticket['id']}/answer", json=answer)).json().get("status")
        if status in ("done", "paused", "cancelled"):
            self.results[ticket["id"]] = status, time.time()
        else:
            self.happened["errors"] += 1
