"""Writing to a PostgreSQL store. A batch is one call of a function in the database, and so one round trip.

The server never waits for a replica in the middle of a commit, so one that freezes holds no lock. A change is accepted
only if its run's `length` is still its position. Every writer takes its locks in one order, so none can deadlock:
threads, graphs by digest, new runs by id, other runs by key, and then write keys.
"""

from collections.abc import Container, Iterator, Sequence
from operator import itemgetter
from typing import Any

from ..tracing.records import Intent
from .rows import Change, GraphRow, Intention

BATCH_BYTES = 64 * 2**20
"""More than this goes in several calls, since the server takes no message above 1 GB."""

FUNCTIONS = """
CREATE FUNCTION commit_changes(
    me bigint, moment float8, batch jsonb, blobs bytea[], of_change int[], positions int[], entries bytea[]
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    keys bigint[] := array_fill(0::bigint, ARRAY[(batch->>'size')::int]);  -- Stays 0 for a change that is refused.
    fresh bigint[] := ARRAY(SELECT nextval('run_keys') FROM generate_series(1, jsonb_array_length(batch->'new')));
    intents jsonb[] := '{}';
    c record;
BEGIN
    PERFORM lock_threads(ARRAY(SELECT jsonb_array_elements(batch->'new')->>'thread'));
    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'graphs') AS (digest bigint, shape int) LOOP
        INSERT INTO graphs VALUES (c.digest, blobs[c.shape]) ON CONFLICT DO NOTHING;
    END LOOP;

    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'new')
        AS (n int, rank int, id text, graph text, digest bigint, thread text, turn int, snapshot int, count int)
    LOOP
        IF c.turn > 1 THEN
            PERFORM FROM runs WHERE thread = c.thread AND graph = c.graph AND turn = c.turn - 1;
            CONTINUE WHEN NOT FOUND;
        END IF;
        INSERT INTO runs
        VALUES (fresh[c.rank], c.id, c.graph, c.digest, c.thread, c.turn, 'running', me, NULL, moment, moment, c.count)
        ON CONFLICT DO NOTHING;
        CONTINUE WHEN NOT FOUND;
        keys[c.n] := fresh[c.rank];
        IF c.snapshot IS NOT NULL THEN
            INSERT INTO snapshots VALUES (c.thread, c.graph, c.turn, blobs[c.snapshot])
            ON CONFLICT (thread, graph) DO UPDATE SET turn = excluded.turn, state = excluded.state;
        END IF;
    END LOOP;

    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'known') AS (n int, key bigint, position int, count int) LOOP
        UPDATE runs SET length = length + c.count WHERE key = c.key AND length = c.position;
        IF FOUND THEN keys[c.n] := c.key; END IF;
    END LOOP;
    INSERT INTO log SELECT keys[n], place, entry FROM unnest(of_change, positions, entries) AS e (n, place, entry)
    WHERE keys[n] > 0;

    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'marks') AS (n int, position int, mark int) WHERE keys[n] > 0 LOOP
        INSERT INTO marks VALUES (keys[c.n], c.position, blobs[c.mark])
        ON CONFLICT (key) DO UPDATE SET position = excluded.position, mark = excluded.mark;
    END LOOP;
    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'assignees') AS (n int, names text[], only_these bool)
        WHERE keys[n] > 0
    LOOP
        IF c.only_these THEN DELETE FROM assignees WHERE key = keys[c.n]; END IF;
        INSERT INTO assignees SELECT keys[c.n], unnest(c.names) ON CONFLICT DO NOTHING;
    END LOOP;
    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'standings') AS (n int, status text, due float8, digest bigint)
        WHERE keys[n] > 0
    LOOP
        UPDATE runs SET status = c.status, owner = CASE c.status WHEN 'running' THEN me END, due = c.due,
            updated = moment, digest = coalesce(c.digest, digest)
        WHERE key = keys[c.n];
        IF c.digest IS NOT NULL OR c.status IN ('done', 'cancelled') THEN DELETE FROM marks WHERE key = keys[c.n];
        END IF;
    END LOOP;

    FOR c IN SELECT * FROM jsonb_to_recordset(batch->'writes')
        AS (n int, key text, digest text, step text, status text, external_id text)
    LOOP
        IF c.status IS NULL THEN
            intents := array_append(intents, CASE WHEN keys[c.n] > 0 THEN intend(c.key, c.digest, c.step) END);
        ELSIF keys[c.n] > 0 THEN
            UPDATE writes SET status = c.status, external_id = c.external_id
            WHERE key = c.key AND status <> 'confirmed';
        END IF;
    END LOOP;
    RETURN jsonb_build_array(keys, intents);
END $$;

-- Claims a key if it is new or its write had failed. Gives the digest, the status and the external id that it found.
CREATE FUNCTION intend(name text, arguments text, claimant text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE earlier writes;
BEGIN
    INSERT INTO writes VALUES (name, arguments, 'unknown', NULL, claimant) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        SELECT * INTO earlier FROM writes WHERE key = name FOR UPDATE;
        IF earlier.step = claimant THEN earlier.digest := arguments; END IF;
        IF earlier.status <> 'failed' OR earlier.digest <> arguments THEN
            RETURN jsonb_build_array(
                earlier.digest, coalesce(nullif(earlier.status, 'failed'), 'unknown'), earlier.external_id
            );
        END IF;
        UPDATE writes SET digest = arguments, status = 'unknown', external_id = NULL, step = claimant WHERE key = name;
    END IF;
    RETURN jsonb_build_array(arguments, 'new', NULL);
END $$;

CREATE FUNCTION close_run(name text, last bytea, statuses text[], new_status text, moment float8)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE run runs;
BEGIN
    UPDATE runs SET status = coalesce(new_status, status), due = NULL, updated = moment, length = length + 1
    WHERE id = name AND status = ANY (statuses) RETURNING * INTO run;
    IF NOT FOUND THEN RETURN 'false'; END IF;
    INSERT INTO log VALUES (run.key, run.length - 1, last);
    DELETE FROM assignees WHERE key = run.key;
    DELETE FROM marks WHERE key = run.key;
    RETURN 'true';
END $$;
"""


def portions(changes: Sequence[Change]) -> Iterator[Sequence[Change]]:
    start = size = 0
    for end, change in enumerate(changes):
        more = sum(map(len, change.entries)) + len((change.new and change.new.snapshot) or b"")
        if size and size + more > BATCH_BYTES:
            yield changes[start:end]
            start, size = end, 0
        size += more
    if changes:
        yield changes[start:]


class Batch:
    """Changes as the arguments of `commit_changes`. A change is known there by its number `n`, from 1."""

    def __init__(self, changes: Sequence[Change], known_graphs: Container[int]) -> None:
        self._changes = changes
        self._blobs: list[bytes] = []
        self._intentions: list[Intention] = []
        self._rows: dict[str, list[dict[str, Any]]] = {
            name: [] for name in ("graphs", "new", "known", "marks", "assignees", "standings", "writes")
        }
        self.graphs: dict[int, GraphRow] = {}
        of_change: list[int] = []
        positions: list[int] = []
        entries: list[bytes] = []
        for n, change in enumerate(changes, 1):
            count = len(change.entries)
            of_change += [n] * count
            positions += range(change.position, change.position + count)
            entries += change.entries
            if change.new is None:
                self._add("known", n=n, key=change.key, position=change.position, count=count)
            if not change.only_appends:
                self._add_rest(n, change)
        for digest in sorted(self.graphs):
            if digest not in known_graphs:
                self._add("graphs", digest=digest, shape=self._blob(self.graphs[digest].shape))
        for name, order in (("new", "id"), ("known", "key"), ("writes", "key")):
            self._rows[name].sort(key=itemgetter(order))
        self._intentions.sort(key=lambda intention: intention.key)
        self.arguments = {"size": len(changes), **self._rows}, self._blobs, of_change, positions, entries

    def take(self, result: Any) -> None:
        """Tell each change what became of it."""
        keys, intents = result
        for change, key in zip(self._changes, keys, strict=True):
            change.key, change.refused = key or change.key, not key
        for intention, found in zip(self._intentions, intents, strict=True):
            if found is not None:
                intention.found_digest, intention.found = found[0], Intent(*found[1:])

    def _add_rest(self, n: int, change: Change) -> None:
        if new := change.new:
            self.graphs[new.graph.digest] = new.graph
            self._add(
                "new",
                n=n,
                rank=len(self._rows["new"]) + 1,
                id=new.id,
                graph=new.graph.name,
                digest=new.graph.digest,
                thread=new.thread,
                turn=new.turn,
                snapshot=None if new.snapshot is None else self._blob(new.snapshot),
                count=len(change.entries),
            )
        if change.mark:
            self._add("marks", n=n, position=change.position + change.mark_offset, mark=self._blob(change.mark))
        if change.assignees:
            self._add("assignees", n=n, names=change.assignees, only_these=False)
        if standing := change.standing:
            if standing.graph:
                self.graphs[standing.graph.digest] = standing.graph
            if standing.assignees is not None:
                self._add("assignees", n=n, names=standing.assignees, only_these=True)
            digest = standing.graph.digest if standing.graph else None
            self._add("standings", n=n, status=standing.status, due=standing.due, digest=digest)
        for write in change.writes or ():
            if isinstance(write, Intention):
                self._intentions.append(write)
                self._add("writes", n=n, key=write.key, digest=write.digest, step=write.step)
            else:
                self._add("writes", n=n, **write._asdict())

    def _add(self, name: str, **row: Any) -> None:
        self._rows[name].append(row)

    def _blob(self, data: bytes) -> int:
        self._blobs.append(data)
        return len(self._blobs)
