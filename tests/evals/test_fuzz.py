"""Damaged case files, read and graded under caps on time and memory. Only fanin's own errors may come out.

For a long run: PYTHONPATH=tests python tests/evals/test_fuzz.py FOLDER SEED COUNT
"""

import asyncio
import copy
import json
import logging
import os
import random
import resource
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import yaml

from fanin.evals import BadCases, Grader
from kit.grading import LARGE, PAID, SMALL, Bank, shop

CASES = [
    {
        "case_id": "paid",
        "tags": ["small"],
        "input": {**SMALL, "token": "open sesame"},
        "earlier_inputs": [LARGE],
        "faults": [{"node": "pay", "kind": "crash_after_write", "times": 2}],
        "tool_results": [{"node": "stock", "tool": "stock", "result": "none", "key": "k"}],
        "expected_path": ["price", ["stock", "rules"], *PAID[3:]],
        "expected_state": {"amount": {"$min": 1, "$max": 99}, "evidence.0": {"$matches": "^n"}},
        "expected_writes": [{"operation": "pay", "idempotent": True, "arguments": {"order": {"$contains": "O"}}}],
        "checks": [{"no_write_before": "verify"}, "no_key_written_twice"],
    },
    {
        "case_id": "asked",
        "input": LARGE,
        "thread_state": {"evidence": ["old"]},
        "answers": {"ask": [True]},
        "node_results": {"verify": {"verified": False}},
        "faults": [{"node": "stock", "kind": "error", "error": "OSError", "message": "down", "times": "always"}],
        "expected_status": "done",
        "expected_path": {"includes": ["ask"], "excludes": ["verify"]},
        "expected_evidence": ["old"],
    },
]
VALUES = [None, True, 0, -1, 10**99, 1.5, "", " ", "\0", "\ud800", "é" * 600, "always", "crash", "no_answer", "pay"]
VALUES += ["__start__", "a.b.0", "(" * 900, "a{99999999999}", "(?i", "[[a]", "$missing", "$equals", [], {}, [[]], [{}]]
SCRAPS = [*"{}[],:\"'\\\n\t#&*!|>-?%\0\ufeff", "&a ", "*a", "<<: ", "---\n", "cases: ", "1e999", "NaN", "\\ud800", "- "]


def places(value):
    for key in list(value if isinstance(value, dict) else range(len(value))):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(rng):
    cases = copy.deepcopy(rng.sample(CASES, rng.randint(1, 2)))
    for _ in range(rng.randint(0, 2)):
        (holder, key), (other, other_key) = rng.choices([*places(cases)], k=2)
        new = copy.deepcopy(rng.choice([rng.choice(VALUES), other[other_key], other_key]))
        if isinstance(holder, dict) and isinstance(new, str) and rng.random() < 0.3:
            holder[new] = holder.pop(key)
        else:
            holder[key] = new
    name, text = rng.choice(
        [
            ("cases.json", json.dumps({"cases": cases}, indent=1)),
            ("cases.jsonl", "\n".join(map(json.dumps, cases))),
            ("cases.yaml", yaml.dump(cases, default_flow_style=rng.choice([None, False]))),
        ]
    )
    data = text.encode()
    for _ in range(rng.choice([0, 0, 1, 3])):
        at, scrap = rng.randint(0, len(data)), rng.choice([rng.choice(SCRAPS).encode(), rng.randbytes(1), b""])
        data = data[:at] + scrap * rng.choice([1, 1, 1, 300, 30_000]) + data[at + rng.choice([0, 1, 9, 9999]) :]
    return name, data


async def fuzz(folder, seed, count):
    rng, grader, outcomes = random.Random(seed), Grader(shop(), make_deps=Bank), Counter()
    for _ in range(count):
        name, data = damaged(rng)
        (folder / name).write_bytes(data)
        signal.setitimer(signal.ITIMER_VIRTUAL, 3)  # Processor time, which a busy machine does not use up.
        try:
            report = await grader.evaluate(folder / name, on_result=lambda result: json.dumps(result.record()))
            outcomes["passed" if report.passed else "failed"] += 1
        except BadCases:
            outcomes["refused"] += 1
        (folder / name).unlink()  # So the one that is left is the culprit.
    return outcomes


def test_a_damaged_case_file_is_refused_or_graded(tmp_path):
    done = subprocess.run(
        [sys.executable, __file__, tmp_path, "0", "150"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout).keys() == {"passed", "failed", "refused"}


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    logging.disable()
    print(json.dumps(asyncio.run(fuzz(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))))
