-- name: configure
-- $1: for this transaction only. Every query has an index that leads to its rows, and the planner is held to it:
-- a plan made while a table was small, or from old statistics, must still be good when the table is large.
SELECT
  set_config('search_path', quote_ident($4), $1),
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

-- name: schema_version
SELECT number, coalesce(oldest, number) FROM dreamd_migrations ORDER BY number DESC LIMIT 1;

-- name: end_stalled_writes
-- No timeout of the server's covers a client that stops halfway through sending a pipeline.
SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
WHERE application_name = 'dreamd' AND pg_get_userbyid(usesysid) = session_user
  AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND backend_xid IS NOT NULL AND wait_event_type = 'Client' AND date_part('epoch', query_start) < {now} - $1;

-- name: store_bytes
SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
WHERE relname LIKE 'dreamd\_%' AND relkind = 'r' AND pg_table_is_visible(oid);
