"""Grading a file of cases: each has a router, an outside write and a second submit, and every tenth fails."""

import json
import os
import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks.cases import Case, Run, Setup
from benchmarks.nodes import Writes
from fanin import END, START, StateGraph


async def verify(state: Writes) -> Writes:
    return {"verified": state["number"] % 10 != 0}


async def hold(state: Writes) -> None:
    pass


async def grade(case: Case, setup: Setup) -> Run:
    # Here, so that no other workload's memory has them in it.
    from fanin.evals import Grader, JUnit
    from fanin.nodes import write

    pay = write(print, operation="pay", key=lambda state: f"pay-{state['number']}", lookup=None, otherwise="hold")
    graph = StateGraph(dict).add_node("verify", verify).add_node("pay", pay).add_node("hold", hold)
    graph.add_conditional_edges("verify", lambda state: "pay" if state["verified"] else "hold", ["pay", "hold"])
    grader = Grader(graph.add_edge(START, "verify").add_edge("pay", END).add_edge("hold", END))

    path = Path(setup.stack.enter_context(tempfile.TemporaryDirectory())) / "cases.jsonl"
    expected = {
        "expected_path": ["verify", "pay"],
        "expected_state": {"verified": True},
        "expected_writes": [{"operation": "pay", "idempotent": True}],
    }
    with path.open("w") as file:
        for number in range(case.size):
            print(json.dumps({"case_id": f"case-{number}", "input": {"number": number}, **expected}), file=file)
    await grader.grade({"input": {"number": 1}, **expected})  # Whatever is imported on first use.

    async def run(number: int) -> Writes:
        start = perf_counter()
        with JUnit("grade") as junit, open(os.devnull, "w") as nowhere:
            report = await grader.evaluate(path, on_result=junit.add)
            junit.write(report, nowhere)
        return {"cases": report.cases, "failed": report.failed, "seconds": perf_counter() - start}

    return run
