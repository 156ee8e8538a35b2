-- Queries for every database. {now} is its clock in seconds, and {skip_locked} its way to lock a job.
-- {has_labels} tests a session for the labels in the JSON object $2.
-- {is_listed} asks whether a key is in the JSON array $1.
-- {position}(text, part) is where the part starts in the text, or 0.
-- {started} is when it last started, if that can happen while a server runs.
-- In every table but the requests', `session_key` names a run (see runs.py). A session's first run has its key.

-- name: reserve_session
-- A session without an id is hidden: it is being created, imported or erased, or only holds a key for a new run.
INSERT INTO dreamd_sessions (salt, created_at, updated_at) VALUES ($1, {now}, {now}) RETURNING key;

-- name: name_session
UPDATE dreamd_sessions SET tenant = $2, id = $3, created_at = $4 WHERE key = $1 AND id IS NULL RETURNING key;

-- name: session
SELECT key, tenant, id, version, salt, labels, created_at, updated_at, state, is_outdated, {started} FROM dreamd_sessions
WHERE tenant = $1 AND id = $2;

-- name: sessions
SELECT key, tenant, id, version, salt, labels, created_at, updated_at, state, is_outdated, {started} FROM dreamd_sessions
WHERE tenant = $4 AND id > $1 AND {has_labels}
ORDER BY id LIMIT $3;

-- name: newest_sessions
-- It scans the table: an index on `updated_at` would slow every write for the sake of one rare read.
-- The `||` keeps the planner from walking the tenant's index, which is slower than that scan.
SELECT key, tenant, id, version, salt, labels, created_at, updated_at, state, is_outdated, {started} FROM dreamd_sessions
WHERE key IN (
  SELECT key FROM dreamd_sessions
  WHERE tenant || '' = $1 AND id IS NOT NULL AND (updated_at, key) < ($3, $4) AND {has_labels}
  ORDER BY updated_at DESC, key DESC LIMIT $5
)
ORDER BY updated_at DESC, key DESC;

-- name: session_version
SELECT key, version, {started} FROM dreamd_sessions WHERE tenant = $1 AND id = $2;

-- name: save_session
UPDATE dreamd_sessions
SET version = version + 1, state = $3, updated_at = $4, cuts = $5, committed = $6, left_out_through = $7, is_live = $8,
  is_outdated = $9, job_run = $10, job_run_last = $11, is_extended = $12, is_indexed = false
WHERE key = $1 AND version = $2
RETURNING key;

-- name: save_labels
UPDATE dreamd_sessions SET labels = $2 WHERE key = $1;

-- name: hide_session
UPDATE dreamd_sessions SET id = NULL, version = version + 1, cuts = 0, committed = 0, updated_at = 0
WHERE key = $1 AND version = $2
RETURNING key;

-- name: hidden_sessions
SELECT key FROM dreamd_sessions WHERE id IS NULL AND updated_at < $1;

-- name: sessions_unchanged_since
SELECT id FROM dreamd_sessions WHERE tenant = $1 AND id > $3 AND updated_at < $2 ORDER BY id LIMIT $4;

-- name: outdated_sessions
SELECT key, tenant, id FROM dreamd_sessions WHERE is_outdated AND committed > 0 AND key > $1 AND length(id) > 0
ORDER BY key LIMIT $2;

-- name: delete_session
DELETE FROM dreamd_sessions WHERE key = $1;

-- name: insert_message
INSERT INTO dreamd_messages (session_key, sequence, size, pin, sync_key, facts, body, digest, view_before, stored_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10);

-- name: messages
SELECT session_key, sequence, pin, sync_key, facts, body, digest, view_before, stored_at FROM dreamd_messages
WHERE session_key = $1 AND sequence BETWEEN $2 AND $3 ORDER BY sequence;

-- name: message_sizes
SELECT size FROM dreamd_messages WHERE session_key = $1 AND sequence BETWEEN $2 AND $3 ORDER BY sequence;

-- name: sync_keys
SELECT sync_key, pin FROM dreamd_messages WHERE session_key = $1 AND sequence BETWEEN $2 AND $3 ORDER BY sequence;

-- name: message_digest
SELECT digest FROM dreamd_messages WHERE session_key = $1 AND sequence = $2;

-- name: pins
SELECT pin, max(sequence) FROM dreamd_messages
WHERE session_key = $1 AND sequence BETWEEN $2 AND $3 AND pin IS NOT NULL GROUP BY pin ORDER BY min(sequence);

-- name: last_sequence
SELECT coalesce(max(sequence), 0) FROM dreamd_messages WHERE session_key = $1;

-- name: delete_messages_after
DELETE FROM dreamd_messages WHERE session_key = $1 AND sequence > $2;

-- name: request
SELECT digest, last_sequence, coalesce(run, session_key) FROM dreamd_requests WHERE session_key = $1 AND id = $2;

-- name: insert_request
INSERT INTO dreamd_requests (session_key, id, digest, last_sequence, run, stored_at) VALUES ($1, $2, $3, $4, $5, $6);

-- name: replace_request
INSERT INTO dreamd_requests (session_key, id, digest, last_sequence, run, stored_at) VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (session_key, id) DO UPDATE
SET digest = excluded.digest, last_sequence = excluded.last_sequence, run = excluded.run, stored_at = excluded.stored_at;

-- name: delete_requests
DELETE FROM dreamd_requests WHERE session_key = $1;

-- name: insert_checkpoint
INSERT INTO dreamd_checkpoints
  (session_key, number, first_sequence, last_sequence, ends_task, tokens, covered_tokens, instructions, ends_in,
  created_at, state)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, {now}, 'draft');

-- name: segments
SELECT number, first_sequence, last_sequence, ends_task, tokens, covered_tokens FROM dreamd_checkpoints
WHERE session_key = $1 AND number BETWEEN $2 AND $3 ORDER BY number;

-- name: newest_segment
SELECT number, first_sequence, last_sequence, ends_task, tokens, covered_tokens FROM dreamd_checkpoints
WHERE session_key = $1 AND number BETWEEN $2 AND $3 AND last_sequence < $4 AND (ends_task OR NOT $5)
ORDER BY number DESC LIMIT 1;

-- name: newest_built
-- With $4, it must not be waiting to be built again.
SELECT number, first_sequence, last_sequence, ends_task, tokens, covered_tokens FROM dreamd_checkpoints
WHERE session_key = $1 AND number BETWEEN $2 AND $3 AND committed_at IS NOT NULL AND (state = 'committed' OR NOT $4)
ORDER BY number DESC LIMIT 1;

-- name: checkpoint_end
SELECT last_sequence, ends_task, coalesce(ends_in, session_key) FROM dreamd_checkpoints WHERE session_key = $1 AND number = $2;

-- name: checkpoints
SELECT number, first_sequence, last_sequence, ends_task, tokens, covered_tokens,
  created_at, committed_at, summarizer, error, failure, memory_tokens, instructions, notes, state
FROM dreamd_checkpoints WHERE session_key = $1 AND number BETWEEN $2 AND $3 ORDER BY number;

-- name: pending_error
SELECT failure FROM dreamd_checkpoints WHERE session_key = $1 AND number BETWEEN $2 AND $3 AND failure <> ''
ORDER BY number LIMIT 1;

-- name: delete_checkpoints
-- Their memories and scraps go with them.
DELETE FROM dreamd_checkpoints WHERE session_key = $1;

-- name: insert_memory
INSERT INTO dreamd_memories (session_key, number, memory, merge_state) VALUES ($1, $2, $3, $4)
ON CONFLICT (session_key, number) DO UPDATE SET memory = excluded.memory, merge_state = excluded.merge_state;

-- name: memory
SELECT memory FROM dreamd_memories WHERE session_key = $1 AND number = $2;

-- name: merge_state
SELECT memory, merge_state FROM dreamd_memories WHERE session_key = $1 AND number = $2;

-- name: insert_scrap
INSERT INTO dreamd_scraps (session_key, number, attempt, summarizer, error, created_at)
VALUES ($1, $2, $3, $4, $5, {now})
ON CONFLICT (session_key, number, attempt) DO UPDATE SET created_at = excluded.created_at;

-- name: scraps
SELECT number, created_at, summarizer, error FROM dreamd_scraps
WHERE session_key = $1 AND number BETWEEN $2 AND $3 ORDER BY number, created_at, attempt;
