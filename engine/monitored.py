"""The layer that tells the log and the metrics about each step."""

from collections.abc import Mapping, Sequence

from .memo import Memo
from .steps import LiveStep
from .tracing.logs import StepLog
from .tracing.metrics import Instruments
lazy from .execution import Perform

_NOTHING = Memo()


class Monitored:
    def __init__(
        self, graph: str, prefix: str, log: StepLog | None, meters: Instruments | None, perform: Perform
    ) -> None:
        self._graph = graph
        self._prefix = prefix
        self._log = log
        self._meters = meters
        self._perform = perform
        self._spread: set[LiveStep] = set()

    async def perform(self, step: LiveStep) -> Sequence[LiveStep]:
        if not step.parents:
            return await self._perform(step)
        calls, gathers = step.calls, step.items is not None
        if step in self._spread:
            self._spread.remove(step)
        else:
            self._started(step)
        if calls and self._meters is not None:
            self._meters.active.add(1, self._labels(step))
        try:
            return await self._perform(step)
        finally:
            if calls and self._meters is not None:
                self._meters.active.add(-1, self._labels(step))
            if step.items is not None and not gathers:
                self._spread.add(step)
            else:
                self._ended(step)

    def close(self) -> None:
        for step in self._spread:
            self._ended(step)

    def retry(self, step: LiveStep, error: BaseException, delay: float) -> None:
        if self._log is not None:
            self._log.error(self._prefix + step.id, step.node.name, len(step.retries) + 1, error, delay)
        if self._meters is not None:
            self._meters.retries.add(1, self._labels(step))

    def timeout(self, step: LiveStep) -> None:
        if self._meters is not None:
            self._meters.timeouts.add(1, self._labels(step))

    def _labels(self, step: LiveStep) -> dict[str, str]:
        return {"fanin.graph": self._graph, "fanin.node": step.node.name}

    def _started(self, step: LiveStep) -> None:
        if self._log is not None:
            node = step.node
            seen = step.values if step.args is None or node.each is not None else step.args[0]
            names = (
                [name for name in seen if node.reads is None or name in node.reads] if isinstance(seen, Mapping) else []
            )
            self._log.start(self._prefix + step.id, node.name, 1, names)

    def _ended(self, step: LiveStep) -> None:
        if (log := self._log) is not None:
            who, memo = (self._prefix + step.id, step.node.name, step.attempts), step.memo or _NOTHING
            if step.error is not None:
                log.error(*who, step.error, None)
            log.end(*who, step.status, step.duration, step.shown_writes(), memo.tool_calls, memo.usage)
            if step.route is not None and step.owner is None:
                log.edge(*who, step.next, step.chosen_on)
        if self._meters is not None and step.calls:
            self._meters.step_duration.record(step.duration, self._labels(step) | {"fanin.status": step.status})
            if step.status == "degraded":
                self._meters.fallbacks.add(1, self._labels(step))
