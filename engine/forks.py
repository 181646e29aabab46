"""A fork is a copy of a run's log without what followed from one step. It needs nothing of the original afterwards."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .errors import BadInput, BadWrite
from .reading import Level, Reading
from .steps import LiveStep
from .stores.codec import Codec, encode
from .stores.entries import Amended, Begin, End, Entry, Intended, Outcome, Raced, Resumed
from .stores.rows import StoredRun


def forked(
    reading: Reading, run_id: str, at: str, update: Mapping[str, Any], renamed: Mapping[str, str] | None, codec: Codec
) -> StoredRun:
    """The fork as if it had been stored, and stopped."""
    level, step = reading.find(at)
    if step.dropped or (step.route is None and step.parents) or (update and step.status == "skipped"):
        raise BadInput(f"A run cannot be forked at {at!r}, which did not run to its end. Fork at the step before it.")
    try:
        if not isinstance(update, Mapping):
            raise BadWrite("is not a dict of writes.")
        writes = codec.tag_fields(level.graph.schema.check(update, level.scope().values([step]), {}))
    except BadWrite as error:
        raise BadInput(f"The update {error.args[0]}") from error
    node = level.graph.plan.by_name.get(step.node.name) if level.graph.plan else None
    reroute = bool(node and node.routers) and step.chosen is None and step.owner is None

    gone, reopened = _after(level, step, at.removesuffix(step.id), reroute)
    entries = []
    for entry, data in zip(reading.entries, reading.stored.entries, strict=True):
        if isinstance(entry, Begin):  # With its thread's state, since it leaves the thread.
            assert reading.past.base is not None
            input, base = (codec.tag_fields(dict(values)) for values in (reading.input, reading.past.base))
            data = encode(Begin(input, base, entry.version))
        elif isinstance(entry, Resumed):
            kept = {
                key: names for key, names in entry.rerouted.items() if not _within(key, gone) and key not in reopened
            }
            data = encode(Resumed(entry.renamed, kept if not reading.renames else {}))
        elif not _stays(entry, gone, reopened, at if reroute else ""):
            continue
        entries.append(data)
    if renamed:
        entries.append(encode(Resumed(dict(renamed))))
    entries.append(encode(Amended(at, writes, reroute)))
    info = replace(reading.stored.info, id=run_id, thread=None, status="stopped")
    return StoredRun(0, info, reading.stored.graph, None, None, False, entries, len(entries))


def _after(level: Level, step: LiveStep, prefix: str, reroute: bool) -> tuple[set[str], set[str]]:
    """The ids of the steps that followed from `step`, and of those that it is a part of, which must end again."""
    gone: set[str] = set()
    reopened: set[str] = set()
    while True:
        if step.owner is not None:
            step = step.owner
            reopened.add(prefix + step.id)
        nodes = level.graph.plan.by_name if level.graph.plan else {}
        later, live = {step}, 0
        for other in (other for other in (*level.finished, *level.unfinished) if other.owner is None):
            node = nodes.get(other.node.name, other.node)
            # A join follows from a step that it waited for, also if that step then led elsewhere.
            if other is not step and (live & node.mask or not later.isdisjoint(other.parents)):
                later.add(other)
                gone.add(prefix + other.id)
            if other in later and (other is not step or reroute or reopened):
                live |= 1 << node.group
        if level.host is None:
            return gone, reopened
        level, step = level.host
        prefix = prefix.removesuffix(f"{step.id}/")
        reopened.add(prefix + step.id)


def _within(step_id: str, steps: set[str]) -> bool:
    """Whether it is one of `steps`, an item of one or inside one."""
    return step_id in steps or any(step_id[:end] in steps for end, letter in enumerate(step_id) if letter in "[/")


def _stays(entry: Entry, gone: set[str], reopened: set[str], rerouted: str) -> bool:
    if isinstance(entry, Raced):  # A race that one of its winners must run again is open again.
        prefix = entry.join[: entry.join.rfind("#")]
        prefix = entry.join[: entry.join.find("/", len(prefix)) + 1] if "#" in entry.join else ""
        winners = [prefix + winner for winner in entry.winners]
        return not any(_within(winner, gone) or winner in reopened or winner == rerouted for winner in winners)
    if isinstance(entry, Begin | End | Intended | Resumed):
        return False
    return not _within(entry.id, gone) and not (isinstance(entry, Outcome | Amended) and entry.id in reopened)
