-- Proxied conversations. conversations.py explains them.

-- name: secret
SELECT secret FROM dreamd_secrets WHERE tenant = $1;

-- name: insert_secret
INSERT INTO dreamd_secrets (tenant, secret) VALUES ($1, $2) ON CONFLICT DO NOTHING;

-- name: insert_prefix
INSERT INTO dreamd_prefixes (digest, caller, session, run, sequence) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING;

-- name: any_holder
-- The `||` in these three keeps the planner from walking the tenant's sessions.
SELECT s.id, p.digest, p.run, p.sequence FROM dreamd_prefixes AS p CROSS JOIN dreamd_sessions AS s
WHERE p.digest = $2 AND s.key = p.session AND s.tenant || '' = $1 AND length(s.id) > 0 LIMIT 1;

-- name: newest_holder
SELECT s.id, p.digest, p.run, p.sequence FROM dreamd_prefixes AS p CROSS JOIN dreamd_sessions AS s
WHERE p.digest = $2 AND p.caller = $3 AND s.key = p.session AND s.tenant || '' = $1 AND length(s.id) > 0
ORDER BY p.session DESC LIMIT 1;

-- name: oldest_holder
SELECT s.id, p.digest, p.run, p.sequence FROM dreamd_prefixes AS p CROSS JOIN dreamd_sessions AS s
WHERE p.digest = $2 AND p.caller = $3 AND s.key = p.session AND s.tenant || '' = $1 AND length(s.id) > 0
ORDER BY p.session LIMIT 1;

-- name: delete_prefixes
DELETE FROM dreamd_prefixes WHERE session = $1;

-- name: has_more_prefixes
SELECT 1 FROM dreamd_prefixes WHERE session = $1 LIMIT 1 OFFSET $2;

-- name: delete_some_prefixes
DELETE FROM dreamd_prefixes
WHERE (digest, caller, session) IN (SELECT digest, caller, session FROM dreamd_prefixes WHERE session = $1 LIMIT $2);

-- name: delete_prefixes_of_run
DELETE FROM dreamd_prefixes WHERE session = $1 AND run = $2;

-- name: idle_conversations
SELECT id, updated_at FROM dreamd_sessions
WHERE is_extended IS NOT NULL AND tenant = $1 AND length(id) > 0
  AND updated_at < CASE WHEN is_extended THEN $2 + 0.0 ELSE $3 + 0.0 END
LIMIT $4;

-- name: idle_branches
SELECT s.id, r.key FROM dreamd_runs AS r CROSS JOIN dreamd_sessions AS s
WHERE r.is_tentative AND r.left_at < $2 AND s.key = r.session AND s.tenant = $1 AND length(s.id) > 0 LIMIT $3;

-- name: child_run
SELECT key FROM dreamd_runs WHERE session = $1 AND parent = $2 AND branch IS NOT NULL LIMIT 1;

-- name: keep_branch
UPDATE dreamd_runs SET is_tentative = false WHERE key = $1;

-- name: delete_run
DELETE FROM dreamd_runs WHERE key = $1;
