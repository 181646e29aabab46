"""Runs one case, on a store and with deps that no other case has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import Any

from fanin import MemoryStore, Run

from ..tracing.records import jsonable
from .cases import Case
from .matching import same
from .outbox import Outbox, Write
from .outline import Outline
from .playing import play
from .script import Script

RUN_ID = "case"
REPEAT_ID = "repeat"


@dataclass
class Trial:
    """What came of a case. A check is given this."""

    case: Case
    run: Run[Any]
    all_writes: Sequence[Write]
    """Also those of the earlier inputs, and of the second submit."""
    deps: Any
    seconds: float
    asked: bool
    """Whether a question was put to a person."""
    faulted: bool
    """Whether a fault struck."""
    failed_at: str | None
    problems: Sequence[str]
    """Where the script did not go as written."""
    earlier: Sequence[Run[Any]]
    """The runs of the earlier inputs."""

    @cached_property
    def state(self) -> dict[str, Any]:
        """The final state in JSON's types. `run.state` has it in the schema's."""
        state: dict[str, Any] = jsonable(self.run.state)
        return state

    @property
    def writes(self) -> list[Write]:
        """The outside writes of the run, in the order in which they were made."""
        return [write for write in self.all_writes if write.run_id == self.run.id]

    def duplicates(self) -> Iterator[tuple[Write, str]]:
        """Each write that should not have been made again, with how it came to be."""
        keys: set[str] = set()
        made: dict[tuple[str, str, str], list[Any]] = {}
        earlier: list[Write] = []
        for write in self.all_writes:
            by_its_step = made.setdefault((write.run_id, write.step_id, write.operation), [])
            if write.key in keys:
                yield write, "under the same key"
            elif any(same(arguments, write.arguments) for arguments in by_its_step):
                yield write, "by the same step, under another key"
            elif write.run_id == REPEAT_ID:
                if write.operation in self.case.idempotent:
                    yield write, "under another key, when the input was submitted again"
            elif write.run_id != self.run.id:
                earlier.append(write)
            elif not self._is_expected(write) and any(_alike(write, other) for other in earlier):
                yield write, "under another key, after an earlier input"
            keys.add(write.key)
            by_its_step.append(write.arguments)

    def _is_expected(self, write: Write) -> bool:
        expected = self.case.expected_writes
        return expected is None or any(wanted.operation == write.operation for wanted in expected)


def _alike(one: Write, other: Write) -> bool:
    return one.operation == other.operation and same(one.arguments, other.arguments)


async def try_case(case: Case, outline: Outline, deps: Any, send_writes: bool, timeout: float | None) -> Trial:
    store, outbox, problems = MemoryStore(), Outbox(send_writes), []
    options: dict[str, Any] = {"deps": deps, "timeout": timeout, "thread_state": case.thread_state}
    earlier = []
    for number, input in enumerate(case.earlier_inputs, 1):
        script = Script(Case("", input, node_results=case.node_results), outline, outbox)
        run, failure, _ = await play(script, store, input, run_id=f"earlier-{number}", **options)
        earlier.append(run)
        if failure:
            problems.append(f"An earlier input failed: {failure.run.redactor.text(str(failure))}")

    script, began = Script(case, outline, outbox), perf_counter()
    run, failure, refusal = await play(script, store, case.input, run_id=RUN_ID, **options)
    seconds = perf_counter() - began
    for other in earlier:  # A difference may quote one of their writes.
        run.redactor.learn(jsonable(other.state))
    problems += [refusal] if refusal else script.unused()

    if any(write.operation in case.idempotent for write in outbox.writes):
        # It finds the world as the first run did, like a request that arrives twice: only the key can stop it.
        outbox.send = False
        faults = [fault for fault in case.faults if fault.kind != "crash" and not outline.nodes[fault.node].outside]
        again = Script(replace(case, faults=faults, tool_results=()), outline, outbox, run.results)
        second = (await play(again, store, case.input, run_id=REPEAT_ID, **options)).failure
        if second is not None and (failure is None or second.step_id != failure.step_id):
            problems.append(f"The second submit failed, and shows nothing: {second.run.redactor.text(str(second))}")
    failed_at = failure.step_id if failure else None
    return Trial(
        case, run, outbox.writes, deps, seconds, script.asked, bool(script.struck), failed_at, problems, earlier
    )
