"""LangGraph's compiled graph. Each call is written once, async, and its sync form is a line around that."""

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import AsyncGenerator, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from fanin import App, BadInput, BadWrite, Conflict, MergeError, Run, RunFailed, hints, starting
from fanin.events import Emitted, StepEnded
from fanin.frozen import thaw
from fanin.lifecycle import LiveRun
from fanin.schema import Values
from fanin.streaming import Channel
from fanin.workers import outlast

from . import channels
from .blocking import iterate, wait
from .callables import Invocation, current
from .checkpoints import config_of, interrupt_of
from .messages import merged_last
from .savers import Saver
from .stepping import BREAKPOINT, Shown, listed
from .threads import Thread
from .types import (
    Command,
    EmptyInputError,
    Interrupt,
    InvalidUpdateError,
    RunnableConfig,
    StateSnapshot,
    Unsupported,
    refuse,
)
lazy from .builder import StateGraph

Config = RunnableConfig | None

_CONFIG = {"configurable", "recursion_limit", "max_concurrency", "tags", "metadata", "run_name", "callbacks"}
_INTERRUPT = "__interrupt__"


class CompiledStateGraph:
    def __init__(self, builder: StateGraph[*tuple[Any, ...]], app: App[Any], checkpointer: Saver | None) -> None:
        self.builder = builder
        self.app = app
        """The engine's graph."""
        self.name = app.name
        self.checkpointer = checkpointer
        self._saving: App[Any] | None = None
        self._inputs = channels.names(builder.input_schema)

    async def ainvoke(self, input: Any, config: Config = None, **options: Any) -> Any:
        mode = options.pop("stream_mode", "values")
        if mode != "values":
            return [chunk async for chunk in self.astream(input, config, stream_mode=mode, **options)]
        run = await self._run(input, self._invocation(config, **options), None)
        return self._output(run._final, _interrupts(run))

    def invoke(self, input: Any, config: Config = None, **options: Any) -> Any:
        return wait(self.ainvoke(input, config, _blocking=True, **options))

    async def abatch(
        self,
        inputs: Sequence[Any],
        config: Config | Sequence[Config] = None,
        *,
        return_exceptions: bool = False,
        **options: Any,
    ) -> list[Any]:
        configs = config if isinstance(config, Sequence) else [config] * len(inputs)
        if len(configs) != len(inputs):
            raise ValueError(f"There are {len(inputs)} inputs and {len(configs)} configs. Pass one, or one for each.")
        room = asyncio.Semaphore((configs and configs[0] and configs[0].get("max_concurrency")) or len(inputs))

        async def one(given: Any, config: Config) -> Any:
            async with room:
                return await self.ainvoke(given, config, **options)

        results = await asyncio.gather(*map(one, inputs, configs, strict=False), return_exceptions=True)
        for result in () if return_exceptions else results:
            if isinstance(result, BaseException):
                raise result
        return results

    def batch(self, inputs: Sequence[Any], config: Config | Sequence[Config] = None, **options: Any) -> list[Any]:
        return wait(self.abatch(inputs, config, **options))

    async def astream(
        self, input: Any, config: Config = None, *, stream_mode: str | Sequence[str] | None = None, **options: Any
    ) -> AsyncGenerator[Any]:
        async with contextlib.aclosing(self._chunks(input, config, stream_mode, options)) as batches:
            async for chunks in batches:
                for chunk in chunks:
                    yield chunk

    def stream(
        self, input: Any, config: Config = None, *, stream_mode: str | Sequence[str] | None = None, **options: Any
    ) -> Iterator[Any]:
        for chunks in iterate(self._chunks(input, config, stream_mode, options)):
            yield from chunks

    async def aget_state(self, config: RunnableConfig, **others: Any) -> StateSnapshot:
        refuse("get_state", others)
        thread = await self._thread(config)
        if (head := await thread.head()) is None:
            return StateSnapshot({}, (), config_of(thread.name), None, None, None, (), ())
        return head[0].snapshot(head[1])

    def get_state(self, config: RunnableConfig, **others: Any) -> StateSnapshot:
        return wait(self.aget_state(config, **others))

    async def aget_state_history(
        self, config: RunnableConfig, *, before: Config = None, limit: int | None = None, **others: Any
    ) -> AsyncGenerator[StateSnapshot]:
        refuse("get_state_history", others)
        skipping, count = before and before["configurable"]["checkpoint_id"], 0
        async for snapshot in (await self._thread(config)).history():
            if skipping:
                skipping = skipping != snapshot.config["configurable"]["checkpoint_id"] and skipping
            elif count != limit:
                count += 1
                yield snapshot
            else:
                return

    def get_state_history(self, config: RunnableConfig, **options: Any) -> Iterator[StateSnapshot]:
        return iterate(self.aget_state_history(config, **options))

    async def aupdate_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, **others: Any
    ) -> RunnableConfig:
        refuse("update_state", others)
        thread = await self._thread(config)
        try:
            checkpoint = await thread.update(channels.as_update(values), as_node, self._invocation(config))
            return config_of(thread.name, checkpoint)
        except (RunFailed, BadInput) as error:
            failure = _as_in_langgraph(error)
        raise failure

    def update_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, **others: Any
    ) -> RunnableConfig:
        return wait(self.aupdate_state(config, values, as_node, **others))

    def get_graph(self, **others: Any) -> SimpleNamespace:
        """Has `draw_mermaid()`."""
        refuse("get_graph", others)
        return SimpleNamespace(draw_mermaid=self.app.mermaid)

    def _repr_svg_(self) -> str:
        return self.app._repr_svg_()

    def _invocation(
        self,
        config: Config,
        *,
        context: Any = None,
        interrupt_before: Any = None,
        interrupt_after: Any = None,
        durability: str | None = None,
        _blocking: bool = False,
        **others: Any,
    ) -> Invocation:
        # Every step is committed before the next starts, which keeps the promise of any durability.
        refuse("a run", {**others, "version": others.get("version") not in (None, "v1")})
        if durability not in (None, "sync", "async", "exit"):
            raise Unsupported(f"fanin.langgraph doesn't support durability={durability!r}.")
        for names in interrupt_before, interrupt_after:
            for name in set(names) - self.builder.nodes.keys() if names and names != "*" else ():
                raise ValueError(f"There is no node {name!r} to interrupt at.")
        outer = current.get(None)
        if outer is not None:  # A node invokes this graph.
            config, context = config or outer.deps.config, outer.deps.context if context is None else context
        config = config or {}
        refuse("config", {key: config[key] for key in config.keys() - _CONFIG})
        schema = self.builder.context_schema
        if isinstance(context, dict) and (hints.is_model(schema) or dataclasses.is_dataclass(schema)):
            context = schema(**context)
        call = Invocation(config, context, blocking=_blocking, before=interrupt_before, after=interrupt_after)
        call.recursion_limit = config.get("recursion_limit") or call.recursion_limit
        call.slots = asyncio.Semaphore(config["max_concurrency"]) if config.get("max_concurrency") else None
        return call

    async def _thread(self, config: RunnableConfig) -> Thread:
        place = config.get("configurable", {})
        if self.checkpointer is None or place.get("thread_id") is None:
            raise ValueError('This needs a checkpointer, and config={"configurable": {"thread_id": ...}}.')
        refuse("config", {"checkpoint_ns": place.get("checkpoint_ns") or None})
        if self._saving is None:
            self._saving = self.app.using(store=await self.checkpointer.store(), hooks=self.app.hooks)
        return Thread(self._saving, str(place["thread_id"]), place.get("checkpoint_id"))

    async def _run(self, given: Any, call: Invocation, channel: Channel | None) -> Run[Any]:
        if type(given).__name__ == "Command":
            refuse("an input's Command", {"graph": given.graph})
            given = Command(update=channels.as_update(given.update), resume=given.resume, goto=listed(given.goto))
        elif isinstance(given := channels.as_update(given), dict) and self._inputs is not None:
            for name in given.keys() - self._inputs:
                raise InvalidUpdateError(f"The input has {name!r}, which is not in the graph's input schema.")
        token = merged_last.set({})
        try:
            if self.checkpointer is not None:
                return await (await self._thread(call.config)).invoke(given, call, channel)
            if given is None or isinstance(given, Command):
                raise EmptyInputError("There is no input, and no checkpointer to resume from.")
            if call.before or call.after or self.app.hooks.has_breakpoints:  # type: ignore[union-attr]
                raise Unsupported("interrupt_before= and interrupt_after= need a checkpointer.")
            live = LiveRun(self.app, os.urandom(12).hex(), call, None)
            live.channel = channel
            return await starting.start(live, given, None, False)
        except (RunFailed, BadInput) as error:
            failure = _as_in_langgraph(error)
        finally:
            merged_last.reset(token)
        raise failure

    async def _chunks(
        self, given: Any, config: Config, mode: Any, options: dict[str, Any]
    ) -> AsyncGenerator[list[Any]]:
        """Whatever is ready at once, so that a sync reader need not enter the loop for each chunk."""
        call, channel = self._invocation(config, **options), Channel()
        call.modes = (mode or "updates",) if mode is None or isinstance(mode, str) else tuple(mode)
        for name in set(call.modes) - {"values", "updates", "custom"}:
            raise Unsupported(f"fanin.langgraph doesn't support stream_mode={name!r}.")

        def chunks(pairs: Iterator[tuple[str, Any]]) -> list[Any]:
            return [pair if isinstance(mode, list | tuple) else pair[1] for pair in pairs if pair[0] in call.modes]

        task = asyncio.create_task(self._run(given, call, channel))
        task.add_done_callback(channel.wake)
        try:
            while channel.events or not task.done():
                if ready := chunks(self._translated(channel, call.modes)):
                    yield ready
                if not channel.events and not task.done():
                    await channel.news()
            yield chunks(self._ending(task.result(), call))
        finally:
            task.cancel()
            await outlast([task])
            task.cancelled() or task.exception()

    def _translated(self, channel: Channel, modes: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        while channel.events:
            event = channel.events.popleft()
            if type(event) is Emitted:
                if type(event.data) is not Shown:
                    yield "custom", thaw(event.data)
                elif "values" in modes and event.data.values:
                    yield "values", thaw(event.data.values)
            elif (
                type(event) is StepEnded and event.status == "done" and event.attempts and event.step_id.count("#") == 1
            ):
                yield "updates", {event.node: thaw(event.writes) or None}

    def _ending(self, run: Run[Any], call: Invocation) -> Iterator[tuple[str, Any]]:
        if run._final and (call.shown is None or run._final != call.shown or _wrote_last(run)):
            yield "values", thaw(run._final)
        if run.questions:
            interrupts = tuple(_interrupts(run))
            yield "updates", {_INTERRUPT: interrupts}
            if interrupts:
                yield "values", {**thaw(run._final), _INTERRUPT: interrupts}

    def _output(self, values: Values, interrupts: list[Interrupt]) -> Any:
        names = self.app.plan.outputs
        output = thaw(values if names is None else Values({name: values[name] for name in names if name in values}))
        return {**output, _INTERRUPT: interrupts} if interrupts else output or None


def _wrote_last(run: Run[Any]) -> bool:
    return run.status == "done" and bool(run._past.finished[-1].writes) and bool(run._past.finished[-1].parents)


def _interrupts(run: Run[Any]) -> list[Interrupt]:
    return [interrupt_of(question) for question in run.questions if question.value != BREAKPOINT]


def _as_in_langgraph(failure: RunFailed | BadInput) -> BaseException:
    """A node's exception comes out as itself. Raise it outside the `except`, so that it keeps its own context."""
    error = (failure.__cause__ or failure) if isinstance(failure, RunFailed) else failure
    if isinstance(error, MergeError) and not isinstance(error, Conflict) and error.__cause__:
        error = error.__cause__
    if isinstance(error, BadWrite | BadInput | Conflict):
        cause, error = error, InvalidUpdateError(str(error))
        error.__cause__ = cause
    return error
