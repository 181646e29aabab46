"""What an input means on a thread: a new run, the rest of the last one, or a new one from a checkpoint."""

import os
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from fanin import START, App, MemoryStore, NotFound, Run, RunBusy, starting
from fanin.lifecycle import LiveRun
from fanin.reading import Reading
from fanin.schema import Writes
from fanin.stores.rows import Change, NewRun, Standing, StoredThread
from fanin.streaming import Channel

from .callables import Invocation
from .checkpoints import Checkpoints, interrupt_of, is_by_id
from .stepping import BREAKPOINT, Rerouted, node_of
from .types import Command, EmptyInputError, InvalidUpdateError, StateSnapshot

Head = tuple[Checkpoints, int]
"""A run, and the depth of one of its checkpoints."""


class _Turn(NamedTuple):
    live: LiveRun
    thread: StoredThread
    state: Writes
    whole: bool
    """Whether `state` is another than the one that the thread's done runs left."""


class Thread:
    def __init__(self, app: App[Any], name: str, checkpoint: str | None) -> None:
        self._app = app
        self._archive = app.stored()
        self.name = name
        self._checkpoint = checkpoint

    async def head(self) -> Head | None:
        """The checkpoint that the config names, or else the latest."""
        if self._checkpoint is not None:
            run_id = self._checkpoint.rpartition(":")[0] or self._checkpoint
        elif latest := (await self._archive.store.load_thread(self._app.name, self.name, 1)).latest:
            run_id = latest.id
        else:
            return None
        reading = await self._archive.load(run_id, {})
        if reading.stored.info.thread != self.name:
            raise NotFound(f"The thread {self.name!r} has no checkpoint {self._checkpoint!r}.")
        run = Checkpoints(reading, self._app.plan)
        return run, run.depth_of(self._checkpoint)

    async def history(self) -> AsyncIterator[StateSnapshot]:
        """Newest first."""
        later, cursor = None, None
        while True:
            page = await self._archive.store.runs(graph=self._app.name, thread=self.name, cursor=cursor)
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
            turn = await self._next_turn("input", call, await self.head() if self._checkpoint else None)
            turn.live.channel = channel
            return await starting.start_turn(turn.live, given, self.name, turn.thread, turn.state, turn.whole)
        command: Command[Any] = given or Command()
        if (head := await self.head()) is None:
            raise EmptyInputError(f"There is no input, and the thread {self.name!r} has nothing to resume.")
        run, depth = head
        paused = run.reading.run()
        latest = self._checkpoint is None or (depth == run.last and paused.status == "paused")
        if command.update or command.goto or not latest:
            stand_ins = run.stand_ins(depth)
            if command.goto:
                stand_ins[START] = Rerouted([*stand_ins.get(START, Rerouted([])).goto, *command.goto])
            thread, halted = await self._halted("fork", command.update, call, stand_ins, head)
            log, status = halted.stored.entries, halted.stored.info.status
            if latest and status == "paused":
                unanswered = {question.id for question in paused.questions} - _answers(paused, command.resume).keys()
                log, status = run.carried_into(halted, unanswered, set(map(node_of, command.goto))), "stopped"
            await self._add(thread, halted.id, log, Standing(status))
            paused = (await self._archive.load(halted.id, {})).run()
        if command.resume is not None and {question.value == BREAKPOINT for question in paused.questions} == {True}:
            # The node that asked was put back before its start, and must come to its question again.
            paused = await self._resume(paused, None, call, None)
            if not paused.questions:
                return paused
        return await self._resume(paused, command.resume, call, channel)

    async def update(self, values: Any, as_node: str | None, call: Invocation) -> str:
        """Gives the id of the new checkpoint."""
        head, stand_ins = await self.head(), {}
        if as_node is not None and as_node not in self._app.plan.by_name:
            raise InvalidUpdateError(f"There is no node {as_node!r}.")
        if head is not None:
            as_node = as_node or head[0].latest_node(head[1])
            earlier = head[0].stand_ins(head[1])
            due = {node_of(leg) for stand_in in earlier.values() for leg in stand_in.goto}
            # As any other node than these, the update skips all that was due.
            for name, stand_in in earlier.items() if as_node in due or as_node in earlier else ():
                # The node that it stands for is passed, and the other branches stay where they were.
                if goto := [leg for leg in stand_in.goto if node_of(leg) != as_node]:
                    stand_ins[name] = Rerouted(goto)
        thread, halted = await self._halted("update", values, call, {**stand_ins, as_node or START: None}, head)
        await self._add(thread, halted.id, halted.stored.entries, Standing(halted.stored.info.status))
        return f"{halted.id}:0"

    async def _next_turn(self, source: str, call: Invocation, head: Head | None) -> _Turn:
        """From `head`, or else from wherever the last run got to."""
        live = LiveRun(self._app, "", call, None)
        thread, state = await self._archive.thread(self.name, live.watched)
        offset, whole = -1 if source == "input" else 0, False
        if (latest := thread.latest) is not None:
            if whole := head is not None or latest.status != "done" or not thread.since:
                reading = await self._archive.load(latest.id, {})
                if reading.stored.owned or latest.id in self._archive.store.live:
                    raise self._busy(latest.id)
            else:
                reading = Reading(thread.since[-1], self._app.plan, self._archive.codec, {}, {})
            run, depth = head or (run := Checkpoints(reading, self._app.plan), run.last)
            offset, state = run.offset + depth - run.first + 1, run.values(depth) if whole else state
        live.id = f"{source}.{offset}.{os.urandom(12).hex()}"
        return _Turn(live, thread, state, whole)

    async def _halted(
        self, source: str, update: Any, call: Invocation, stand_ins: dict[str, Any], head: Head | None
    ) -> tuple[StoredThread, Reading]:
        """A run that has taken its stand-ins, and paused before any node.

        It is made aside and then added whole. A thread that held half of it would call the nodes that it stands for.
        """
        call = Invocation(call.config, call.context, halt=True, stand_ins=stand_ins or {START: Rerouted([])})
        turn = await self._next_turn(source, call, head)
        live = LiveRun(self._app.using(store=MemoryStore(), hooks=self._app.hooks), turn.live.id, call, None)
        await starting.start_turn(live, update or {}, self.name, StoredThread(None, 0, None, []), turn.state, True)
        return turn.thread, await live.app.stored().load(live.id, {})

    async def _add(self, thread: StoredThread, run_id: str, log: list[bytes], standing: Standing) -> None:
        new = NewRun(run_id, self._archive.graph, self.name, thread.turns + 1)
        change = Change(log, new=new, standing=standing)
        await self._archive.store.commit([change])
        if change.refused:
            raise self._busy(run_id)
        if thread.latest is not None:
            await self._archive.cancel(thread.latest.id)

    async def _resume(self, run: Run[Any], value: Any, call: Invocation, channel: Channel | None) -> Run[Any]:
        live = LiveRun(self._app, run.id, call, None)
        live.channel = channel
        return await starting.resume(live, answers=_answers(run, value))

    def _busy(self, run_id: str) -> RunBusy:
        return RunBusy(f"The thread {self.name!r} is being run by another caller.", run_id)


def _answers(run: Run[Any], resume: Any) -> dict[str, Any]:
    """By question. Any call passes the breakpoints."""
    answers = {question.id: True for question in run.questions if question.value == BREAKPOINT}
    asked = {interrupt_of(question).id: question.id for question in run.questions if question.id not in answers}
    if is_by_id(resume):
        return answers | {asked[key]: answer for key, answer in resume.items() if key in asked}
    if resume is not None and len(asked) > 1:
        raise RuntimeError(f"There are {len(asked)} interrupts. Pass Command(resume={{id: value}}).")
    return answers if resume is None else answers | dict.fromkeys(asked.values(), resume)
