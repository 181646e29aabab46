"""Holds what came of a case against what it expects."""

import inspect
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from ..functions import is_async
from ..threads import in_thread
from ..tracing.errors import describe
from ..tracing.names import listed
from .cases import Check, ExactPath, ExpectedWrite
from .checks import Finding
from .matching import MISSING, matches, part, same, shown
from .outbox import Write
from .outline import Outline
from .paths import compare_loosely, walk
from .results import CaseResult, Difference, Share, in_step_order, last_writer, masked
from .trial import REPEAT_ID, Trial


class Verdict:
    def __init__(self, trial: Trial, outline: Outline, evidence_field: str, verdict_field: str) -> None:
        self._trial = trial
        self._case = trial.case
        self._run = trial.run
        self._outline = outline
        self._values = {**dict.fromkeys(outline.schema.fields), **trial.state}
        """A field that was never set is null."""
        self._evidence_field = evidence_field
        self._verdict_field = verdict_field
        self._shares: dict[str, Share] = {}

    async def result(self, checks: Sequence[Check]) -> CaseResult:
        trial, case, run = self._trial, self._case, self._run
        found = [*self._status(), *self._state(), *self._evidence(), *self._path(), *self._writes()]
        found += (Difference("script", problem) for problem in trial.problems)
        for check in (*checks, *case.checks):
            if finding := await _run_check(check, trial):
                found.append(Difference("check", f"{check.name}: {finding.message}", finding.step))
        self._shares["pass_rate"] = Share(not found, 1)
        self._shares["human_escalation_rate"] = Share(trial.asked, 1)
        if trial.faulted and case.expected_status != "failed":
            self._shares["recovery_success_rate"] = Share(not found, 1)
        writes = [run.redactor.value(write.record()) for write in trial.writes]
        differences = in_step_order(found, run)
        place = case.case_id, case.file, case.line, case.tags
        return CaseResult(*place, run.status, run.path, differences, writes, run.usage, trial.seconds, self._shares)

    def _status(self) -> Iterator[Difference]:
        run, expected = self._run, self._case.expected_status
        if run.status == "failed" and expected != "failed":
            yield Difference("status", f"The run failed: {run.error}", self._trial.failed_at)
        elif expected not in (None, run.status):
            step = run.questions[0].step_id if run.questions else None
            yield Difference("status", f"Expected the run to be {expected}, but it is {run.status}.", step)

    def _path(self) -> Iterator[Difference]:
        expected = self._case.expected_path
        if expected is None:
            return
        if isinstance(expected, ExactPath):
            walked = walk(expected, self._run, self._outline)
            self._shares["routing_accuracy"] = Share(walked.right, walked.decisions)
            findings = [walked.finding] if walked.finding else []
        else:
            findings = list(compare_loosely(expected, self._run))
        self._shares["path_accuracy"] = Share(not findings, 1)
        yield from (Difference("path", *finding) for finding in findings)

    def _state(self) -> Iterator[Difference]:
        expected, run = self._case.expected_state, self._run
        wrong = [key for key in expected if not matches(expected[key], part(self._values, key))]
        self._shares["state_accuracy"] = Share(len(expected) - len(wrong), len(expected))
        if expected.get(self._verdict_field) is False:
            self._shares["validation_recall"] = Share(self._verdict_field not in wrong, 1)
        for key in wrong:
            found = "missing" if (value := part(self._values, key)) is MISSING else masked(key, value, run)
            message = f"Expected {key} to be {masked(key, expected[key], run)}, but it is {found}."
            yield Difference("state", message, last_writer(run, key))

    def _evidence(self) -> Iterator[Difference]:
        expected, key = self._case.expected_evidence, self._evidence_field
        value = part(self._values, key)
        held = list(value) if isinstance(value, list | dict) else [value]
        held += [item["id"] for item in held if isinstance(item, dict) and "id" in item]
        missing = [wanted for wanted in expected if not any(same(wanted, item) for item in held)]
        self._shares["evidence_coverage"] = Share(len(expected) - len(missing), len(expected))
        if missing:
            yield Difference("evidence", f"{key} lacks {masked(key, missing, self._run)}.", last_writer(self._run, key))

    def _writes(self) -> Iterator[Difference]:
        trial, expected = self._trial, self._case.expected_writes
        duplicates = list(trial.duplicates())
        counted = [w for w in trial.all_writes if w.run_id != REPEAT_ID or w.operation in self._case.idempotent]
        self._shares["duplicate_write_rate"] = Share(len(duplicates), max(len(counted), len(duplicates)))
        for write, how in duplicates:
            yield Difference("writes", f"{write.operation!r} was written again, {how}.", write.step_id)
        if expected is None:
            return
        repeated = {id(write) for write, _ in duplicates}
        missing, others = _unpaired(expected, [write for write in trial.writes if id(write) not in repeated])
        for write in others:
            wanted = next((wanted for wanted in missing if wanted.operation == write.operation), None)
            if wanted is None:
                yield Difference("writes", f"{write.operation!r} was written, which is not expected.", write.step_id)
                continue
            missing.remove(wanted)
            right, found = (shown(self._run.redactor.value(given.arguments)) for given in (wanted, write))
            yield Difference("writes", f"Expected {write.operation!r} with {right}, not {found}.", write.step_id)
        if missing:
            names = listed(wanted.operation for wanted in missing)
            yield Difference("writes", f"{names} {'were' if len(missing) > 1 else 'was'} not written.")


def _unpaired(expected: Sequence[ExpectedWrite], writes: Sequence[Write]) -> tuple[list[ExpectedWrite], list[Write]]:
    """What is left of each when as many as can be are paired. A loose expectation gives way to a strict one."""
    pairs: dict[int, int] = {}

    def pair(wanted: int, tried: set[int]) -> bool:
        fitting = [made for made, write in enumerate(writes) if made not in tried and _fits(expected[wanted], write)]
        tried.update(fitting)
        for made in sorted(fitting, key=pairs.__contains__):
            if made not in pairs or pair(pairs[made], tried):
                pairs[made] = wanted
                return True
        return False

    # Most pair off in order, which costs one comparison each.
    free, left = deque(range(len(writes))), []
    for position, wanted in enumerate(expected):
        if (made := next((made for made in free if _fits(wanted, writes[made])), None)) is None:
            left.append(position)
        else:
            free.remove(made)
            pairs[made] = position
    missing = [expected[position] for position in left if len(pairs) == len(writes) or not pair(position, set())]
    return missing, [write for made, write in enumerate(writes) if made not in pairs]


def _fits(wanted: ExpectedWrite, write: Write) -> bool:
    conditions = wanted.arguments.items()
    return wanted.operation == write.operation and all(
        matches(it, part(write.arguments, key)) for key, it in conditions
    )


async def _run_check(check: Check, trial: Trial) -> Finding | None:
    try:
        said: Any = check.fn(trial) if is_async(check.fn) else await in_thread(check.fn, trial)
        said = await said if inspect.isawaitable(said) else said
    except Exception as error:
        return Finding(describe(error))
    if said is None or said is True:
        return None
    if isinstance(said, Finding):
        return said
    if said is False or isinstance(said, str):
        return Finding(said or "It does not hold.")
    return Finding(f"It gave a {type(said).__name__}. A check gives True or None to pass, and False or text to fail.")
