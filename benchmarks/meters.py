"""A meter runs in the worker's process, and yields one sample each time it is asked."""

import asyncio
import gc
import itertools
import resource
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from benchmarks.cases import Builder, Case, Setup, check

ROUND_SECONDS = 0.1


@asynccontextmanager
async def built(builder: Builder, case: Case, folder: Path) -> AsyncIterator[Callable[[], Awaitable[float]]]:
    """Give a function that does the case once, checks every result and returns the seconds that the runs took."""
    async with AsyncExitStack() as stack:
        run = await builder(case, Setup(folder / "runs.db" if case.mode == "sqlite" else None, stack))
        unused = itertools.count()

        async def once() -> float:
            numbers = list(itertools.islice(unused, case.runs))
            start = perf_counter()
            states = [await run(numbers[0])] if case.runs == 1 else await asyncio.gather(*map(run, numbers))
            seconds = perf_counter() - start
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


async def time(builder: Builder, case: Case, folder: Path) -> AsyncGenerator[float, None]:
    """Milliseconds. The first sample is the warm-up, which is kept small because some peers take seconds a run."""
    small = replace(case, size=min(case.size, 100), runs=min(case.runs, 20))
    (folder / "warm-up").mkdir()
    async with built(builder, case, folder) as once:
        if small == case:
            warm_up = await one_round(once)
        else:
            async with built(builder, small, folder / "warm-up") as once_small:
                warm_up = await one_round(once_small)
        yield warm_up
        while True:
            yield await one_round(once)


async def disk(builder: Builder, case: Case, folder: Path) -> AsyncGenerator[float, None]:
    """Megabytes of files that the case leaves once its store is closed."""
    async with built(builder, case, folder) as once:
        await once()
    yield sum(file.stat().st_size for file in folder.iterdir()) / 1e6


async def memory(builder: Builder, case: Case, folder: Path) -> AsyncGenerator[float, None]:
    """Peak resident megabytes of a process that imports the library and does the case once."""
    async with built(builder, case, folder) as once:
        await once()
    if sys.platform == "linux":
        # Linux carries ru_maxrss over from the parent process, which has imported every library.
        status = Path("/proc/self/status").read_text()
        yield int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    else:
        yield resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


METERS = {"time": time, "disk": disk, "memory": memory}
