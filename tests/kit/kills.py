"""Worker processes to be killed, and the graphs that they run.

A worker reports over a pipe as it goes, so what it did is known without trusting its store. Each node logs its step's
id, so the log that a step sees names all the steps that led to it.
"""

import asyncio
import functools
import logging
import multiprocessing
import multiprocessing.forkserver
import os
import random
import signal
import threading
import time
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

from fanin import SQLiteStore, merge
from fanin.events import StepEnded, StepStarted
from fanin.nodes import write
from fanin.stores.sql import Database
from kit import bank
from kit.graphs import Log, build

PATIENCE = 60
LAPS, TICKS = 3, 45


class Witness:
    """The `deps` of a run. `report` takes ("started", step id, the steps known to have ended) and the like."""

    def __init__(self, report, port=None):
        self.report = report
        self.port = port

    async def work(self, step_id):
        pass


async def step(state, item=None, *, ctx):
    ctx.deps.report(("started", ctx.step_id, list(state["log"])))
    await ctx.deps.work(ctx.step_id)
    return {"log": [ctx.step_id]}


def plain(text, **options):
    """A graph in the notation of `build`, all of whose nodes are `step`."""
    names = set(text.translate(str.maketrans(">,+", "   ")).split()) - {"S"}
    return build(text, nodes=dict.fromkeys(names, step), options=options)


class Ledger(Log, total=False):
    name: str
    payments: Annotated[dict[str, str], merge]
    transfer: dict[str, Any]


class Payment(Log, total=False):
    name: str
    payments: Annotated[dict[str, str], merge]
    idempotency_key: str
    write_status: str
    external_operation_id: str | None


def visits(state, node):
    return sum(step_id.startswith(f"{node}#") for step_id in state["log"])


def payroll():
    """A loop around a map, a sync node and a mapped subgraph that pays; a loop long enough for a mark; one more write.

    A write leads to `receipt` if it is confirmed, and otherwise to `review`.
    """

    def call(method, key, ctx):
        ctx.deps.report(("started", ctx.step_id, []))
        return bank.request(ctx.deps.port, method, key)

    def audit(state, ctx):
        ctx.deps.report(("started", ctx.step_id, list(state["log"])))
        time.sleep(0.002)
        return {"log": [ctx.step_id]}

    async def note(state, ctx):
        outcome = state.get("transfer", state)
        result = outcome["external_operation_id"] if ctx.node == "receipt" else outcome["write_status"]
        return await step(state, ctx=ctx) | {"payments": {outcome["idempotency_key"]: result}}

    def accounts(state):
        return [{"name": f"{state['name']}-{visits(state, 'plan')}{account}"} for account in "ab"]

    send = write(
        lambda arguments, key, ctx: call("POST", key, ctx),
        operation="pay",
        key="name",
        arguments=["name"],
        lookup=lambda key, ctx: call("GET", key, ctx),
        otherwise="review",
    )
    paying = {"send": send, "receipt": note, "review": note}
    pay = build("S>prepare prepare>send send>receipt", schema=Payment, nodes={"prepare": step, **paying})
    return build(
        "S>plan plan>price,audit,pay price+audit+pay>tally tally?plan,tick tick?tick,send send>receipt",
        {
            "tally": lambda state: "plan" if visits(state, "plan") < LAPS else "tick",
            "tick": lambda state: "tick" if visits(state, "tick") < TICKS else "send",
        },
        schema=Ledger,
        nodes={
            **dict.fromkeys(["plan", "price", "tally", "tick"], step),
            "audit": audit,
            "pay": pay.compile(),
            **paying,
        },
        options={"price": {"each": "items"}, "pay": {"each": accounts}, "send": {"namespace": "transfer"}},
    )


class _WatchedStore(SQLiteStore):
    committing = False

    async def commit(self, changes):
        self.committing = True
        try:
            await super().commit(changes)
        finally:
            self.committing = False


class _Job(Witness):
    """What a worker does with the run "r". `how` is "run", "stream", "resume" or "recover".

    The step `hang` waits for `after` others to return and reports "hanging". With `fork`, it first leaves a child.
    Told "go", it returns; told "die in commit", it returns and the worker is killed inside its next commit.
    """

    def __init__(self, pipe, graph, path, *, how="run", input=None, thread=None, port=None, **hanging):
        super().__init__(self._send, port)
        self.pipe, self.graph, self.store = pipe, graph, _WatchedStore(path)
        self.how, self.input, self.thread = how, input or {}, thread
        self.hang, self.after, self.fork = hanging.get("hang"), hanging.get("after", 0), hanging.get("fork")
        self.returned = 0
        self.lock = threading.Lock()

    def _send(self, report):
        with self.lock:
            self.pipe.send(report)

    async def main(self):
        self.report(("opening",))
        async with self.store:
            run = await self._run(self.graph().compile(store=self.store))
            self.report(("result", run.status, run.state, run.path))

    async def _run(self, app):
        if self.how == "run":
            return await app.run(self.input, run_id="r", thread=self.thread, deps=self)
        if self.how == "resume":
            return await app.resume("r", deps=self)
        if self.how == "recover":
            (run,) = await app.recover(deps=self)
            return run
        async with app.stream(self.input, run_id="r", deps=self) as events:
            async for event in events:
                if type(event) is StepEnded and event.status == "done":
                    self.report(("ended", event.step_id))
                elif type(event) is StepStarted and event.node == "send":  # It may have no need to call the bank.
                    self.report(("started", event.step_id, []))
        return events.run

    async def work(self, step_id):
        if step_id == self.hang:
            await self._hang()
        elif self.hang is None and not step_id.startswith("tick"):
            await asyncio.sleep(random.uniform(0, 0.002))
        self.returned += 1

    async def _hang(self):
        while self.returned < self.after:
            await asyncio.sleep(0)
        await asyncio.sleep(0.02)
        while self.store.committing:  # A slow disk gets more time. An engine that puts its commits off does not.
            await asyncio.sleep(0.001)
        if self.fork:
            self._leave_child()
        self.report(("hanging",))
        if await asyncio.to_thread(self.pipe.recv) == "die in commit":
            Database.commit = lambda database, changes: os.kill(os.getpid(), signal.SIGKILL)

    def _leave_child(self):
        """The child answers once the worker is dead, and ends when the test closes the pipe."""
        parent_gone, parent_here = os.pipe()
        if os.fork() == 0:
            try:
                os.close(parent_here)
                os.read(parent_gone, 1)
                while True:
                    self.pipe.send(("child", self.pipe.recv()))
            finally:
                os._exit(0)


def _work(*args, **options):
    logging.getLogger("fanin").setLevel(logging.ERROR)
    asyncio.run(_Job(*args, **options).main())


@functools.cache
def _forking():
    """Workers are forked from a server that has done their imports, so one starts in milliseconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "encodings.idna", "fanin.stores.sqlite_file", __name__])
    # Some versions of Python don't pass sys.path on to the server.
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths)):
        multiprocessing.forkserver.ensure_running()
    return context


class Worker:
    """A process that does a `_Job`. `reports` are those that have been read so far."""

    def __init__(self, graph, path, **options):
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = _forking().Process(target=_work, args=(theirs, graph, path), kwargs=options)
        self.process.start()
        theirs.close()
        self.reports = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.pipe.close()
        self.process.close()

    def until(self, *beginning):
        """Read up to a report that begins so, or else to the result, and give it."""
        while True:
            assert self.pipe.poll(PATIENCE), f"the worker never reported {beginning}"
            self.reports.append(report := self.pipe.recv())
            if report[: len(beginning)] == beginning or report[0] == "result":
                return report

    def kill(self):
        """Send SIGKILL, and read the reports that are left. Gives whether the worker died of it."""
        if self.process.is_alive():
            self.process.kill()
        self.process.join()
        try:
            while self.pipe.poll():
                self.reports.append(self.pipe.recv())
        except EOFError, ConnectionResetError:
            pass
        return self.process.exitcode == -signal.SIGKILL
