"""Calling a node or a router as LangGraph does, and what it can reach while it runs."""

import asyncio
import inspect
import sys
import typing
from annotationlib import Format
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from fanin import Context, ItemsFailed, questions
from fanin.blocking import outside_the_loop
from fanin.frozen import thaw
from fanin.functions import is_async
from fanin.schema import Values
from fanin.steps import PLAIN, LiveStep
from fanin.threads import in_thread

from . import channels
from .types import NodeError, RunnableConfig, Runtime, StreamWriter, Unsupported

current: ContextVar[Context] = ContextVar("fanin.langgraph")


@dataclass(slots=True)
class Invocation:
    """One call of `invoke` or `stream`. It is the run's `deps`."""

    config: RunnableConfig
    context: Any = None
    recursion_limit: int = 10_007
    slots: asyncio.Semaphore | None = None
    modes: tuple[str, ...] = ()
    blocking: bool = False
    """Whether the caller's thread has nothing to do but this run."""
    before: Any = None
    after: Any = None
    halt: bool = False
    """Pause before every node."""
    stand_ins: dict[str, Any] = field(default_factory=dict)
    """Where the run begins: these nodes give a result without being called. See `threads`."""
    depths: dict[LiveStep, int] = field(default_factory=dict)
    shown: Any = None
    """The last values that were streamed."""


def interrupt(value: Any) -> Any:
    """Pause this node, and give the answer when the run is resumed. Answers match the node's calls by position."""
    ctx = _running("interrupt")
    if ctx._execution.recorder is None:
        raise Unsupported(
            "interrupt() needs a checkpointer. If a node invokes this graph, make the graph a node instead."
        )
    return questions.ask(ctx, value, identity="interrupt")


def get_stream_writer() -> StreamWriter:
    """A function that sends its argument to a stream with the mode "custom"."""
    ctx = _running("get_stream_writer")

    def write(data: Any) -> None:
        if "custom" in ctx.deps.modes:
            ctx.emit(data)

    return write


def get_config() -> RunnableConfig:
    ctx = _running("get_config")
    config = ctx.deps.config
    facts = {"langgraph_node": ctx.node, "langgraph_step": ctx.deps.depths.get(ctx._step.owner or ctx._step, 0)}
    return {"configurable": {}, **config, "metadata": {**config.get("metadata", {}), **facts}}


def get_runtime(context_schema: Any = None) -> Runtime[Any]:
    return Runtime(_running("get_runtime").deps.context, get_stream_writer())


def _node_error() -> NodeError:
    ctx = current.get()
    step_id, error = next(iter(ctx.errors.items()))
    return NodeError(step_id.partition("#")[0], error.items[0].error if isinstance(error, ItemsFailed) else error)


def _running(name: str) -> Context:
    try:
        return current.get()
    except LookupError:
        raise RuntimeError(f"{name}() can be called only while a node runs.") from None


_SUPPLIED: dict[str, Callable[[], Any]] = {"config": get_config, "runtime": get_runtime, "writer": get_stream_writer}


class Action:
    """A function, or a LangChain runnable."""

    read: Callable[[Values], Any]
    """Makes its state. The builder sets it, once it knows the schema."""

    def __init__(self, fn: Any) -> None:
        self.extras: dict[str, Callable[[], Any]] = {}
        self.schema: Any = None
        """That of its first parameter."""
        if hasattr(fn, "ainvoke"):
            if type(fn).__module__.startswith("langgraph."):
                raise Unsupported(
                    f"fanin.langgraph doesn't support {type(fn).__name__}, which needs LangGraph's runtime."
                )
            self.fn, self.is_async, self.extras = fn.ainvoke, True, {"config": get_config}
            return
        if not callable(fn):
            raise TypeError(f"A node or a router is a function or a runnable, not {fn!r}.")
        self.fn, self.is_async = fn, is_async(fn)
        for place, parameter in enumerate(
            inspect.signature(fn, annotation_format=Format.FORWARDREF).parameters.values()
        ):
            if place == 0:
                self.schema = _resolved(parameter.annotation, fn)
            elif "NodeError" in str(parameter.annotation) or (
                parameter.name == "error" and parameter.default is parameter.empty
            ):
                self.extras[parameter.name] = _node_error
            elif parameter.name in _SUPPLIED:
                self.extras[parameter.name] = _SUPPLIED[parameter.name]
            elif parameter.name == "store":
                raise Unsupported("fanin.langgraph doesn't support a store parameter. Pass it in the context.")

    async def as_node(self, state: Any, ctx: Context) -> Any:
        step = ctx._step
        if step.owner is None or (step.owner.sent or ())[step.position] is PLAIN:
            return await self.start(self.read(state), ctx, ctx.deps)
        return await self.start(dict(state) if isinstance(state, dict) else thaw(state), ctx, ctx.deps)

    def start(self, state: Any, ctx: Context, call: Invocation, is_router: bool = False) -> Awaitable[Any]:
        if self.is_async and not self.extras and "callbacks" not in call.config:
            return self.fn(state)  # type: ignore[no-any-return]
        return self._call(state, ctx, is_router)

    async def _call(self, state: Any, ctx: Context, is_router: bool) -> Any:
        extras = {name: supply() for name, supply in self.extras.items()} if self.extras else {}
        # The runnables that a node calls find the run's callbacks there.
        inherited = sys.modules.get("langchain_core.runnables.config") if ctx.deps.config.get("callbacks") else None
        token = inherited and inherited.var_child_runnable_config.set(get_config())
        try:
            if self.is_async:
                return await self.fn(state, **extras)
            if ctx.deps.blocking and not ctx.deps.modes and _is_alone(ctx):
                # In the caller's own thread, as in LangGraph, where its connections were made.
                with outside_the_loop():
                    result = self.fn(state, **extras)
            elif is_router:
                result = self.fn(state, **extras)
            else:
                result = await in_thread(lambda: self.fn(state, **extras))
            return await result if type(result) not in (dict, str) and inspect.isawaitable(result) else result
        finally:
            if inherited:
                inherited.var_child_runnable_config.reset(token)


def _is_alone(ctx: Context) -> bool:
    execution: Any = ctx._execution
    alone = ctx._step.owner is None
    while execution is not None and alone:
        alone, execution = execution.scheduler.width == 1 and "[" not in execution.prefix, execution.outer
    return alone


def _resolved(annotation: Any, fn: Any) -> Any:
    try:
        holder = SimpleNamespace(__annotations__={"state": annotation})
        hint = typing.get_type_hints(holder, getattr(fn, "__globals__", {}))["state"]
    except NameError, ImportError, TypeError:
        return None
    return hint if channels.is_schema(hint) else None
