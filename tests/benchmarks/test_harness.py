import json
import subprocess
import sys

import pytest

from benchmarks import report
from benchmarks.harness import ROOT, Entry, Options, measure
from benchmarks.libraries import LIBRARIES, PEERS, Library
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


def row_named(name, **sizes):
    return next(row for row in rows(**sizes) if row.name == name)


def test_fanin_and_the_floor_give_right_results_on_every_workload(tmp_path):
    names = "chain3 loop3 fan3 map3 ticket skew chain3_spans map3_sqlite ticket_x3_sqlite grow3_sqlite_disk map3_memory"
    options = "--library fanin --library floor --width 3 --depth 3 --rounds 1 --no-chart"
    command = [sys.executable, "-m", "benchmarks", *options.split(), *(f"--workload={name}" for name in names.split())]
    done = subprocess.run([*command, "--output", tmp_path], cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert {row["name"]: set(row["best"]) for row in results["rows"]} == {
        name: {"fanin", "floor"} for name in names.split()
    }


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
