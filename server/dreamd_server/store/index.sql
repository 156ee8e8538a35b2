-- The search index, and the sessions that a search covers. index.py explains them.

-- name: listed_sessions
SELECT key, tenant, id, version, salt, labels, created_at, updated_at, state, is_outdated, {started} FROM dreamd_sessions
WHERE key {is_listed} AND length(id) > 0;

-- name: recent_sessions
-- The `||` in these two keeps the planner from walking the tenant's index, which is slower.
SELECT key FROM dreamd_sessions WHERE tenant || '' = $1 AND length(id) > 0 ORDER BY updated_at DESC, key DESC LIMIT $2;

-- name: recent_labelled_sessions
-- $3 and $4 are one label, and $2 holds the others.
SELECT s.key FROM dreamd_labels AS l CROSS JOIN dreamd_sessions AS s
WHERE l.name = $3 AND l.value = $4 AND s.key = l.session + 0 AND s.tenant || '' = $1 AND length(s.id) > 0 AND {has_labels}
ORDER BY s.updated_at DESC, s.key DESC LIMIT $5;

-- name: label_count
SELECT count(*) FROM (SELECT 1 FROM dreamd_labels WHERE name = $1 AND value = $2 LIMIT $3) AS found;

-- name: index_blocks
SELECT run, first, last, block FROM dreamd_index WHERE session {is_listed} ORDER BY session, run, first;

-- name: last_index_block
SELECT run, first, last, block FROM dreamd_index WHERE session = $1 AND run = $2 ORDER BY first DESC LIMIT 1;

-- name: unindexed_sessions
-- Here and above, `+ 0` keeps the planner from starting with all sessions.
SELECT key, tenant, id, version, salt, labels, created_at, updated_at, state, is_outdated, {started}, index_version
FROM dreamd_unindexed AS u CROSS JOIN dreamd_sessions AS s
WHERE u.session < $1 AND s.key = u.session + 0 AND length(s.id) > 0 AND s.updated_at <= $2
ORDER BY u.session DESC LIMIT $3;

-- name: unindexed_count
SELECT count(*) FROM dreamd_unindexed;

-- name: advance_index
UPDATE dreamd_sessions SET index_version = index_version + 1
WHERE key = $1 AND index_version = $2 AND id IS NOT NULL RETURNING key;

-- name: insert_index_block
INSERT INTO dreamd_index (session, run, first, last, block) VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (session, run, first) DO UPDATE SET last = excluded.last, block = excluded.block;

-- name: mark_indexed
-- A trigger then takes it off the queue.
UPDATE dreamd_sessions SET is_indexed = true WHERE key = $1 AND version = $2;

-- name: void_index
UPDATE dreamd_sessions SET index_version = index_version + 1, is_indexed = false WHERE key = $1;

-- name: delete_index_after
DELETE FROM dreamd_index WHERE session = $1 AND run = $2 AND last > $3;
