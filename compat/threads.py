"""What an input means on a thread: a new run, the rest of the last one, or a new one from a checkpoint."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from typing import Any

from fanin import START, App, CannotResume, NotFound, Run, RunBusy, starting
from fanin.lifecycle import LiveRun
from fanin.reading import Reading
from fanin.schema import Values
from fanin.streaming import Channel

from .callables import Invocation
from .checkpoints import Checkpoints
from .stepping import BREAKPOINT, Rerouted
from .types import Command, EmptyInputError, InvalidUpdateError, StateSnapshot


class Thread:
    def __init__(self, app: App[Any], name: str, checkpoint: str | None) -> None:
        self._app = app
        self._archive = app.stored()
        self._name = name
        self._checkpoint = checkpoint

    async def head(self) -> tuple[Checkpoints, int] | None:
        """The checkpoint that the config names, or else the latest."""
        if self._checkpoint is not None:
            run_id = self._checkpoint.rpartition(":")[0] or self._checkpoint
        elif latest := (await self._archive.store.load_thread(self._app.name, self._name, 1)).latest:
            run_id = latest.id
        else:
            return None
        reading = await self._archive.load(run_id, {})
        if reading.stored.info.thread != self._name:
            raise NotFound(f"The thread {self._name!r} has no checkpoint {self._checkpoint!r}.")
        run = Checkpoints(reading, self._app.plan)
        return run, run.depth_of(self._checkpoint)

    async def history(self) -> AsyncIterator[StateSnapshot]:
        """Newest first."""
        later, cursor = None, None
        while True:
            page = await self._archive.store.runs(graph=self._app.name, thread=self._name, cursor=cursor)
            for info in page:
                run = Checkpoints(await self._archive.load(info.id, {}), self._app.plan)
                for depth in range(run.last, run.first - 1, -1):
                    snapshot = run.snapshot(depth)
                    if later is not None:
                        yield later if later.parent_config else later._replace(parent_config=snapshot.config)
                    later = snapshot
            if (cursor := page.next) is None:
                break
        if later is not None:
            yield later

    async def invoke(self, given: Any, call: Invocation, channel: Channel | None) -> Run[Any]:
        if given is not None and not isinstance(given, Command):
            return await self._turn("input", given, call, channel, await self.head() if self._checkpoint else None)
        command: Command[Any] = given or Command()
        if (head := await self.head()) is None:
            raise EmptyInputError(f"There is no input, and the thread {self._name!r} has nothing to resume.")
        run, depth = head
        if run.is_cut_off():
            raise CannotResume(
                f"An update or a replay of the thread {self._name!r} failed or crashed before it was stored whole."
                " Do it again, with the config of the checkpoint before it from get_state_history."
            )
        latest = self._checkpoint is None or (depth == run.last and run.reading.stored.info.status == "paused")
        if command.update or command.goto or not latest:
            call.stand_ins = run.stand_ins(depth)
            if command.goto:
                call.stand_ins[START] = Rerouted([*call.stand_ins.get(START, Rerouted([])).goto, *command.goto])
            # What was paused has had its breakpoint.
            halted = await self._turn("fork", command.update or {}, self._halting(call), None, head)
            return await self._resume(halted, command.resume, call, channel)
        return await self._resume(run.reading.run(), command.resume, call, channel)

    async def update(self, values: Any, as_node: str | None, call: Invocation) -> Run[Any]:
        head = await self.head()
        if as_node is not None and as_node not in self._app.plan.by_name:
            raise InvalidUpdateError(f"There is no node {as_node!r}.")
        if head is not None:
            as_node = as_node or head[0].latest_node(head[1])
            stand_ins = head[0].stand_ins(head[1])
            due = {getattr(leg, "node", leg) for stand_in in stand_ins.values() for leg in stand_in.goto}
            # As any other node than these, the update skips all that was due.
            for name, stand_in in stand_ins.items() if as_node in due or as_node in stand_ins else ():
                # The node that it stands for is passed, and the other branches stay where they were.
                if goto := [leg for leg in stand_in.goto if getattr(leg, "node", leg) != as_node]:
                    call.stand_ins[name] = Rerouted(goto)
        call.stand_ins[as_node or START] = None
        return await self._turn("update", values or {}, self._halting(call), None, head)

    def _halting(self, call: Invocation) -> Invocation:
        stand_ins, call.stand_ins = call.stand_ins or {START: Rerouted([])}, {}
        return Invocation(call.config, call.context, halt=True, stand_ins=stand_ins)

    async def _turn(
        self, source: str, given: Any, call: Invocation, channel: Channel | None, head: tuple[Checkpoints, int] | None
    ) -> Run[Any]:
        """A new run: from `head`, or else from wherever the last one got to."""
        live = self._live("", call, channel)
        thread, state = await self._archive.thread(self._name, live.watched)
        latest, base = thread.latest, None
        offset = -1 if source == "input" else 0
        if latest is not None:
            if head is not None or latest.status != "done" or not thread.since:
                run = Checkpoints(await self._archive.load(latest.id, {}), self._app.plan)
                if run.reading.stored.owned or latest.id in self._archive.store.live:
                    raise RunBusy(f"The thread {self._name!r} is being run by another caller.", latest.id)
                run, depth = head or (run, run.last)
                base = Values(run.values(depth))
            else:
                run = Checkpoints(
                    Reading(thread.since[-1], self._app.plan, self._archive.codec, {}, {}), self._app.plan
                )
                depth = run.last
            offset = run.offset + depth - run.first + 1
        live.id = f"{source}.{offset}.{os.urandom(12).hex()}"
        return await starting.start_turn(
            live, given, self._name, thread, state if base is None else base, base is not None
        )

    async def _resume(self, run: Run[Any], value: Any, call: Invocation, channel: Channel | None) -> Run[Any]:
        stops = {question.id: True for question in run.questions if question.value == BREAKPOINT}
        if stops and value is not None and len(stops) == len(run.questions):
            # The node that asked was put back before its start, and must come to its question again.
            run = await starting.resume(self._live(run.id, call, None), answers=stops)
            stops = {}
            if not run.questions:
                return run
        asked = [question.id for question in run.questions if question.value != BREAKPOINT]
        answers: dict[str, Any] = {}
        if isinstance(value, dict) and value and value.keys() <= set(asked):
            answers = value
        elif value is not None and len(asked) > 1:
            raise RuntimeError(f"There are {len(asked)} interrupts. Pass Command(resume={{id: value}}).")
        elif value is not None and asked:
            answers = {asked[0]: value}
        return await starting.resume(self._live(run.id, call, channel), answers=stops | answers)

    def _live(self, run_id: str, call: Invocation, channel: Channel | None) -> LiveRun:
        live = LiveRun(self._app, run_id, call, None)
        live.channel = channel
        return live
