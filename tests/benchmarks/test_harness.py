import json
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from benchmarks import meters, report
from benchmarks.__main__ import choose
from benchmarks.cases import Case, WrongResult
from benchmarks.harness import ROOT, Entry, Options, measure
from benchmarks.libraries import LIBRARIES, PEERS, Library, builders
from benchmarks.programs import PROGRAMS
from benchmarks.rows import rows

FAULTY = """
import os

async def one_short(case, setup):
    async def run(number):
        return {"count": case.size - 1}
    return run

async def dies(case, setup):
    os._exit(3)

WORKLOADS = {"chain": {"one short": one_short, "dies": dies}}
"""

LEAKY = """
import asyncio, pathlib
from benchmarks import cases, meters

async def builder(case, setup, leaked=[]):
    async def run(number):
        leaked.append(b"x" * {kept})
        return dict(count=1)
    return run

async def main():
    print(await anext(meters.growth(builder, cases.Case("chain", 1), pathlib.Path({folder!r}))))

asyncio.run(main())
"""


def row_named(name, **sizes):
    return next(row for row in rows(**sizes) if row.name == name)


def test_fanin_and_the_floor_give_right_results_on_every_workload(tmp_path):
    names = "chain3 loop3 fan3 map3 ticket skew chain3_spans map3_sqlite ticket_x3_sqlite grow3_sqlite_disk map3_memory"
    names += " map3_stall ticket_x3_sqlite_stall"
    ours = "chain3_streamed ticket_streamed map3_streamed chain3_nested chain3_file decide3_file service_x3_sqlite"
    ours += " resume3_sqlite_100x get3_sqlite_100x list3_sqlite_100x thread3_sqlite_disk_10x"
    ours += " runs3_sqlite_10x show3_sqlite_10x"
    options = "--library fanin --library floor --width 3 --depth 3 --rounds 1 --no-chart"
    command = [sys.executable, "-m", "benchmarks", *options.split()]
    command += [f"--workload={name}" for name in f"{names} {ours}".split()]
    done = subprocess.run([*command, "--output", tmp_path], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    expected = {name: {"fanin", "floor"} for name in names.split()} | {name: {"fanin"} for name in ours.split()}
    assert {row["name"]: set(row["best"]) for row in results["rows"]} == expected
    assert "service_x3_sqlite, fanin: p50" in done.stdout


@pytest.mark.anyio
@pytest.mark.parametrize("library", ["fanin", "langgraph"])
@pytest.mark.parametrize(
    "case",
    [*(Case(shape, 20) for shape in (*PROGRAMS, "compile")), Case("everything", mode="sqlite", runs=2)],
    ids=lambda case: case.name,
)
async def test_each_program_is_checked_and_timed(library, case, tmp_path):
    async with meters.built(builders(LIBRARIES[library].module, case.kind)[""], case, tmp_path) as once:
        assert await once() > 0


@pytest.mark.parametrize(("langgraph", "met"), [(3.0, True), (2.9, False)])
def test_a_target_against_langgraph_ignores_a_faster_peer(langgraph, met):
    entries = [Entry("fanin", value=1.0), Entry("burr", value=0.5), Entry("langgraph", value=langgraph)]
    assert report.judge(row_named("edit1000"), ["fanin", *PEERS], entries)["met"] is met


@pytest.mark.anyio
async def test_a_wrong_result_or_a_crash_is_shown_and_gets_no_time(tmp_path, monkeypatch):
    (tmp_path / "faulty_library.py").write_text(FAULTY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    libraries = {"floor": LIBRARIES["floor"], "burr": Library("Burr", "faulty_library")}
    chain, loop = row_named("chain3", depth=3), row_named("loop3", depth=3)

    results = report.conditions(libraries, 1, 0)
    results["rows"] = [
        report.judge(
            row, libraries, await measure(row, libraries, Options(tmp_path, rounds=1), lambda title, share: None)
        )
        for row in (chain, loop)
    ]

    text = report.markdown(results)
    assert [line.split()[-2] for line in text.splitlines()[2:4]] == ["failed", "n/a"]
    assert "Burr (one short) failed: WrongResult: chain3 ended with count = 2, not 3" in text
    assert "Burr (dies) failed: exited with status 3" in text


@pytest.mark.parametrize(
    ("peers", "fastest", "met"),
    [(PEERS, 6.0, True), (PEERS, 5.9, False), (["burr"], 6.0, None), (["burr"], 5.9, False)],
)
def test_a_target_is_met_only_against_the_best_variant_of_all_the_peers(peers, fastest, met):
    entries = [Entry("fanin", value=1.0), Entry("burr", "fast", value=fastest), Entry("burr", "slow", value=50.0)]
    assert report.judge(row_named("chain100"), ["fanin", *peers], entries)["met"] is met


@pytest.mark.parametrize(("ours", "met"), [(500.0, True), (499.0, False)])
def test_for_a_rate_more_is_better(ours, met):
    entries = [Entry("fanin", value=ours), Entry("langgraph", "a", value=100.0), Entry("langgraph", "b", value=10.0)]
    judged = report.judge(row_named("service_x200_sqlite"), ["fanin", "langgraph"], entries)
    assert (judged["met"], judged["vs_langgraph"]) == (met, ours / 100)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("streamed", ["chain100_streamed", "ticket_streamed", "map1000_streamed"]),
        ("x1000*stall", ["ticket_x1000_stall", "ticket_x1000_sqlite_stall"]),
        ("map1000", ["map1000"]),
    ],
)
def test_a_workload_is_chosen_by_its_name_or_else_by_a_part_of_it(pattern, names):
    assert [row.name for row in choose(rows(), [pattern])] == names


@pytest.mark.anyio
async def test_a_stall_is_seen_even_if_the_work_never_yields():
    async def block():
        time.sleep(0.05)

    assert await meters.worst_stall(block) > 0.04


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a process inherits its parent's peak")
@pytest.mark.parametrize(("kept", "flat"), [(0, True), (10_000, False)])
def test_growth_tells_a_leak_from_none(tmp_path, kept, flat):
    code = LEAKY.format(kept=kept, folder=str(tmp_path))
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    assert (float(done.stdout) < 2) is flat


@pytest.mark.anyio
async def test_a_service_that_answers_wrongly_gets_no_rate(tmp_path, monkeypatch):
    async def run(input, *, run_id, deps, timeout):
        return SimpleNamespace(id=run_id, status="done", state={"outcome": "handed_over"})

    async def builder(case, setup):
        return SimpleNamespace(run=run)

    monkeypatch.chdir(ROOT)
    with pytest.raises(WrongResult, match="the service answered"):
        await anext(meters.requests(builder, Case("service", runs=2), tmp_path))
