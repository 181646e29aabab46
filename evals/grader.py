"""Grades a graph: reads its cases, runs each, and adds them up."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fanin import App, BadInput, FaninError, StateGraph

from ..nodes import Model
from ..nodes.files.problems import GraphFileError, Problem, Source
from ..tracing.errors import describe
from ..tracing.names import nearest
from ..tracing.redaction import mask
from .batch import in_order
from .cases import Case
from .errors import BadCases, Mismatch
from .outline import Outline
from .playing import MakeDeps, fresh_deps
from .reading import Reader
from .report import Report
from .results import CaseResult, Difference, Share
from .sources import Cases, SeenIds, listed_once, values
from .trial import Trial, try_case
from .verdict import Verdict

MAX_PROBLEMS = 20


class Grader:
    """Runs cases through `graph`, each on a store of its own in memory, with no backoff waits.

    `make_deps()` is called for each case. `checks` are the Python checks that cases may name, `always` are checks for
    every case, in the form that a case would give them, and `judge` is the model for checks by a model. Write nodes
    send nothing unless `send_writes`; all other code runs for real. A run fails after `timeout` seconds.
    """

    def __init__(
        self,
        graph: App[Any] | StateGraph[Any],
        *,
        make_deps: MakeDeps = None,
        checks: Mapping[str, Callable[[Trial], Any]] | None = None,
        always: Sequence[Any] = (),
        judge: Model | str | None = None,
        send_writes: bool = False,
        timeout: float | None = 60,
        evidence_field: str = "evidence",
        verdict_field: str = "verified",
    ) -> None:
        self._outline = Outline(graph)
        self._make_deps = make_deps
        self._checks = checks or {}
        self._judge = judge
        self._send_writes = send_writes
        self._timeout = timeout
        self._evidence_field = evidence_field
        self._verdict_field = verdict_field
        if verdict_field != "verified" and (problem := self._no_field(verdict_field)):
            raise BadInput(problem)
        source = Source(Path("<checks for every case>"))
        self._always = [check for given in always if (check := self._reader(source).check(given, ()))]
        if source.problems:
            raise BadCases(source.problems)

    def _reader(self, source: Source) -> Reader:
        return Reader(source, self._outline, self._checks, self._judge)

    def _no_field(self, key: str) -> str | None:
        schema, name = self._outline.schema, key.partition(".")[0]
        return None if schema.has(name) else f"The state has no field {name!r}. {nearest(name, schema.fields)}"

    def _read(self, value: Any, source: Source) -> Case:
        case = self._reader(source).case(value)
        if case.expected_evidence and (problem := self._no_field(self._evidence_field)):
            source.report(("expected_evidence",), f"{problem} Name the one that holds evidence with --evidence-field.")
        return case

    def read(self, cases: Cases) -> Iterator[Case]:
        """Each case as it is read. Raises `BadCases` at the end, or at the twentieth problem."""
        problems: list[Problem] = []
        with SeenIds() as seen:
            try:
                for value, source in values(listed_once(cases)):
                    case = self._read(value, source)
                    place = f"{case.file}:{case.line}" if case.line else case.file
                    if case.case_id and (before := seen.add(case.case_id, place)):
                        source.report(("case_id",), f"The case at {before} has this id too.")
                    problems += sorted(source.problems, key=lambda problem: problem.line or 0)
                    if len(problems) >= MAX_PROBLEMS:
                        break
                    if not source.problems:
                        yield case
            except (BadCases, GraphFileError) as error:  # The second is how a `Source` says that it has had enough.
                problems += error.places
        if problems:
            raise BadCases(problems[:MAX_PROBLEMS])

    async def grade(self, case: Case | Mapping[str, Any]) -> CaseResult:
        """Run one case, and say how it went."""
        if not isinstance(case, Case):
            [case] = self.read({"case_id": "case", **case})
        async with fresh_deps(self._make_deps) as deps:
            try:
                trial = await try_case(case, self._outline, deps, self._send_writes, self._timeout)
            except FaninError as error:
                problem = Difference("status", f"The run could not start: {mask(describe(error))}")
                place = case.case_id, case.file, case.line, case.tags
                return CaseResult(*place, "failed", [], [problem], shares={"pass_rate": Share(0, 1)})
            return await Verdict(trial, self._outline, self._evidence_field, self._verdict_field).result(self._always)

    async def expect(self, case: Case | Mapping[str, Any]) -> CaseResult:
        """`grade`, for a test: a case that fails raises an `AssertionError` that lists the differences."""
        result = await self.grade(case)
        if not result.passed:
            raise Mismatch("\n  ".join([f"The case {result.case_id!r} failed:", *map(str, result.differences)]))
        return result

    async def evaluate(
        self,
        cases: Cases,
        *,
        concurrency: int = 8,
        only: Collection[str] = (),
        minimum: Mapping[str, float] | None = None,
        maximum: Mapping[str, float] | None = None,
        on_start: Callable[[int], object] = lambda total: None,
        on_result: Callable[[CaseResult], object] = lambda result: None,
    ) -> Report:
        """Check all the cases, and then run them, or only those whose id or one of whose tags is in `only`.

        `on_start` is told how many will run, and `on_result` is given each result, in the order of the cases.
        """
        report, given, unmatched, total = Report(minimum, maximum), listed_once(cases), set(only), 0

        def chosen() -> Iterator[Case]:
            return (case for case in self.read(given) if not only or any(n in only for n in (case.case_id, *case.tags)))

        async def stream() -> AsyncIterator[Case]:
            for case in chosen():
                yield case

        def take(result: CaseResult) -> None:
            report.add(result)
            on_result(result)

        for case in chosen():
            unmatched -= {case.case_id, *case.tags}
            total += 1
        if unmatched:
            names = {name: None for case in self.read(given) for name in (*case.tags, case.case_id)}
            raise BadInput(f"No case has the id or tag {min(unmatched)!r}. {nearest(min(unmatched), names)}")
        on_start(total)
        await in_order(stream(), self.grade, take, concurrency)
        return report
