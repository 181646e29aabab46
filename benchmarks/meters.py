"""A meter runs in the worker's process, and yields one sample each time it is asked."""

import asyncio
import gc
import itertools
import json
import resource
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks.cases import Builder, Case, Setup, WrongResult, check

ROUND_SECONDS = 0.1
TICK_SECONDS = 0.001
GROWTH_BATCHES = 1000
LOAD_SECONDS = 5
LOAD_REQUESTS_A_CLIENT = 25

Gauge = Callable[[Callable[[], Awaitable[None]]], Awaitable[float]]
"""Does some work and returns the seconds that it measured."""


async def duration(work: Callable[[], Awaitable[None]]) -> float:
    start = perf_counter()
    await work()
    return perf_counter() - start


async def worst_stall(work: Callable[[], Awaitable[None]]) -> float:
    """The most by which a timer beside the work was late: what another request on this loop would have waited."""
    worst, working = 0.0, True

    async def tick() -> None:
        nonlocal worst
        while working:
            due = perf_counter() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            worst = max(worst, perf_counter() - due)

    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)  # The first timer must be set before the work can block it.
    try:
        await work()
    finally:
        working = False
        await ticker
    return worst


@asynccontextmanager
async def built(
    builder: Builder, case: Case, folder: Path, gauge: Gauge = duration
) -> AsyncIterator[Callable[[], Awaitable[float]]]:
    """Give a function that does the case once, checks every result and returns what `gauge` measured of the runs."""
    async with AsyncExitStack() as stack:
        database = folder / "runs.db" if case.mode == "sqlite" else None
        run = await builder(case, Setup(database, stack, case.mode == "postgres"))
        unused = itertools.count()

        async def once() -> float:
            numbers = list(itertools.islice(unused, case.runs))
            states = []

            async def work() -> None:
                states.extend([await run(numbers[0])] if case.runs == 1 else await asyncio.gather(*map(run, numbers)))

            seconds = await gauge(work)
            for number, state in zip(numbers, states, strict=True):
                check(case, number, state)
            return seconds

        yield once


async def one_round(once: Callable[[], Awaitable[float]]) -> float:
    """A short case is repeated to fill the round. The mean keeps the garbage collector's share in the figure."""
    gc.collect()
    end = perf_counter() + ROUND_SECONDS
    times = [await once()]
    while perf_counter() < end:
        times.append(await once())
    return sum(times) / len(times) * 1e3


async def time(builder: Builder, case: Case, folder: Path, gauge: Gauge = duration) -> AsyncGenerator[float]:
    """Milliseconds. The first sample is the warm-up, which is kept small because some peers take seconds a run."""
    small = replace(case, size=min(case.size, 100), runs=min(case.runs, 20))
    (folder / "warm-up").mkdir()
    async with built(builder, case, folder, gauge) as once:
        if small == case:
            warm_up = await one_round(once)
        else:
            async with built(builder, small, folder / "warm-up", gauge) as once_small:
                warm_up = await one_round(once_small)
        yield warm_up
        while True:
            yield await one_round(once)


async def part(builder: Builder, case: Case, folder: Path) -> AsyncGenerator[float]:
    """Milliseconds of a part of a run, which the run times itself and gives as `seconds`."""
    async with AsyncExitStack() as stack:
        run = await builder(case, Setup(folder / "runs.db", stack))
        for number in itertools.count():
            gc.collect()
            state = await run(number)
            check(case, number, state)
            yield state["seconds"] * 1e3


async def disk(builder: Builder, case: Case, folder: Path) -> AsyncGenerator[float]:
    """Megabytes of files that the case leaves once its store is closed."""
    async with built(builder, case, folder) as once:
        await once()
    yield sum(file.stat().st_size for file in folder.iterdir()) / 1e6


async def memory(builder: Builder, case: Case, folder: Path) -> AsyncGenerator[float]:
    """Peak resident megabytes of a process that imports the library and does the case once."""
    async with built(builder, case, folder) as once:
        await once()
    yield peak_megabytes()


async def growth(builder: Builder, case: Case, folder: Path) -> AsyncGenerator[float]:
    """Megabytes that the peak gains while the case is done 1,000 times, after 100 times in which caches fill."""
    peaks = []
    async with built(builder, case, folder) as once:
        for batches in (GROWTH_BATCHES // 10, GROWTH_BATCHES):
            for _ in range(batches):
                await once()
            peaks.append(peak_megabytes())
    yield peaks[1] - peaks[0]


def peak_megabytes() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Linux carries ru_maxrss over from the parent process, which has imported every library.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def requests(builder: Builder, case: Case, folder: Path) -> AsyncGenerator[dict[str, float]]:
    """Requests a second, with latencies, that the service answers. The warm-up is one request from each client."""
    from benchmarks.service import serving

    async with AsyncExitStack() as stack:
        port = await stack.enter_async_context(serving(await builder(case, Setup(folder / "runs.db", stack))))
        for each in itertools.chain([1], itertools.repeat(LOAD_REQUESTS_A_CLIENT)):
            gc.collect()
            clients = await asyncio.create_subprocess_exec(
                *(
                    sys.executable,
                    "-m",
                    "benchmarks.load",
                    *map(str, (port, case.runs, case.runs * each, LOAD_SECONDS)),
                ),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
            figures, complaint = await clients.communicate()
            if clients.returncode:
                raise WrongResult(complaint.decode().strip().rpartition("\n")[2])
            yield json.loads(figures)


METERS = {
    "time": time,
    "stall": partial(time, gauge=worst_stall),
    "part": part,
    "disk": disk,
    "memory": memory,
    "growth": growth,
    "requests": requests,
}
