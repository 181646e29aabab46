"""fanin on Temporal, against a real server on loopback: what hosting costs, and what a second worker brings.

Run by `make bench-temporal`, which puts the tests' kit on the path. Every worker is a process of its own.
"""

import asyncio
import multiprocessing
import statistics
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import temporalio.client
import temporalio.worker
import typer
from temporalio import activity, workflow

from fanin.temporal import Client, Worker
from kit.graphs import build, logs
from kit.temporal import server

BEFORE, LOOKUPS, AFTER = ["classify"], ["device", "faq", "outages"], ["join", "verify", "reply", "submit", "finish"]
NODES = {name: logs(name) for name in BEFORE + LOOKUPS + AFTER}
SHAPE = "S>classify classify>device,faq,outages device+faq+outages>join join>verify verify>reply reply>submit"
TICKET = build(f"{SHAPE} submit>finish", nodes=NODES, name="ticket").compile()
ITEMS = 40


def burn(state: Any, item: int) -> dict[str, Any]:
    return {"log": [str(sum(number * number % 7 for number in range(2_000_000)))]}


CPU = build("S>burn", nodes={"burn": burn}, options={"burn": {"each": "items"}}, name="cpu").compile()


@activity.defn
async def step(name: str, state: dict[str, Any]) -> dict[str, Any]:
    return await NODES[name](state)


@workflow.defn(sandboxed=False)
class ByHand:
    """The ticket's nodes, each an activity, as one would write it with no graph."""

    @workflow.run
    async def run(self, state: dict[str, Any]) -> dict[str, Any]:
        for names in [BEFORE, LOOKUPS, *([name] for name in AFTER)]:
            minute = timedelta(minutes=1)
            calls = (workflow.execute_activity(step, args=[n, state], start_to_close_timeout=minute) for n in names)
            for writes in await asyncio.gather(*calls):
                state = {"log": state["log"] + writes["log"]}
        return state


def serve(address: str, kind: str, ready: Any) -> None:
    async def main() -> None:
        client = await temporalio.client.Client.connect(address)
        if kind == "by hand":
            worker: Any = temporalio.worker.Worker(client, task_queue=kind, workflows=[ByHand], activities=[step])
        else:
            # Few slots, or the first worker to ask would take all the items.
            worker = Worker(TICKET, client) if kind == "ticket" else Worker(CPU, client, slots=2)
        async with worker:
            ready.set()
            await asyncio.Event().wait()

    asyncio.run(main())


@contextmanager
def worker_process(address: str, kind: str) -> Iterator[None]:
    spawn = multiprocessing.get_context("spawn")
    ready = spawn.Event()
    process = spawn.Process(target=serve, args=(address, kind, ready))
    process.start()
    try:
        if not ready.wait(60):
            raise RuntimeError(f"The {kind} worker did not start.")
        yield
    finally:
        process.kill()
        process.join()


async def timed(run: Callable[[], Awaitable[None]], at_once: int = 1, times: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(times):
        await asyncio.gather(*(run() for _ in range(at_once)))
    return (time.perf_counter() - began) / times


async def overhead(address: str, rounds: int) -> None:
    temporal = await temporalio.client.Client.connect(address)
    client = Client(TICKET, temporal)

    async def hosted() -> None:
        assert (await client.run({})).state["log"] == list(NODES)

    async def by_hand() -> None:
        state = await temporal.execute_workflow(ByHand.run, {"log": []}, id=uuid.uuid4().hex, task_queue="by hand")
        assert state["log"] == list(NODES)

    with worker_process(address, "ticket"), worker_process(address, "by hand"):
        await timed(hosted, 5), await timed(by_hand, 5)
        for title, at_once, times in [("One ticket at a time", 1, 5), ("50 tickets at once", 50, 1)]:
            pairs = [[await timed(run, at_once, times) for run in (hosted, by_hand)] for _ in range(rounds)]
            ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
            print(f"{title}: fanin {ours * 1000:.0f} ms, by hand {theirs * 1000:.0f} ms: {ours / theirs:.2f} times")


async def scaling(address: str, rounds: int) -> None:
    client = Client(CPU, await temporalio.client.Client.connect(address))

    async def run() -> None:
        assert len((await client.run({"items": list(range(ITEMS))})).state["log"]) == ITEMS

    with worker_process(address, "cpu"):
        one = statistics.median([await timed(run) for _ in range(rounds)])
        with worker_process(address, "cpu"):
            two = statistics.median([await timed(run) for _ in range(rounds)])
    print(f"{ITEMS} CPU-bound items: one worker {one:.2f} s, two {two:.2f} s: {one / two:.2f} times as fast")


def main(rounds: int = 3) -> None:
    """Each figure is the median of its rounds."""
    with server() as address:
        asyncio.run(overhead(address, rounds))
        asyncio.run(scaling(address, rounds))


if __name__ == "__main__":
    typer.run(main)
