"""What goes on around each step to make it one of LangGraph's: limits, breakpoints, and routes that add up.

A node's routers run here, inside its attempt, and the engine is handed the whole route as one `Command`.
"""

import asyncio
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import fanin
from fanin import END, START, BadRoute, Context, Hooks, Retry, Send, history, questions
from fanin.errors import UNCATCHABLE
from fanin.hooks import Proceed
from fanin.jumps import FIX
from fanin.plan import Plan
from fanin.schema import Values, Writes
from fanin.subgraphs import HandedBack
from fanin.tracing.names import nearest

from .callables import Action, Invocation, current
from .channels import as_update
from .types import Command, GraphRecursionError, NodeTimeoutError, ParentCommand, RetryPolicy, refuse

BREAKPOINT = "__breakpoint__"
"""The value of the question by which a run pauses before a node."""

_ZEROS = repeat(0)


class Branch(NamedTuple):
    action: Action
    targets: dict[Any, str] | None


@dataclass
class Wiring:
    """What this layer knows of a node, beside the engine."""

    edges: list[str] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    action: Action | None = None
    """None for a subgraph."""
    timeout: float | None = None
    before: bool = False
    after: bool = False
    undeclared_ahead: str | None = None
    """A node with a router that declares no targets, which this one is or leads to."""


class Shown(NamedTuple):
    """The state that a step starts from, for the stream mode "values"."""

    values: Values


class Rerouted(NamedTuple):
    """What a stand-in gives to lead to just these targets."""

    goto: list[Any]


def check_fork(source: str, targets: Iterable[str], wiring: dict[str, Wiring]) -> None:
    ahead = {name: wiring[name].undeclared_ahead for name in targets if name in wiring}
    if len(ahead) > 1 and any(ahead.values()) and not all(ahead.values()):
        router = next(filter(None, ahead.values()))
        raise BadRoute(
            f"{source!r} forks, and ahead of some arms but not all is the router of {router!r}, which declares no"
            f" targets: no join can know whether to wait for it. {FIX.format(router)}"
        )


class Stepping(Hooks):
    def __init__(self, wirings: dict[Plan, dict[str, Wiring]]) -> None:
        self.wirings = wirings

    @cached_property
    def has_breakpoints(self) -> bool:
        return any(own.before or own.after for wiring in self.wirings.values() for own in wiring.values())

    async def attempt(self, ctx: Context, proceed: Proceed) -> Any:
        step, execution = ctx._step, ctx._execution
        call: Invocation = execution.run.deps
        wiring = self.wirings[execution.plan]
        own, is_top = wiring[step.node.name], execution.outer is None
        token = current.set(ctx)
        try:
            if call.stand_ins and is_top and step.node.name in call.stand_ins and not step.parents[0].parents:
                result = call.stand_ins.pop(step.node.name)
                if isinstance(result, Rerouted):
                    return fanin.Command(goto=result.goto)
            else:
                if call.modes and is_top and step.values is not call.shown:
                    call.shown = step.values
                    ctx.emit(Shown(step.values))
                whole, depths = step.owner or step, call.depths
                if (depth := depths.get(whole)) is None:
                    depth = depths[whole] = 1 + max(map(depths.get, whole.parents, _ZEROS, strict=False))
                if depth > call.recursion_limit:
                    raise GraphRecursionError(
                        f"The run reached its recursion_limit of {call.recursion_limit} at {ctx.node!r}."
                    )
                if execution.recorder is not None and _is_breakpoint(ctx, call, wiring):
                    questions.ask(ctx, BREAKPOINT)
                try:
                    if own.timeout or call.slots:
                        result = await _limited(ctx, own, proceed)
                    elif own.action is None or call.modes or step.owner is not None:
                        result = await proceed()
                    else:  # With no stream to keep pace with, that is all that `proceed` would do.
                        result = await own.action.start(own.action.read(step.values), ctx, call)
                except ParentCommand as handed:  # From a subgraph, or from a graph that the node invoked.
                    result = handed.command
            if type(result) is dict and not own.branches:
                return as_update(result)
            return await _with_route(ctx, result, wiring)
        finally:
            current.reset(token)

    async def start(self, state: Values, ctx: Context) -> list[Any]:
        """The router of START."""
        stand_ins = ctx.deps.stand_ins if ctx._execution.outer is None else {}
        own = stand_ins.pop(START, Rerouted([])) if stand_ins else None
        if own is not None:
            return [*stand_ins, *own.goto] or [END]
        token = current.set(ctx)
        try:
            return await _route(ctx, Values(state), list(stand_ins), self.wirings[ctx._execution.plan])
        finally:
            current.reset(token)


def _is_breakpoint(ctx: Context, call: Invocation, wiring: dict[str, Wiring]) -> bool:
    before, after = (call.before, call.after) if ctx._execution.outer is None else (None, None)
    came_from = [parent.node.name for parent in (ctx._step.owner or ctx._step).arrivals if parent in call.depths]
    return (
        call.halt
        or (wiring[ctx.node].before if before is None else before == "*" or ctx.node in before)
        or any(wiring[name].after if after is None else after == "*" or name in after for name in came_from)
    )


async def _limited(ctx: Context, own: Wiring, proceed: Proceed) -> Any:
    call: Invocation = ctx.deps
    slots = call.slots if ctx._step.node.graph is None else None
    if slots is not None:
        await slots.acquire()
    blocking, call.blocking = call.blocking, call.blocking and not own.timeout
    try:
        async with asyncio.timeout(own.timeout) as deadline:
            return await proceed()
    except TimeoutError:
        if own.timeout and deadline.expired():
            raise NodeTimeoutError(ctx.node, own.timeout) from None
        raise
    finally:
        call.blocking = blocking
        if slots is not None:
            slots.release()


async def _with_route(ctx: Context, result: Any, wiring: dict[str, Wiring]) -> Any:
    """Writes are checked here and not again, so that the routers see the very ids of the messages that are saved."""
    execution, values = ctx._execution, ctx._step.values
    goto: list[Any] = []
    if type(result) is dict:
        writes = execution.schema.check(as_update(result), values, execution.watched)
    else:
        updates, goto = _taken_apart(result)
        writes = _one_update(ctx, updates)
    update: Any = HandedBack(writes)
    if wiring[ctx._step.node.name].branches:
        values = execution.schema.apply(values, writes, execution.watched)
        execution.scheduler.merged_early = writes, values  # type: ignore[attr-defined]
    elif not goto:
        return update
    return fanin.Command(update=update, goto=await _route(ctx, values, goto, wiring))


def _taken_apart(result: Any) -> tuple[list[Any], list[Any]]:
    """The updates and the targets in what a node returned."""
    updates, goto = [], []
    for part in result if isinstance(result, list | tuple) and any(map(_is_command, result)) else [result]:
        if _is_command(part):
            refuse(
                "a node's Command",
                {"resume": part.resume is not None, "graph": part.graph != Command.PARENT and part.graph},
            )
            if part.graph:
                raise ParentCommand(Command(update=part.update, goto=part.goto))
            goto += listed(part.goto)
            part = part.update
        if part is not None:
            updates.append(part)
    return updates, goto


def _one_update(ctx: Context, updates: list[Any]) -> Writes:
    execution, step = ctx._execution, ctx._step
    checked = []
    for update in map(as_update, updates):
        if isinstance(update, HandedBack):
            checked.append(update.writes)
        elif isinstance(update, dict):
            checked.append(execution.schema.check(update, step.values, execution.watched))
        else:
            raise fanin.BadWrite(f"returned a {type(update).__name__}. Return a dict of writes, a Command or None.")
    if len(checked) == 1:
        return checked[0]
    return history.combine(execution.schema, [dataclasses.replace(step, writes=writes) for writes in checked])


async def _route(ctx: Context, values: Values, goto: list[Any], wiring: dict[str, Wiring]) -> list[Any]:
    own = wiring[ctx._step.node.name]
    legs = own.edges + goto
    for router, targets in own.branches:
        chosen = await router.start(router.read(values), ctx, ctx._execution.run.deps, is_router=True)
        for choice in (chosen,) if type(chosen) is str else listed(chosen):
            if targets is None or type(choice) is Send:
                legs.append(choice)
            elif choice in targets:
                legs.append(targets[choice])
            else:
                raise BadRoute(f"The router of {ctx.node!r} chose none of its targets. {nearest(choice, targets)}")
    if len(legs) > 1:
        check_fork(ctx.node, map(node_of, legs), wiring)
    return legs or [END]


def node_of(leg: str | Send) -> str:
    return leg.node if isinstance(leg, Send) else leg


def _is_command(value: Any) -> bool:
    return type(value).__name__ == "Command" and hasattr(value, "resume")


def listed(choice: Any) -> list[Any]:
    """Targets, with LangGraph's own `Send`s turned into ours."""
    choices = choice if isinstance(choice, list | tuple) else [choice]
    return [one if type(one) is Send or type(one).__name__ != "Send" else _own_send(one) for one in choices]


def _own_send(send: Any) -> Send:
    refuse("Send", {"timeout": getattr(send, "timeout", None)})
    return Send(send.node, send.arg)


@dataclass(frozen=True)
class Policies(Retry):
    """The first policy that covers an error decides."""

    policies: tuple[RetryPolicy, ...] = ()

    def allows(self, attempt: int, error: BaseException) -> bool:
        policy = self._of(error)
        return policy is not None and attempt < policy.max_attempts

    def wait(self, attempt: int, error: BaseException, chance: float) -> float:
        if (policy := self._of(error)) is None:
            return 0.0
        delay = min(policy.max_interval, policy.initial_interval * policy.backoff_factor ** min(attempt - 1, 64))
        return delay + chance if policy.jitter else delay

    def _of(self, error: BaseException) -> RetryPolicy | None:
        if not isinstance(error, Exception) or isinstance(error, UNCATCHABLE):
            return None
        for policy in self.policies:
            on: Any = tuple(policy.retry_on) if isinstance(policy.retry_on, Sequence) else policy.retry_on
            if isinstance(error, on) if isinstance(on, type | tuple) else on(error):
                return policy
        return None
