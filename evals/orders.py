"""For tests: a graph under many finishing orders.

Attempts are held at their start. When nothing else can move, one is let go, and it ends before the next is chosen. The
choices made so far form a tree, and each run takes a way through it that no earlier run has.
"""

import asyncio
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fanin import App, BadInput, Context, MemoryStore, Run, StateGraph

from ..hooks import Proceed
from ..quantities import is_count
from ..tracing.records import jsonable
from ..workers import outlast
from .cases import Case
from .errors import Mismatch
from .matching import same
from .outbox import Outbox
from .outline import Outline, place_of
from .playing import MakeDeps, fresh_deps, play
from .results import masked
from .script import Script

PATIENCE_SECONDS = 0.5
"""After this long, an attempt that has not ended no longer holds up the others. It may be waiting for one of them."""
_QUIET_TURNS = 30


class Ordered(NamedTuple):
    order: list[str]
    """The ids of the steps, as their attempts ended."""
    run: Run[Any]


class _Choices:
    def __init__(self) -> None:
        self.branches: dict[str, _Choices] = {}
        self.spent = False


class _Turnstile(Script):
    def __init__(self, case: Case, outline: Outline, tree: _Choices, rng: random.Random) -> None:
        super().__init__(case, outline, Outbox(send=False))
        self.order: list[str] = []
        self.way = [tree]
        self._rng = rng
        self._held: dict[str, asyncio.Event] = {}
        self._arrived = asyncio.Event()
        self._ended: dict[str, asyncio.Event] = {}

    async def attempt(self, ctx: Context, proceed: Proceed) -> Any:
        if self.outline.nodes[place_of(ctx.step_id)].graph is not None:
            return await proceed()
        turn = self._held[ctx.step_id] = asyncio.Event()
        ended = self._ended[ctx.step_id] = asyncio.Event()
        self._arrived.set()
        try:
            # The node's timeout is running, and the wait must not be what uses it up.
            await _within(turn, None if ctx.timeout is None else ctx.timeout / 2)
            self._held.pop(ctx.step_id, None)
            return await super().attempt(ctx, proceed)
        finally:
            self._held.pop(ctx.step_id, None)
            self.order.append(ctx.step_id)
            ended.set()

    async def work(self) -> None:
        while True:
            while self._arrived.is_set() or not self._held:
                await self._arrived.wait()
                self._arrived.clear()
                await _turns()
            here = self.way[-1]
            for step_id in self._held:
                here.branches.setdefault(step_id, _Choices())
            fresh = [step_id for step_id in self._held if not here.branches[step_id].spent]
            chosen = self._rng.choice(sorted(fresh or self._held))
            self.way.append(here.branches[chosen])
            self._held.pop(chosen).set()
            await _within(self._ended[chosen], PATIENCE_SECONDS)
            await _turns()


async def _turns() -> None:
    """Enough for a step's commit, and the start of whatever follows from it."""
    for _ in range(_QUIET_TURNS):
        await asyncio.sleep(0)


async def _within(event: asyncio.Event, seconds: float | None) -> None:
    timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        if timer is not None:
            timer.cancel()


async def run_in_orders(
    graph: App[Any] | StateGraph[Any],
    input: Mapping[str, Any],
    *,
    orders: int = 20,
    seed: int = 0,
    make_deps: MakeDeps = None,
    answers: Sequence[Any] = (),
    must_agree: bool = True,
) -> list[Ordered]:
    """Run `input` under `orders` different finishing orders, or under all if there are fewer. Nothing is sent.

    Raises an `AssertionError` if two runs differ in status, path or state, unless `must_agree` is false, as it must be
    for a graph with a `Wait`. If all agree in failing, raises their `RunFailed`.
    """
    if not is_count(orders):
        raise BadInput(f"orders is a whole number from 1, not {orders!r}.")
    outline = Outline(graph)
    tree, rng = _Choices(), random.Random(seed)
    runs: list[Ordered] = []
    while len(runs) < orders and not tree.spent:
        stage = _Turnstile(Case("", input, answers=answers), outline, tree, rng)
        working = asyncio.create_task(stage.work())
        try:
            async with fresh_deps(make_deps) as deps:
                played = await play(stage, MemoryStore(), input, run_id="ordered", deps=deps, timeout=None)
        finally:
            working.cancel()
            await outlast([working])
        for choices in reversed(stage.way):
            choices.spent = all(branch.spent for branch in choices.branches.values())
        runs.append(Ordered(stage.order, played.run))
        if must_agree:
            _compare(runs[0], runs[-1])
    if must_agree and played.failure is not None:
        raise played.failure
    return runs


def _compare(first: Ordered, other: Ordered) -> None:
    one, two = (jsonable(each.run.state) for each in (first, other))
    pairs: list[tuple[str, str, Any, Any]] = [("The status", "", first.run.status, other.run.status)]
    if first.run.status != "failed":  # A failure cuts the other branches off wherever they are.
        pairs += [("The path", "", first.run.path, other.run.path)]
        pairs += [(f"The field {name!r}", name, one.get(name), two.get(name)) for name in {**one, **two}]
    for what, key, *values in pairs:
        if not same(*values):
            lines = [
                f"  {masked(key, value, each.run)} after {', '.join(each.order)}"
                for each, value in zip((first, other), values, strict=True)
            ]
            raise Mismatch("\n".join([f"{what} depends on the finishing order:", *lines]))
