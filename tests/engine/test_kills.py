"""Real processes, killed with SIGKILL. `make test-kills` sets KILLS to 1,000, and KILL_SEED chooses other moments."""

import itertools
import os
import random
import re
import shutil
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from functools import partial

import pytest

from fanin import RunBusy, SQLiteStore
from fanin.blocking import block_on
from fanin.stores import sqlite_file
from kit.bank import Bank, request
from kit.kills import LAPS, Witness, Worker, payroll, plain

KILLS = int(os.environ.get("KILLS", "12"))
SEED = os.environ.get("KILL_SEED", "1")


def started(reports):
    return [report[1] for report in reports if report[0] == "started"]


def ended(reports):
    """The steps whose end was streamed, or whose successor was seen to start."""
    streamed = {report[1] for report in reports if report[0] == "ended"}
    return streamed.union(*(report[2] for report in reports if report[0] == "started"))


class Remains:
    """What a worker left on disk. It is read from a copy, so that the next worker is the first to open the original."""

    def __init__(self, path):
        copy = path.with_name("copy.db")
        for suffix in ("", "-wal"):
            if os.path.exists(f"{path}{suffix}"):
                shutil.copy(f"{path}{suffix}", f"{copy}{suffix}")
        with closing(sqlite3.connect(copy)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            self.in_doubt = {key for (key,) in database.execute("SELECT key FROM writes WHERE status = 'unknown'")}
            self.marked = bool(database.execute("SELECT 1 FROM marks").fetchall())
        with SQLiteStore(copy) as store:
            run = block_on(store.get("r"), "")
        self.status = run.status
        self.committed = {step.id for step in run.steps if step.status == "done"}


class Trial:
    """One run of the payroll, by one worker after another."""

    def __init__(self, folder, name, bank):
        self.folder = folder / name
        self.folder.mkdir()
        self.name, self.bank = name, bank
        self.reports = []
        self.remains = None
        self.in_doubt = set()

    def worker(self, how):
        given = {"name": self.name, "items": [1, 2, 3, 4]}
        return Worker(payroll, self.folder / "runs.db", how=how, input=given, port=self.bank.port)

    def ways(self):
        crashed = self.remains and self.remains.status == "running"
        return ["run", "stream", "resume", "recover"] if crashed else ["run", "stream"]

    def kill(self, how, step_id, delay):
        """Kill a worker `delay` seconds after a step starts, or if that is past, after it begins to take over.

        Gives the worker's reports if the kill left the run unfinished.
        """
        with self.worker(how) as worker:
            worker.until(*(["opening"] if step_id in started(self.reports) else ["started", step_id]))
            time.sleep(delay)
            killed = worker.kill()
        self._check_steps(worker.reports)
        assert killed or self.remains.status == "done"
        return worker.reports if self.remains.status == "running" else None

    def finish(self, how):
        with self.worker(how) as worker:
            _, status, state, path = worker.until("result")
            worker.process.join()
        self._check_steps(worker.reports)
        assert status == self.remains.status == "done"
        return state, path

    def _check_steps(self, reports):
        before = ended(self.reports) | (self.remains.committed if self.remains else set())
        assert not before.intersection(started(reports)), f"{self.name}: steps that had ended ran again"
        self.reports += reports
        self.remains = Remains(self.folder / "runs.db")
        assert not (before | ended(reports)) - self.remains.committed, f"{self.name}: steps that had ended are lost"
        if self.remains.status == "running":
            self.in_doubt |= self.remains.in_doubt

    def expected(self, whole, unknown):
        """The state and path of the unbroken run `whole`, had it had this name and these writes gone to review."""
        state, path = whole
        log, payments = list(state["log"]), {}
        transfer = {"idempotency_key": self.name, "write_status": "confirmed"}
        places = {f"-{lap}{'ab'[item]}": f"pay#{lap}[{item}]/" for lap in range(1, LAPS + 1) for item in (0, 1)}
        for suffix, prefix in (places | {"": ""}).items():
            key = self.name + suffix
            payments[key] = "unknown" if key in unknown else f"{key}/1"
            if key in unknown:
                log[log.index(f"{prefix}receipt#1")] = f"{prefix}review#1"
        transfer["external_operation_id"] = payments[self.name]
        if self.name in unknown:
            transfer |= {"write_status": "unknown", "external_operation_id": None}
            path = [*path[:-1], "review"]
        return state | {"name": self.name, "log": log, "payments": payments, "transfer": transfer}, path


def kill_moments(log):
    """The steps after whose start a kill may come, in order. One tick in five stands for them all.

    A write logs nothing, so it takes the place of its receipt, which doesn't start if the write goes to review.
    """
    return [step.replace("receipt", "send") for step in log if not re.fullmatch(r"tick#\d*[1-46-9]", step)]


def place(reports):
    """The node that a worker had started last."""
    return re.sub(r"#\d+(\[\d+\])?", "", steps[-1]) if (steps := started(reports)) else "(taking over)"


def test_kills_at_random_moments_lose_no_step_and_repeat_no_write(tmp_path):
    places, facts, outcomes = Counter(), Counter(), {}
    with Bank() as bank:
        unbroken = Trial(tmp_path, "unbroken", bank)
        whole = unbroken.finish("run")
        assert whole == unbroken.expected(whole, set())
        moments = kill_moments(whole[0]["log"])
        for number in itertools.count():
            if (left := KILLS - places.total()) <= 0:
                break
            assert facts["kills that came too late, not counted"] <= 20 + KILLS, "the kills don't land in the runs"
            rng, trial = random.Random(f"{SEED}-{number}"), Trial(tmp_path, f"run{number}", bank)
            for moment in sorted(rng.choices(range(len(moments)), k=min(left, rng.randint(1, 4)))):
                reports = trial.kill(rng.choice(trial.ways()), moments[moment], rng.uniform(0, 0.006))
                if reports is None:
                    facts["kills that came too late, not counted"] += 1
                    break
                places[place(reports)] += 1
                facts["kills that cut a step off"] += bool(set(started(reports)) - trial.remains.committed)
                facts["kills that left a write in doubt"] += any(
                    "send" in step for step in set(started(reports)) - trial.remains.committed
                ) and bool(trial.remains.in_doubt)
                facts["kills after a mark"] += trial.remains.marked
            state, path = trial.finish(rng.choice(trial.ways()))

            assert all(len(bank.payments.get(key, ())) <= 1 for key in state["payments"]), "a write was repeated"
            unknown = {key for key, result in state["payments"].items() if result == "unknown"}
            assert unknown <= trial.in_doubt & bank.not_found, f"{trial.name}: a write is unknown for no reason"
            assert (state, path) == trial.expected(whole, unknown)
            outcomes |= state["payments"]
            facts["runs"] += 1
            facts["writes in doubt that a lookup confirmed"] += len(trial.in_doubt - unknown)
            shutil.rmtree(trial.folder)

    # Only now has the bank dealt with every request of the dead.
    for key, result in outcomes.items():
        made = bank.payments.get(key, [])
        assert made in ([[], [f"{key}/1"]] if result == "unknown" else [[result]])
        facts["writes confirmed" if result != "unknown" else f"writes unknown, {'made' if made else 'not made'}"] += 1
    print(f"\n{places.total()} kills of unfinished runs, by the node that had started last:")
    print(*(f"{count:6} {name}" for name, count in places.most_common()), sep="\n")
    print("In all:", *(f"{count:6} {name}" for name, count in sorted(facts.items())), sep="\n")


def test_the_bank_pays_again_for_a_repeated_key():
    with Bank() as bank:
        answers = [request(bank.port, method, "k") for method in ("GET", "POST", "POST", "GET")]
    assert (answers, bank.payments) == ([None, "k/1", "k/2", "k/1"], {"k": ["k/1", "k/2"]})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


async def take_over(graph, path):
    """The run once resumed here, and the steps that this took."""
    reports = []
    async with SQLiteStore(path) as store:
        run = await graph().compile(store=store).resume("r", deps=Witness(reports.append))
    return run, started(reports)


WIDE = [f"n{number:03}" for number in range(200)]
CHAIN = partial(plain, "S>a a>b b>c")


@pytest.mark.parametrize(
    ("graph", "steps"),
    [
        (partial(plain, f"S>{','.join(WIDE)},slow {'+'.join(WIDE)}+slow>z"), [f"{name}#1" for name in WIDE]),
        (partial(plain, "S>m,slow m+slow>z", m={"each": "items"}), [f"m#1[{item}]" for item in range(200)]),
    ],
    ids=["nodes", "items"],
)
async def test_a_kill_20_ms_after_200_parallel_steps_ended_repeats_none(path, graph, steps):
    with Worker(graph, path, input={"items": list(range(200))}, hang="slow#1", after=200) as worker:
        worker.until("hanging")
        assert worker.kill()
    run, ran = await take_over(graph, path)
    assert (ran, run.state["log"]) == (["slow#1", "z#1"], [*steps, "slow#1", "z#1"])


async def test_kills_with_a_join_half_full_keep_its_arrivals_and_count_them_once(path):
    graph = partial(plain, "S>a,b,c c>d a+b+d>j")
    for hang, after, steps in [("c#1", 2, {"a#1", "b#1", "c#1"}), ("d#1", 1, {"c#1", "d#1"})]:
        with Worker(graph, path, hang=hang, after=after) as worker:
            worker.until("hanging")
            assert worker.kill()
        assert set(started(worker.reports)) == steps
    run, ran = await take_over(graph, path)
    assert (ran, run.state["log"]) == (["d#1", "j#1"], ["a#1", "b#1", "c#1", "d#1", "j#1"])


async def test_an_owner_that_is_frozen_for_however_long_keeps_its_run(path):
    reports = []
    with Worker(CHAIN, path, hang="b#1") as worker:
        worker.until("hanging")
        os.kill(worker.process.pid, signal.SIGSTOP)
        # Every sign of life by which a lease could be judged now dates from 1970.
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE runs SET created = 0, updated = 0")
        for file in path.parent.iterdir():
            os.utime(file, (0, 0))
        async with SQLiteStore(path) as store:
            app, deps = CHAIN().compile(store=store), Witness(reports.append)
            for call in (partial(app.resume, "r"), partial(app.run, {}, run_id="r")):
                with pytest.raises(RunBusy):
                    await call(deps=deps)
            assert await app.recover(deps=deps) == []
        os.kill(worker.process.pid, signal.SIGCONT)
        worker.pipe.send("go")
        assert worker.until("result")[1] == "done"
    assert (started(worker.reports), reports) == (["a#1", "b#1", "c#1"], [])


@pytest.mark.parametrize("fork", [False, True], ids=["alone", "with a child"])
async def test_the_first_call_after_a_death_takes_over(path, fork):
    reports = []
    with Worker(CHAIN, path, hang="b#1", fork=fork) as worker:
        worker.until("hanging")
        async with SQLiteStore(path) as store:
            app = CHAIN().compile(store=store)
            with pytest.raises(RunBusy):
                await app.resume("r")
            assert worker.kill()
            run = await app.resume("r", deps=Witness(reports.append))
        if fork:
            worker.pipe.send("alive")
            assert worker.until("child") == ("child", "alive")
    assert (started(reports), run.state["log"]) == (["b#1", "c#1"], ["a#1", "b#1", "c#1"])


@pytest.mark.parametrize("fork", [False, True], ids=["alone", "with a child"])
async def test_a_death_inside_a_commit_leaves_the_file_unlocked(path, fork, monkeypatch):
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0.0)
    with Worker(CHAIN, path, hang="b#1", fork=fork) as worker:
        worker.until("hanging")
        worker.pipe.send("die in commit")
        worker.process.join()
        assert worker.process.exitcode == -signal.SIGKILL
        run, ran = await take_over(CHAIN, path)
    assert (ran, run.state["log"]) == (["b#1", "c#1"], ["a#1", "b#1", "c#1"])


@pytest.mark.parametrize("remedy", ["resume", "cancel"])
async def test_a_killed_run_holds_up_its_thread_until_it_is_resumed_or_cancelled(path, remedy):
    with Worker(CHAIN, path, thread="T", input={"log": ["first"]}, hang="b#1") as worker:
        worker.until("hanging")
        assert worker.kill()
    async with SQLiteStore(path) as store:
        app, deps = CHAIN().compile(store=store), Witness(lambda report: None)
        with pytest.raises(RunBusy) as caught:
            await app.run({"log": ["second"]}, thread="T", deps=deps)
        assert caught.value.run_id == "r"
        await (app.resume("r", deps=deps) if remedy == "resume" else app.cancel("r"))
        run = await app.run({"log": ["second"]}, thread="T", deps=deps)
    steps = ["a#1", "b#1", "c#1"]
    assert run.state["log"] == (["first", *steps] if remedy == "resume" else []) + ["second", *steps]
