-- Queries that only an import needs.

-- name: restore_commit
UPDATE dreamd_checkpoints
SET state = 'committed', created_at = $3, committed_at = $4, notes = $5, summarizer = $6, error = $7, failure = $8,
  memory_tokens = $9
WHERE session_key = $1 AND number = $2;

-- name: restore_scrap
INSERT INTO dreamd_scraps (session_key, number, attempt, created_at, summarizer, error) VALUES ($1, $2, $3, $4, $5, $6);

