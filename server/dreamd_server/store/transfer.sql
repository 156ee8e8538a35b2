-- Queries that only an import needs.

-- name: restore_commit
UPDATE dreamd_checkpoints
SET created_at = $3, committed_at = $4, notes = $5, summarizer = $6, error = $7, memory_tokens = $8
WHERE session_key = $1 AND number = $2;

-- name: restore_scrap
INSERT INTO dreamd_scraps (session_key, number, attempt, created_at, summarizer, error) VALUES ($1, $2, $3, $4, $5, $6);

