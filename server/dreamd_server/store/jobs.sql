-- The queue of pending checkpoints. queries.sql explains the macros, and jobs.py the states.

-- name: claim_job
-- $3 is the model: 'ready', 'resting' or 'absent'. $4 is how many of a session's pending checkpoints to look at.
-- $5 has the tenants whose jobs may be taken, between spaces and in the order of their turns.
-- Of a tenant's, live sessions come first, and within them the head of every backlog before the rest of any.
-- Only the log's checkpoints count, and of those only the ones in the same run as the first that is pending.
-- A job that keeps failing lets others try the model, which shows whether the fault is its own.
-- An outer join makes any planner start from the few sessions that have work, and not from all checkpoints.
-- length() skips hidden sessions without tempting it to walk the index of all ids.
UPDATE dreamd_checkpoints SET lease = $1, leased_until = {now} + $2, claims = claims + 1,
  state = CASE WHEN $3 = 'absent' OR ($3 = 'resting' OR failures > 0) AND (
    SELECT number = committed + 1 AND first_sequence <= left_out_through FROM dreamd_sessions
    WHERE key = coalesce((SELECT session FROM dreamd_runs WHERE key = session_key), session_key)
  ) THEN 'build_without_model' ELSE state END
WHERE (session_key, number) = (
  SELECT session_key, number FROM (
    SELECT c.session_key, c.number, c.state, c.not_before
    FROM dreamd_sessions AS s
    LEFT JOIN dreamd_checkpoints AS c
      ON c.session_key = coalesce(s.job_run, s.key) AND c.number BETWEEN s.committed + 1 AND s.committed + $4
      AND c.number <= coalesce(s.job_run_last, s.cuts) AND c.leased_until < {now}
      AND CASE
        -- Behind the head, only drafts. Behind a head that is failing, one more first try for each of its failures.
        WHEN c.number > s.committed + 1 THEN c.state = 'draft' AND $3 = 'ready' AND c.not_before <= {now} AND (
          SELECT head.failures = 0 OR c.failures = 0 AND c.number <= head.number + head.failures
          FROM dreamd_checkpoints AS head WHERE head.session_key = c.session_key AND head.number = s.committed + 1
        )
        WHEN c.state IN ('build', 'build_without_model') THEN c.not_before <= {now}
        -- The rest need the model. One that the context already lacks goes without a model that is failing.
        WHEN c.first_sequence <= s.left_out_through AND ($3 = 'resting' OR c.failures > 0) THEN true
        ELSE $3 <> 'resting' AND c.not_before <= {now}
      END
    WHERE s.cuts > s.committed AND length(s.id) > 0 AND {position}($5, ' ' || s.tenant || ' ') > 0
    ORDER BY c.number IS NULL, {position}($5, ' ' || s.tenant || ' '),
      s.is_live DESC, c.failures / 3, c.number - s.committed, c.failures,
      c.reopened_at IS NOT NULL, coalesce(c.reopened_at, c.created_at)
    LIMIT 64
  ) AS due
  WHERE EXISTS (  -- locks the first that no other server has taken or changed meanwhile
    SELECT 1 FROM dreamd_checkpoints AS c
    WHERE c.session_key = due.session_key AND c.number = due.number
      AND c.state = due.state AND c.not_before = due.not_before AND c.leased_until < {now}
    {skip_locked}
  )
  LIMIT 1
)
RETURNING number, first_sequence, last_sequence, ends_task, tokens, covered_tokens,
  state, instructions, notes, claims > 1 AND reopened_at IS NULL,
  session_key, {now} - created_at, summarizer, error, failure, failures, rejections, crashes;

-- name: tenants_with_work
-- The `||` keeps the planner from walking the index of all ids.
SELECT DISTINCT tenant || '' FROM dreamd_sessions WHERE cuts > committed;

-- name: lease
SELECT number FROM dreamd_checkpoints WHERE session_key = $1 AND number = $2 AND lease = $3 AND leased_until >= {now};

-- name: renew_lease
UPDATE dreamd_checkpoints SET leased_until = {now} + $4
WHERE session_key = $1 AND number = $2 AND lease = $3 AND leased_until >= {now};

-- name: confirm_lease
UPDATE dreamd_checkpoints SET claims = 1
WHERE session_key = $1 AND number = $2 AND lease = $3 AND leased_until >= {now}
RETURNING number;

-- name: release_job
UPDATE dreamd_checkpoints
SET lease = NULL, leased_until = 0, claims = 0, state = $4, notes = $5, summarizer = $6, error = $7, failure = $8,
  failures = $9, rejections = $10, crashes = $11, not_before = {now} + $12
WHERE session_key = $1 AND number = $2 AND lease = $3 AND leased_until >= {now}
RETURNING number;

-- name: commit_job
UPDATE dreamd_checkpoints
SET lease = NULL, state = 'committed', committed_at = coalesce(committed_at, {now}),
  notes = $4, summarizer = $5, error = $6, failure = $7, memory_tokens = $8
WHERE session_key = $1 AND number = $2 AND lease = $3 AND leased_until >= {now}
RETURNING number;

-- name: reopen_checkpoints
-- Their memories stay in use until they are replaced. Only a model's notes are kept.
UPDATE dreamd_checkpoints
SET state = 'build_without_model', reopened_at = {now}, notes = CASE WHEN summarizer <> 'builtin' THEN notes END,
  leased_until = 0, not_before = 0, claims = 0, failure = '', failures = 0, crashes = 0, lease = NULL
WHERE session_key = $1 AND last_sequence >= $2 AND committed_at IS NOT NULL;

-- name: revoke_builds
-- A build that is under way goes on from a memory that is to be replaced. A draft depends on no memory.
UPDATE dreamd_checkpoints SET lease = NULL, leased_until = 0, claims = 0
WHERE session_key = $1 AND last_sequence >= $2 AND state <> 'draft' AND lease IS NOT NULL;

-- name: backlog
SELECT coalesce(sum(s.cuts - s.committed), 0), coalesce({now} - min(coalesce(c.reopened_at, c.created_at)), 0),
  count(CASE WHEN c.failures = 0 THEN c.reopened_at END)
FROM dreamd_sessions AS s
LEFT JOIN dreamd_checkpoints AS c ON c.session_key = coalesce(s.job_run, s.key) AND c.number = s.committed + 1
WHERE s.cuts > s.committed AND length(s.id) > 0 AND {position}($1, ' ' || s.tenant || ' ') > 0;
