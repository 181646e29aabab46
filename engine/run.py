"""What a caller gets back from a run. Everything but the status is worked out when first asked for."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial, reduce
from typing import Any

from .frozen import thaw
from .memo import Memo
from .past import Past, Scope, prefix_of
from .reducers import Overwrite
from .schema import Values
from .steps import LiveStep
from .tracing.errors import describe
from .tracing.records import Handoff, Question, RunStatus, Step, Usage, jsonable
from .tracing.redaction import Redactor

_NOTHING = Memo()


class Run[State]:
    """One execution of a graph."""

    def __init__(
        self,
        id: str,
        status: RunStatus,
        past: Past,
        values: Values | None,
        error: str | None = None,
        trace_id: str | None = None,
        closed: bool = False,
        learnt: Redactor | None = None,
    ) -> None:
        self.id = id
        self.status = status
        self.error = error
        """Why it failed."""
        self.trace_id = trace_id
        """The id of its OpenTelemetry trace, if one was recorded."""
        self._closed = closed or status in ("done", "cancelled")
        self._learnt = learnt
        self._past = past
        self._values = values

    def __repr__(self) -> str:
        return f"<Run {self.id!r} {self.status}>"

    @property
    def version(self) -> str | None:
        """Of its graph, when it began."""
        return self._past.version

    @cached_property
    def state(self) -> State:
        """The caller's own ordinary copy: a dict, or an instance of a dataclass or pydantic schema."""
        state: State = self._past.schema.export(self._final)
        return state

    @property
    def _final(self) -> Values:
        if self._values is None:
            self._values = self._past.scope().values()
        return self._values

    @cached_property
    def path(self) -> list[str]:
        """The nodes that ran, in merge order. A node with items appears once for all of them."""
        return [step.node.name for step in self._past.order[1:] if step.status != "skipped"]

    @cached_property
    def steps(self) -> list[Step]:
        """Every step, of subgraphs too. Parts come before the step that they belong to, and the unfinished last."""
        return [_record(*step) for step in self._past.steps()]

    @property
    def degraded(self) -> list[str]:
        """The ids of the steps that used their fallback."""
        return [prefix + step.id for prefix, step, lost in self._past.steps() if step.status == "degraded" and not lost]

    @property
    def usage(self) -> Usage:
        """The sum of what its steps reported."""
        return self._past.usage()

    @cached_property
    def questions(self) -> list[Question]:
        """The open questions. A run that is over for good has none."""
        return [
            Question(
                ask.id,
                thaw(ask.value),
                self.id,
                prefix_of(hosts) + step.id,
                step.node.name,
                ask.asked,
                ask.deadline,
                ask.assignee,
                thaw(ask.suggestion),
                ask.expects,
                partial(self._handoff, hosts, ask.suggestion),
            )
            for hosts, step, ask in (() if self._closed else self._past.waiting())
        ]

    def _handoff(self, hosts: Sequence[LiveStep], suggestion: Any) -> Handoff:
        scope = reduce(Scope.inside, hosts, self._past.scope())
        return Handoff(
            state=scope.past.schema.export(scope.values()),
            path=list(self.path),
            tool_calls=[call for step in self.steps for call in step.tool_calls],
            errors={step.id: step.error for step in self.steps if step.error},
            suggestion=thaw(suggestion),
        )

    @property
    def input(self) -> dict[str, Any]:
        return {name: _thawed(write) for name, write in self._past.start.shown_writes().items()}

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """What its tool calls gave: by step id, and then by a key that is the same for equal calls."""
        memos = {prefix + step.id: step.memo for prefix, step, _ in self._past.steps() if step.memo}
        return {step_id: thaw(Values(memo.results)) for step_id, memo in memos.items() if memo.results}

    @cached_property
    def redactor(self) -> Redactor:
        """Masks this run's secrets, and anything that the filter recognises, in text or values that are to be shown."""
        steps = [step for _, step, _ in self._past.steps()]
        pasts = [self._past, *(step.inner for step in steps if step.inner is not None)]
        redactor = self._learnt or Redactor({name for past in pasts for name in past.schema.secrets})
        for past in pasts:
            redactor.learn(past.base or (past.entrance.overlay if past.entrance else {}))
        for step in (self._past.start, *steps):
            redactor.learn(step.writes)
            for arg in (arg for args in (step.sends or {}).values() for arg in args if isinstance(arg, Mapping)):
                redactor.learn(arg)
        return redactor

    def record(self) -> dict[str, Any]:
        """The run in strict JSON's types."""
        steps = jsonable(self.steps)
        outermost = (step for step, (prefix, _, _) in zip(steps, self._past.steps(), strict=True) if not prefix)
        return {
            "run_id": self.id,
            "status": self.status,
            "version": self.version,
            "error": self.error,
            "path": list(self.path),
            "degraded": self.degraded,
            "usage": jsonable(self.usage),
            "questions": jsonable(self.questions),
            "steps": steps,
            "state_diffs": [{"node": step["node"], "diff": step["writes"]} for step in outermost if step["writes"]],
            "tool_calls": [{"node": step["node"], **call} for step in steps for call in step["tool_calls"]],
            "final_state": jsonable(self._final),
        }


def _record(prefix: str, step: LiveStep, lost: bool) -> Step:
    memo = step.memo or _NOTHING
    return Step(
        id=prefix + step.id,
        node=step.node.name,
        status="cancelled" if lost else step.status,
        attempts=step.attempts,
        retries=list(step.retries),
        writes={name: _thawed(write) for name, write in step.shown_writes().items() if not lost},
        after=[prefix + parent.id for parent in step.parents if parent.parents],
        next=list(step.next),
        started=step.started,
        duration=step.duration,
        error=None if step.error is None else describe(step.error),
        tool_calls=list(memo.tool_calls),
        usage=memo.usage,
        chosen_on=list(step.chosen_on),
    )


def _thawed(write: Any) -> Any:
    return Overwrite(thaw(write.value)) if type(write) is Overwrite else thaw(write)
