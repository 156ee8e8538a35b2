-- pruning.py explains these.

-- name: prune_requests
-- Those of schema 1 have no time.
DELETE FROM dreamd_requests WHERE session_key = $1 AND coalesce(stored_at, 0) < $2 AND coalesce(stored_at, 0) < (
  SELECT coalesce(stored_at, 0) AS at FROM dreamd_requests WHERE session_key = $1 ORDER BY at DESC LIMIT 1 OFFSET $3
);

-- name: prune_merge_state
UPDATE dreamd_memories SET merge_state = $3 WHERE session_key = $1 AND number = $2;
