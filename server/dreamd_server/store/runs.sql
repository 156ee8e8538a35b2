-- The runs of a session that has branched. runs.py explains them.

-- name: insert_run
INSERT INTO dreamd_runs (key, session, parent, first, digest, branch, is_prompt, last, left_at)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, {now});

-- name: leave_branch
UPDATE dreamd_runs SET last = $2, left_at = $3, standing = $4, is_tentative = $5 WHERE key = $1;

-- name: ancestors
-- At most $2, starting with the run itself.
WITH RECURSIVE found AS (
  SELECT key, parent, first, 1 AS depth FROM dreamd_runs WHERE key = $1
  UNION ALL
  SELECT r.key, r.parent, r.first, depth + 1 FROM found CROSS JOIN dreamd_runs AS r
  WHERE r.key = found.parent AND depth < $2
)
SELECT key, first FROM found ORDER BY depth;

-- name: run_starts
SELECT DISTINCT first FROM dreamd_runs WHERE session = $1 AND first BETWEEN $2 AND $3;

-- name: run_by_digest
SELECT key, parent, first, last, branch, is_prompt, left_at, standing FROM dreamd_runs
WHERE session = $1 AND first = $2 AND digest = $3;

-- name: branch_by_key
SELECT key, parent, first, last, branch, is_prompt, left_at, standing FROM dreamd_runs WHERE key = $1;

-- name: branch_by_number
SELECT key, parent, first, last, branch, is_prompt, left_at, standing FROM dreamd_runs WHERE session = $1 AND branch = $2;

-- name: branches
SELECT key, parent, first, last, branch, is_prompt, left_at, standing FROM dreamd_runs
WHERE session = $1 AND branch IS NOT NULL ORDER BY branch;

-- name: runs
SELECT key, first, branch IS NULL FROM dreamd_runs WHERE session = $1 AND key <> $1;

-- name: session_of_run
SELECT key, tenant, id FROM dreamd_sessions WHERE key = coalesce((SELECT session FROM dreamd_runs WHERE key = $1), $1);

-- name: delete_runs
DELETE FROM dreamd_runs WHERE session = $1;
