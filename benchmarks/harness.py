"""Measures one row: a process for each library, variant and case, and only one of them at work at a time."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.cases import Case
from benchmarks.libraries import PEERS, Library, builders
from benchmarks.rows import Row

ROOT = Path(__file__).parent.parent
TELEMETRY_PREFIXES = ("OTEL_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_")
TELEMETRY_OFF = {"LANGSMITH_TRACING": "false", "ENABLE_INSTRUMENTATION": "false"}


@dataclass(frozen=True)
class Options:
    output: Path
    rounds: int = 5
    budget: float = 2
    """Seconds of timed rounds after which a peer that is not the fastest stops."""


@dataclass
class Entry:
    """One way in which one library does a row. It ends with a value or an error."""

    library: str
    variant: str = ""
    samples: dict[str, list[float]] = field(default_factory=dict)
    details: dict[str, list[float]] = field(default_factory=dict)
    """Milliseconds that came with each sample, such as a rate's latencies, by name."""
    value: float | None = None
    error: str | None = None


@dataclass
class Worker:
    entry: Entry
    case: Case
    process: asyncio.subprocess.Process
    seconds: float = 0

    @property
    def median(self) -> float:
        return median(self.entry.samples[self.case.name])

    async def sample(self, keep: bool, patience: float) -> None:
        assert self.process.stdin and self.process.stdout
        patience += 2 * self.case.latency * (self.case.size + 10)
        start = perf_counter()
        try:
            self.process.stdin.write(b"\n")
            answer = (await asyncio.wait_for(self.process.stdout.readline(), patience)).decode().strip()
        except TimeoutError:
            self.process.kill()
            answer = f"no answer in {patience:.0f} s"
        try:
            sample = json.loads(answer)
        except ValueError:
            self.entry.error = answer or f"exited with status {await self.process.wait()}"
            return
        if keep:
            details = sample if isinstance(sample, dict) else {"value": sample}
            self.entry.samples.setdefault(self.case.name, []).append(details.pop("value"))
            for name, detail in details.items():
                self.entry.details.setdefault(name, []).append(detail)
            self.seconds += perf_counter() - start


@asynccontextmanager
async def started(entry: Entry, module: str, meter: str, case: Case, output: Path) -> AsyncIterator[Worker]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(TELEMETRY_PREFIXES)}
    # Databases go beside the output because the system's temporary folder may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=output.resolve()) as folder, open(output / "workers.log", "ab") as log:
        job = {"module": module, "variant": entry.variant, "meter": meter, "case": asdict(case), "folder": folder}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.worker", json.dumps(job)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            cwd=ROOT,
            env=env | TELEMETRY_OFF,
        )
        try:
            yield Worker(entry, case, process)
        finally:
            # Every sample is in and its files are about to go, so a clean shutdown would only cost time.
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


def entries_of(name: str, library: Library, row: Row) -> list[Entry]:
    """An entry for each variant that can do all the row's cases; none if the library cannot express them."""
    try:
        first, *others = (builders(library.module, case.kind) for case in row.cases)
    except Exception as error:
        return [Entry(name, error=f"{type(error).__name__}: {error}")]
    return [Entry(name, variant) for variant in first if all(variant in other for other in others)]


async def measure(
    row: Row, libraries: Mapping[str, Library], options: Options, progress: Callable[[str, float], None]
) -> list[Entry]:
    """Measure a row, telling `progress` whose turn it is and what share of the row is done."""
    entries = [entry for name, library in libraries.items() for entry in entries_of(name, library, row)]
    async with AsyncExitStack() as stack:
        workers: list[Worker] = []
        for entry in entries:
            for case in () if entry.error else row.cases:
                module = libraries[entry.library].module
                worker = started(entry, module, row.meter, case, options.output)
                workers.append(await stack.enter_async_context(worker))
        turns = schedule(workers, range(options.rounds + 1) if row.repeats else [1])
        for done, (number, worker) in enumerate(turns):
            progress(libraries[worker.entry.library].title, done / len(turns))
            if not worker.entry.error and not sits_out(worker, workers, options.budget, row):
                await worker.sample(keep=number > 0, patience=row.patience)
    for entry in entries:
        if not entry.error:
            entry.value = row.value(*(worker.median for worker in workers if worker.entry is entry))
    return entries


def sits_out(worker: Worker, workers: list[Worker], budget: float, row: Row) -> bool:
    """Whether a peer has spent its budget and another is ahead. The figures that decide a target get every round."""
    if worker.entry.library not in PEERS or worker.seconds <= budget:
        return False
    if row.meter == "stall":  # It decides no target, and its one peer takes seconds a round.
        return True
    peers = (other for other in workers if other.entry.library in PEERS and other.case == worker.case)
    return any(peer.median < worker.median for peer in peers if peer.seconds and not peer.entry.error)


def schedule(workers: list[Worker], rounds: Sequence[int]) -> list[tuple[int, Worker]]:
    """Round 0 is the warm-up. Each round starts one worker later, so that none always goes first."""
    return [(number, workers[(number + turn) % len(workers)]) for number in rounds for turn in range(len(workers))]
