"""Metrics, thresholds and JUnit XML."""

import gc
import io
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, strategies

from fanin import BadInput, MemoryStore
from fanin.evals import Grader, JUnit, Report
from fanin.evals.results import CaseResult, Difference, Share
from kit.grading import LARGE, PAID, SMALL, Bank, shop


def result(text="a", *, failed=False, seconds=1.0):
    differences = [Difference("state", text, text)] if failed else []
    return CaseResult(
        text, text, 1, [], "done", [], differences, seconds=seconds, shares={"pass_rate": Share(not failed, 1)}
    )


async def test_each_metric_counts_what_bears_on_it():
    rejected = {"expected_state": {"verified": False, "order": "O-2"}}
    cases = [
        {"input": SMALL, "expected_path": PAID, "expected_evidence": ["rules", "x", "y"]},
        {"input": LARGE, "expected_path": PAID, **rejected},
        {"input": {**LARGE, "amount": 1}, "expected_path": {"includes": ["pay"]}, **rejected},
        {"input": SMALL, "faults": [{"node": "stock", "kind": "error"}]},
    ]
    report = await Grader(shop(), make_deps=Bank).evaluate({"case_id": n, **case} for n, case in enumerate(cases))
    assert report.shares == {
        "pass_rate": (1, 4),
        "path_accuracy": (2, 3),
        "routing_accuracy": (1, 2),
        "state_accuracy": (3, 4),
        "evidence_coverage": (1, 3),
        "validation_recall": (1, 2),
        "human_escalation_rate": (1, 4),
        "recovery_success_rate": (1, 1),
        "duplicate_write_rate": (0, 3),
    }
    assert [report.metrics[name] for name in ("cost", "cost_per_case", "tokens")] == [1.0, 0.25, 12]


async def test_a_metric_with_no_cases_is_not_applicable_and_meets_no_threshold():
    grader = Grader(shop(), make_deps=Bank)
    report = await grader.evaluate({"case_id": "a", "input": LARGE}, maximum={"duplicate_write_rate": 0})
    assert [name for name in report.shares if report.metrics[name] is not None] == [
        "pass_rate",
        "human_escalation_rate",
    ]
    assert (report.failed, report.passed) == (0, False)


@pytest.mark.parametrize(
    ("minimum", "maximum", "passed"),
    [
        ({}, {}, False),
        ({"pass_rate": 0.9}, {}, True),
        ({"pass_rate": 0.91}, {}, False),
        ({"pass_rate": 0}, {"latency_max": 0.5}, False),
    ],
)
def test_a_failure_fails_the_report_unless_a_pass_rate_allows_it(minimum, maximum, passed):
    report = Report(minimum, maximum)
    for number in range(10):
        report.add(result(failed=number == 0))
    assert report.passed is passed


@pytest.mark.parametrize(
    ("name", "bound", "words"), [("path_acuracy", 1, "'path_accuracy'"), ("pass_rate", 95, "0 to 1")]
)
def test_a_threshold_that_means_nothing_is_refused(name, bound, words):
    with pytest.raises(BadInput, match=words):
        Report({name: bound})


def test_percentiles_are_within_a_hundredth_and_only_the_first_failures_are_kept():
    report = Report()
    for number in range(1, 1001):
        report.add(result(failed=True, seconds=number / 1000))
    assert [report.metrics[f"latency_{name}"] for name in ("p50", "p95", "max")] == pytest.approx(
        [0.5, 0.95, 1], rel=0.01
    )
    assert (report.failed, len(report.failures)) == (1000, 100)


async def test_a_case_that_is_over_leaves_no_store_behind():
    def stores():
        gc.collect()
        return sum(type(thing) is MemoryStore for thing in gc.get_objects())

    before, during = stores(), []
    await Grader(shop(), make_deps=Bank).evaluate(
        [{"case_id": number, "input": SMALL, "expected_status": "paused"} for number in range(60)],
        concurrency=4,
        on_result=lambda result: result.case_id == "50" and during.append(stores()),
    )
    assert during[0] - before <= 8


@given(strategies.text(strategies.characters(exclude_categories=())))
@example('\x00\x1b\ud800\uffff]]><&"\r')
def test_junit_is_well_formed_for_any_text(text):
    report, file = Report({"state_accuracy": 1}), io.StringIO()
    with JUnit(text) as junit:
        for each in (result(text, failed=True), result(text)):
            report.add(each)
            junit.add(each)
        junit.write(report, file)
    suite = ElementTree.fromstring(file.getvalue().encode()).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("3", "2")
    assert [case.find("failure") is not None for case in suite.iter("testcase")] == [True, False, True]
    assert suite.get("name") == text or not text.isprintable()
