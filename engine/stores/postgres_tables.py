"""The tables of a PostgreSQL store, and how replicas that start together create them once."""

from . import postgres_commits, postgres_copy, postgres_removal
from .postgres_url import Address
from .sql import APPLICATION_ID
lazy from .postgres_link import Connection

FORMAT_VERSION = 1
"""Of the tables and the functions together."""

# Every commit of a run updates `length`. It is in no index and pages keep room, so such an update touches no index.
_TABLES = f"""
CREATE TABLE fanin_format (version int NOT NULL);
INSERT INTO fanin_format VALUES ({FORMAT_VERSION});
CREATE TABLE graphs (digest bigint PRIMARY KEY, shape bytea NOT NULL);
CREATE TABLE runs (
    key bigint PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    graph text COLLATE "C" NOT NULL,
    digest bigint NOT NULL,
    thread text COLLATE "C",
    turn int,
    status text COLLATE "C" NOT NULL,
    owner bigint,
    due float8,
    created float8 NOT NULL,
    updated float8 NOT NULL,
    length int NOT NULL
) WITH (fillfactor = 70);
CREATE SEQUENCE run_keys OWNED BY runs.key;
CREATE INDEX runs_by_time ON runs (created, key);
CREATE INDEX runs_by_graph ON runs (graph, created, key);
CREATE INDEX runs_by_status ON runs (status, created, key) WHERE status <> 'done';
CREATE INDEX runs_by_due ON runs (due) WHERE due IS NOT NULL;
CREATE UNIQUE INDEX runs_by_thread ON runs (thread, graph, turn) WHERE thread IS NOT NULL;
CREATE TABLE log (key bigint, position int, entry bytea NOT NULL, PRIMARY KEY (key, position));
CREATE TABLE assignees (key bigint, assignee text COLLATE "C", PRIMARY KEY (key, assignee));
CREATE INDEX assignees_by_name ON assignees (assignee, key);
CREATE TABLE writes (
    key text COLLATE "C" PRIMARY KEY, digest text NOT NULL, status text NOT NULL, external_id text, step text NOT NULL
);
CREATE TABLE marks (key bigint PRIMARY KEY, position int NOT NULL, mark bytea NOT NULL);
CREATE TABLE snapshots (
    thread text COLLATE "C", graph text COLLATE "C", turn int NOT NULL, state bytea NOT NULL,
    PRIMARY KEY (thread, graph)
);
CREATE TABLE receipts (owner bigint PRIMARY KEY, number bigint NOT NULL, result jsonb, written timestamptz NOT NULL);
CREATE TABLE copied (digest bytea PRIMARY KEY);
"""

_FUNCTIONS = """
-- The stores that are alive: each holds an advisory lock on its own number.
CREATE FUNCTION living() RETURNS bigint[] LANGUAGE sql AS $$
    SELECT ARRAY(
        SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND granted
    )
$$;

-- Held by whoever adds or removes a turn. Threads share 64 locks, so a batch cannot fill the server's lock table.
CREATE FUNCTION lock_threads(names text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE bucket int;
BEGIN
    FOR bucket IN SELECT DISTINCT hashtext(name) & 63 FROM unnest(names) name WHERE name IS NOT NULL ORDER BY 1 LOOP
        PERFORM pg_advisory_xact_lock('runs'::regclass::oid::int, bucket);
    END LOOP;
END $$;

-- The result of a store's write, if it has been made. Waits for an earlier try that is still under way.
CREATE FUNCTION receipt(me bigint, wanted bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE latest receipts;
BEGIN
    INSERT INTO receipts VALUES (me, 0, NULL, now()) ON CONFLICT DO NOTHING;
    SELECT * INTO latest FROM receipts WHERE owner = me FOR UPDATE;
    RETURN CASE WHEN latest.number >= wanted THEN latest.result END;
END $$;

CREATE FUNCTION keep_receipt(me bigint, made bigint, outcome jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    UPDATE receipts SET number = made, result = outcome, written = now() WHERE owner = me;
    RETURN outcome;
END $$;
"""


async def prepare(connection: Connection, address: Address, create: bool) -> None:
    """Check the store, after creating it if its schema is missing or empty. Refuses a schema that is not ours."""
    schema = address.schema
    namespace = f"SELECT oid FROM pg_namespace WHERE nspname = '{schema}'"
    contents = f"SELECT relname FROM pg_class WHERE relnamespace = ({namespace})"
    if connection.get_settings().server_encoding != "UTF8":
        raise address.error("the database's encoding is not UTF8")
    if not await connection.fetch(contents):
        if not create:
            raise address.error(f"the database has no store in the schema {schema!r}")
        # One statement, so that a replica that freezes here holds the lock no longer than the server takes.
        await connection.execute(f"""
            DO $create$ BEGIN
                PERFORM pg_advisory_xact_lock({APPLICATION_ID}, hashtext('{schema}'));
                IF EXISTS ({contents}) THEN RETURN; END IF;
                IF NOT EXISTS ({namespace}) THEN CREATE SCHEMA "{schema}"; END IF;
                {_TABLES} {_FUNCTIONS} {postgres_commits.FUNCTIONS} {postgres_removal.FUNCTIONS}
                {postgres_copy.FUNCTIONS}
            END $create$
        """)
    if not await connection.fetch(f"{contents} AND relname = 'fanin_format'"):
        raise address.error(f"the schema {schema!r} is not a fanin store, and was left untouched. Choose another")
    version = await connection.fetchval(f'SELECT max(version) FROM "{schema}".fanin_format')
    if version != FORMAT_VERSION:
        raise address.error(
            f"it has format {version}, and this fanin reads up to {FORMAT_VERSION}. It was left untouched."
            " Upgrade fanin"
        )
