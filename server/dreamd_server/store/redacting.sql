-- What a redaction reads and rewrites. redacting.py explains its own two tables.

-- name: message_heads
SELECT sequence, pin, sync_key, facts, digest FROM dreamd_messages WHERE session_key = $1 ORDER BY sequence;

-- name: rewrite_head
UPDATE dreamd_messages SET facts = $3, digest = $4 WHERE session_key = $1 AND sequence = $2;

-- name: rewrite_body
UPDATE dreamd_messages SET size = $3, sync_key = $4, body = $5 WHERE session_key = $1 AND sequence = $2;

-- name: rewrite_run_digest
UPDATE dreamd_runs SET digest = $2 WHERE key = $1;

-- name: rewrite_standing
UPDATE dreamd_runs SET standing = $2 WHERE key = $1;

-- name: rewrite_call
UPDATE dreamd_calls SET facts = $3 WHERE session = $1 AND number = $2;

-- name: forget_request_digests
UPDATE dreamd_requests SET digest = $2 WHERE session_key = $1 AND digest <> $2;

-- name: checkpoints_of_run
SELECT number, first_sequence, last_sequence, ends_task, tokens, covered_tokens,
  coalesce(ends_in, session_key), committed_at IS NOT NULL, summarizer, instructions, notes
FROM dreamd_checkpoints WHERE session_key = $1 ORDER BY number;

-- name: rewrite_checkpoint
UPDATE dreamd_checkpoints SET tokens = $3, covered_tokens = $4, instructions = $5 WHERE session_key = $1 AND number = $2;

-- name: rewrite_notes
UPDATE dreamd_checkpoints SET notes = $3 WHERE session_key = $1 AND number = $2;

-- name: forget_notes
-- A pending checkpoint is drafted again. A committed one gets built-in notes, so that its memory waits for no model.
UPDATE dreamd_checkpoints
SET notes = NULL, lease = NULL, leased_until = 0, claims = 0, not_before = 0,
  state = CASE WHEN committed_at IS NULL THEN 'draft' ELSE state END,
  error = CASE WHEN committed_at IS NULL THEN '' WHEN summarizer = 'builtin' THEN error ELSE $3 END,
  summarizer = CASE WHEN committed_at IS NULL THEN '' ELSE 'builtin' END
WHERE session_key = $1 AND number = $2;

-- name: redacted
SELECT key, place, body FROM dreamd_redacted WHERE session = $1;

-- name: redacted_places
SELECT key, place FROM dreamd_redacted WHERE session = $1;

-- name: redacted_body
SELECT body FROM dreamd_redacted WHERE session = $1 AND key = $2 LIMIT 1;

-- name: redacted_conversation
SELECT s.id FROM dreamd_redacted AS r CROSS JOIN dreamd_sessions AS s
WHERE r.caller = $2 AND s.key = r.session AND s.tenant || '' = $1 AND length(s.id) > 0 ORDER BY r.session DESC LIMIT 1;

-- name: insert_redacted
INSERT INTO dreamd_redacted (session, key, place, caller, body) VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (session, key, place) DO UPDATE SET body = excluded.body;

-- name: copy_redacted
INSERT INTO dreamd_redacted (session, key, place, caller, body)
SELECT $2, key, place, $3, body FROM dreamd_redacted
WHERE session = $1 AND (NOT $4 OR key IN (SELECT sync_key FROM dreamd_messages WHERE session_key = $2))
ON CONFLICT DO NOTHING;

-- name: originals
SELECT digest, key FROM dreamd_originals WHERE session = $1;

-- name: insert_original
INSERT INTO dreamd_originals (session, digest, key) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING;

-- name: copy_originals
INSERT INTO dreamd_originals (session, digest, key)
SELECT $2, digest, key FROM dreamd_originals
WHERE session = $1 AND key IN (SELECT key FROM dreamd_redacted WHERE session = $2)
ON CONFLICT DO NOTHING;
