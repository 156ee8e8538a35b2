-- name: configure
-- $1: for this transaction only. Every query has an index that leads to its rows, and the planner is held to it:
-- a plan made while a table was small, or from old statistics, must still be good when the table is large.
SELECT
  set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), $1),
  set_config('lock_timeout', $2, $1),
  set_config('statement_timeout', $3, $1),
  set_config('enable_seqscan', 'off', $1),
  set_config('enable_bitmapscan', 'off', $1),
  set_config('enable_hashjoin', 'off', $1),
  set_config('enable_mergejoin', 'off', $1),
  set_config('enable_material', 'off', $1),
  set_config('jit', 'off', $1);

-- name: backend
SELECT pg_backend_pid();

-- name: end_stalled_writes
-- No timeout of the server's covers a client that stops halfway through sending a pipeline.
SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
WHERE application_name = 'dreamd' AND pg_get_userbyid(usesysid) = session_user
  AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND backend_xid IS NOT NULL AND wait_event_type = 'Client' AND date_part('epoch', query_start) < {now} - $1;

-- name: insert_terms
INSERT INTO dreamd_terms (session_key, sequence, terms)
VALUES ($1, $2, ARRAY(SELECT ('x' || term)::bit(32)::integer FROM unnest(string_to_array($3, ' ')) AS term));

-- name: postings
-- $1 is a JSON array of runs.
SELECT session_key, sequence FROM dreamd_terms
WHERE session_key = ANY (ARRAY(SELECT jsonb_array_elements_text($1)::bigint))
  AND (SELECT ('x' || $2)::bit(32)::integer) = ANY (terms)
ORDER BY session_key DESC, sequence DESC LIMIT $3;

-- name: indexed
SELECT sequence FROM dreamd_terms WHERE session_key = $1 AND sequence BETWEEN $2 AND $3;

-- name: delete_terms_after
DELETE FROM dreamd_terms WHERE session_key = $1 AND sequence > $2;

-- name: store_bytes
SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
WHERE relname LIKE 'dreamd\_%' AND relkind = 'r' AND pg_table_is_visible(oid);
