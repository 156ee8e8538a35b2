-- Copies the start of one session into another. In each, $1 to $3 are a span of the source, and $4 is the new key.

-- name: hold_session
UPDATE dreamd_sessions SET version = version WHERE key = $1 AND version = $2 RETURNING key;

-- name: copy_messages
INSERT INTO dreamd_messages (session_key, sequence, size, pin, sync_key, facts, body, digest, view_before, stored_at)
SELECT $4, sequence, size, pin, sync_key, facts, body, digest, view_before, stored_at FROM dreamd_messages
WHERE session_key = $1 AND sequence BETWEEN $2 AND $3;

-- name: copy_checkpoints
INSERT INTO dreamd_checkpoints
  (session_key, number, first_sequence, last_sequence, ends_task, tokens, covered_tokens, instructions, created_at,
  committed_at, state, notes, summarizer, error, failure, memory_tokens, reopened_at)
SELECT $4, number, first_sequence, last_sequence, ends_task, tokens, covered_tokens, instructions, created_at,
  committed_at, state, notes, summarizer, error, failure, memory_tokens, reopened_at
FROM dreamd_checkpoints WHERE session_key = $1 AND number BETWEEN $2 AND $3;

-- name: copy_memories
INSERT INTO dreamd_memories (session_key, number, memory, merge_state)
SELECT $4, number, memory, merge_state FROM dreamd_memories WHERE session_key = $1 AND number BETWEEN $2 AND $3;
