"""Copying a SQLite store into PostgreSQL. Logs go over as they are, so no graph's code is needed.

A copy only adds. Each run arrives whole or not at all, a turn only after the one before it, and the write keys before
any run. So a copy that was cut off, or has finished, can be made again. As with commits, a batch is one call.
"""

import os
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from .sql_export import Export, ExportedRun

FUNCTIONS = """
-- Of two records of a key, the one that is surer that the write was made stands.
CREATE FUNCTION copy_writes(keys text[], digests text[], statuses text[], external_ids text[], steps text[])
RETURNS jsonb LANGUAGE sql AS $$
    WITH changed AS (
        INSERT INTO writes SELECT * FROM unnest(keys, digests, statuses, external_ids, steps)
        ON CONFLICT (key) DO UPDATE
        SET digest = excluded.digest, status = excluded.status, external_id = excluded.external_id, step = excluded.step
        WHERE (writes.status, excluded.status)
            IN (('failed', 'unknown'), ('failed', 'confirmed'), ('unknown', 'confirmed'))
        RETURNING 1
    ) SELECT to_jsonb(count(*)) FROM changed
$$;

-- Gives the ids of the runs that it added, and of those that it had to leave out.
CREATE FUNCTION copy_runs(batch jsonb, blobs bytea[], of_run int[], positions int[], entries bytea[])
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    keys bigint[] := array_fill(0::bigint, ARRAY[jsonb_array_length(batch->'runs')]);
    added text[] := '{}';
    left_out text[] := '{}';
    c record;
    here runs;
    latest text;
BEGIN
    PERFORM lock_threads(ARRAY(SELECT jsonb_array_elements(batch->'runs')->>'thread'));
    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'graphs') AS (digest bigint, shape int) ORDER BY digest LOOP
        INSERT INTO graphs VALUES (c.digest, blobs[c.shape]) ON CONFLICT DO NOTHING;
    END LOOP;

    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'runs') AS (
        n int, id text, graph text, thread text, created float8, length int, last int, identity int,
        follows text, follows_left_out bool
    ) LOOP
        SELECT * INTO here FROM runs WHERE id = c.id;
        IF FOUND THEN
            PERFORM FROM log WHERE key = here.key AND position = c.length - 1 AND entry = blobs[c.last];
            CONTINUE WHEN FOUND AND here.created = c.created;
        ELSE
            CONTINUE WHEN EXISTS (SELECT FROM copied WHERE digest = blobs[c.identity]);  -- It has been deleted since.
            SELECT id INTO latest FROM runs WHERE thread = c.thread AND graph = c.graph ORDER BY turn DESC LIMIT 1;
            IF c.follows IS NULL AND latest IS NULL OR c.follows = ANY (added)
                OR c.follows = latest AND NOT c.follows_left_out AND c.follows <> ALL (left_out)
            THEN
                keys[c.n] := nextval('run_keys');
                added := added || c.id;
                CONTINUE;
            END IF;
        END IF;
        left_out := left_out || c.id;
    END LOOP;

    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'runs') AS (
        n int, id text, graph text, digest bigint, thread text, turn int, status text, due float8, created float8,
        updated float8, length int, identity int, assignees text[], mark_position int, mark int, snapshot int
    ) WHERE keys[n] > 0 ORDER BY id COLLATE "C" LOOP
        INSERT INTO runs
        VALUES (keys[c.n], c.id, c.graph, c.digest, c.thread, c.turn, c.status, NULL, c.due, c.created, c.updated,
            c.length);
        INSERT INTO copied VALUES (blobs[c.identity]);
        INSERT INTO assignees SELECT keys[c.n], unnest(c.assignees);
        INSERT INTO marks SELECT keys[c.n], c.mark_position, blobs[c.mark] WHERE c.mark IS NOT NULL;
        INSERT INTO snapshots SELECT c.thread, c.graph, c.turn, blobs[c.snapshot] WHERE c.snapshot IS NOT NULL
        ON CONFLICT (thread, graph) DO UPDATE SET turn = excluded.turn, state = excluded.state;
    END LOOP;
    INSERT INTO log SELECT keys[n], place, entry FROM unnest(of_run, positions, entries) AS e (n, place, entry)
    WHERE keys[n] > 0;
    RETURN jsonb_build_array(added, left_out);
END $$;
"""


@dataclass
class Copied:
    """What a copy did."""

    runs: int = 0
    """How many were added."""
    present: int = 0
    """How many an earlier copy had added. They may have gone on since, or been deleted."""
    write_keys: int = 0
    """How many were added or brought up to date."""
    conflicts: list[str] = field(default_factory=list)
    """The runs that were left out: their id or their turn is another run's, or they went on in SQLite after a copy."""


async def copy(path: str | os.PathLike[str], write: Callable[..., Awaitable[Any]]) -> Copied:
    copied = Copied()
    left_out: set[str] = set()
    async with Export(path) as source:
        async for writes in source.write_keys():
            copied.write_keys += await write("copy_writes", *zip(*writes, strict=True))
        async for runs in source.whole_runs():
            added, conflicts = await write("copy_runs", *_arguments(runs, left_out))
            copied.runs += len(added)
            copied.present += len(runs) - len(added) - len(conflicts)
            copied.conflicts += conflicts
            left_out.update(conflicts)
    return copied


def _arguments(runs: Sequence[ExportedRun], left_out: Container[str | None]) -> tuple[Any, ...]:
    blobs: list[bytes] = []

    def numbered(**given: bytes | None) -> dict[str, int | None]:
        numbers: dict[str, int | None] = dict.fromkeys(given)
        for name, blob in given.items():
            if blob is not None:
                blobs.append(blob)
                numbers[name] = len(blobs)
        return numbers

    graphs = [
        {"digest": digest, **numbered(shape=shape)} for digest, shape in {(run.digest, run.shape) for run in runs}
    ]
    rows = [
        {name: value for name, value in run._asdict().items() if name not in ("shape", "entries")}
        | {"n": n, "length": len(run.entries), "follows_left_out": run.follows in left_out}
        | numbered(identity=run.identity, last=run.entries[-1], mark=run.mark, snapshot=run.snapshot)
        for n, run in enumerate(runs, 1)
    ]
    log = [(n, *entry) for n, run in enumerate(runs, 1) for entry in enumerate(run.entries)]
    return {"graphs": graphs, "runs": rows}, blobs, *zip(*log, strict=True)
