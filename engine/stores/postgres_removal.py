"""The functions that delete runs from a PostgreSQL store. They lock in the order that commits do."""

from .sql_removal import BATCH

FUNCTIONS = f"""
CREATE FUNCTION erase(keys bigint[]) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM snapshots WHERE (thread, graph) IN (SELECT thread, graph FROM runs WHERE key = ANY (keys));
    DELETE FROM log WHERE key = ANY (keys);
    DELETE FROM assignees WHERE key = ANY (keys);
    DELETE FROM marks WHERE key = ANY (keys);
    DELETE FROM runs WHERE key = ANY (keys);
    RETURN cardinality(keys);
END $$;

CREATE FUNCTION has_later_turn(run runs) RETURNS bool LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM runs WHERE thread = run.thread AND graph = run.graph AND turn > run.turn)
$$;

-- Those of `keys` that qualify, with the earlier runs of their threads.
CREATE FUNCTION prunable(keys bigint[], cutoff float8, statuses text[]) RETURNS bigint[] LANGUAGE sql AS $$
    SELECT ARRAY(
        SELECT coalesce(turns.key, run.key) FROM runs run LEFT JOIN runs turns USING (thread, graph)
        WHERE run.key = ANY (keys) AND run.updated <= cutoff AND run.status = ANY (statuses) AND NOT has_later_turn(run)
    )
$$;

-- Prunes one batch of the runs that come after a place. Gives how many went, and the place to go on from.
CREATE FUNCTION remove_old(cutoff float8, statuses text[], after_time float8, after_key bigint)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    keys bigint[] := ARRAY(
        SELECT key FROM runs WHERE (created, key) > (after_time, after_key) AND created <= cutoff
        ORDER BY created, key LIMIT {BATCH}
    );
    place jsonb := (
        SELECT jsonb_build_array(created, key) FROM runs WHERE key = ANY (keys) ORDER BY created DESC, key DESC LIMIT 1
    );
BEGIN
    keys := prunable(keys, cutoff, statuses);
    PERFORM lock_threads(ARRAY(SELECT thread FROM runs WHERE key = ANY (keys)));
    PERFORM FROM runs WHERE key = ANY (keys) ORDER BY key FOR UPDATE;
    -- Asked again under the locks: a run may have been resumed, or a thread continued.
    RETURN jsonb_build_array(erase(prunable(keys, cutoff, statuses)), place);
END $$;

-- Gives how many runs went, or else what stands in the way.
CREATE FUNCTION remove(me bigint, unsure bool, live text[], run_id text, of_thread text, of_graph text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    keys bigint[] := '{{}}';
    named bigint[];
    run runs;
BEGIN
    PERFORM lock_threads(ARRAY[of_thread, (SELECT thread FROM runs WHERE id = run_id)]);
    named := ARRAY(SELECT key FROM runs WHERE id = run_id UNION SELECT key FROM runs WHERE thread = of_thread);
    FOR run IN SELECT * FROM runs WHERE key = ANY (named) ORDER BY key FOR UPDATE LOOP
        CONTINUE WHEN run.graph <> of_graph;
        IF run.status = 'running'
            AND (run.id = ANY (live) OR run.owner <> me AND (unsure OR run.owner = ANY (living())))
        THEN RETURN jsonb_build_object('busy', run.id);
        ELSIF run_id IS NOT NULL AND run.status = 'done' AND has_later_turn(run)
        THEN RETURN jsonb_build_object('built_on', run.thread);
        END IF;
        keys := keys || run.key;
    END LOOP;
    RETURN jsonb_build_object('count', erase(keys));
END $$;
"""
