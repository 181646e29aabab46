"""The ticket example on its 100 cases: as it is, and with one thing broken at a time."""

import itertools
from collections import Counter
from pathlib import Path

from fanin.evals import Grader
from fanin.examples.support_ticket import LocalDesk, build_graph, checks, grading, graph, sending
from fanin.nodes import write

CASES = Path(grading.__file__).with_name("cases")


def grader(**options):
    always = ["no_key_written_twice", "paid_only_if_approved"]
    return Grader(build_graph(), make_deps=LocalDesk, checks=vars(grading), always=always, **options)


async def test_all_cases_pass_but_those_marked_as_known_misses():
    cases = list(grader().read(CASES))
    tags = Counter(tag for case in cases for tag in case.tags)
    kinds = (
        "refund technical other complaint low_confidence too_little_evidence tool_failure unknown_write repeated_submit"
    )
    assert len(cases) == sum(tags[kind] for kind in kinds.split()) == 100
    assert min(tags[kind] for kind in kinds.split()) >= 8

    # The desk is in memory, so sending reaches nobody. It shows that the stand-in behaves as a service does.
    for send_writes in (False, True):
        report = await grader(send_writes=send_writes).evaluate(CASES)
        assert [case.case_id for case in report.failures] == [
            case.case_id for case in cases if "known_miss" in case.tags
        ]
        assert (report.metrics["duplicate_write_rate"], report.metrics["recovery_success_rate"]) == (0, 1)


async def moved(tags, breaking):
    """By how much each rate has moved, and the first step of each failure that is new."""
    before = await grader().evaluate(CASES, only=tags)
    breaking()
    after = await grader().evaluate(CASES, only=tags)
    rates = {name: (after.metrics[name] or 0) - (before.metrics[name] or 0) for name in before.shares}
    known = {case.case_id for case in before.failures}
    return rates, {case.first_step for case in after.failures if case.case_id not in known}


async def test_a_broken_router_lowers_routing_accuracy(monkeypatch):
    rates, steps = await moved(["technical", "refund"], lambda: monkeypatch.setattr(graph, "MIN_CONFIDENCE", 0.9))
    assert rates["routing_accuracy"] < -0.2
    assert (rates["duplicate_write_rate"], steps) == (0, {"classify#1"})


async def test_a_broken_verifier_lowers_validation_recall(monkeypatch):
    rates, steps = await moved(["refund"], lambda: monkeypatch.setattr(checks, "rules", lambda ticket: []))
    assert rates["validation_recall"] < -0.5
    assert (rates["duplicate_write_rate"], steps) == (0, {"verify#1"})


async def test_a_broken_idempotency_key_raises_the_duplicate_write_rate(monkeypatch):
    numbers = itertools.count()
    refund = write(
        sending.pay_refund,
        operation="refund",
        key=lambda ticket: f"refund-{next(numbers)}",
        arguments=sending.refund_arguments,
        lookup=sending.find_receipt,
        otherwise="escalate",
    )
    rates, steps = await moved(["refund", "repeated_submit"], lambda: monkeypatch.setattr(sending, "refund", refund))
    assert rates["duplicate_write_rate"] > 0.15
    assert (rates["routing_accuracy"], rates["validation_recall"]) == (0, 0)
    assert "refund#1" in steps
