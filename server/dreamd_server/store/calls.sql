-- calls.py explains these.

-- name: insert_call
INSERT INTO dreamd_calls (session, number, facts, scene) VALUES ($1, $2, $3, $4);

-- name: bill_call
UPDATE dreamd_calls
SET facts = $3, day = $4, model = $5, is_long_lived = $6, is_measured = $7, cause = $8, output = $9,
  sent = $10, sent_read = $11, sent_written = $12, baseline = $13, baseline_read = $14, baseline_written = $15
WHERE session = $1 AND number = $2;

-- name: calls
SELECT facts, scene, model, is_long_lived, is_measured, cause, output,
  sent, sent_read, sent_written, baseline, baseline_read, baseline_written
FROM dreamd_calls WHERE session = $1 AND number BETWEEN $2 AND $3 ORDER BY number;

-- name: scene
SELECT scene FROM dreamd_calls WHERE session = $1 AND number <= $2 AND scene IS NOT NULL ORDER BY number DESC LIMIT 1;

-- name: sums_of_calls
-- Prices rise in steps with the size of a request, so calls are summed only with others between the same steps.
SELECT session, day, model, is_long_lived, is_measured, count(*), sum(output),
  sum(sent), sum(sent_read), sum(sent_written), sum(baseline), sum(baseline_read), sum(baseline_written),
  count(nullif(cause = 1, false)), count(nullif(cause = 2, false)), count(nullif(cause = 3, false))
FROM dreamd_calls WHERE session = $1 AND day >= $2
GROUP BY session, day, model, is_long_lived, is_measured,
  sent > 128000, sent > 200000, sent > 272000, baseline > 128000, baseline > 200000, baseline > 272000
ORDER BY day, model;

-- name: sums_of_all_calls
SELECT 0, day, model, is_long_lived, is_measured, count(*), sum(output),
  sum(sent), sum(sent_read), sum(sent_written), sum(baseline), sum(baseline_read), sum(baseline_written),
  count(nullif(cause = 1, false)), count(nullif(cause = 2, false)), count(nullif(cause = 3, false))
FROM dreamd_calls
WHERE day IS NOT NULL AND session IN (SELECT key FROM dreamd_sessions WHERE tenant = $1 AND id IS NOT NULL AND {has_labels})
GROUP BY day, model, is_long_lived, is_measured,
  sent > 128000, sent > 200000, sent > 272000, baseline > 128000, baseline > 200000, baseline > 272000
ORDER BY day, model;

-- name: delete_calls
DELETE FROM dreamd_calls WHERE session = $1;
