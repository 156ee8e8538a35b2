-- name: free_leases
UPDATE dreamd_checkpoints SET lease = NULL, leased_until = 0, not_before = 0
WHERE (session_key, number) IN (
  SELECT c.session_key, c.number FROM dreamd_sessions AS s CROSS JOIN dreamd_checkpoints AS c
  WHERE s.cuts > s.committed AND c.session_key = coalesce(s.job_run, s.key) AND c.number > s.committed
);

-- name: insert_terms
INSERT INTO dreamd_terms (rowid, terms) VALUES (($1 << 32) + $2, $3);

-- name: postings
-- $1 is a JSON array of runs, in order.
SELECT rowid >> 32, rowid & 0xffffffff FROM dreamd_terms
WHERE dreamd_terms MATCH '"' || $2 || '"' AND rowid > (($1 ->> 0) << 32) AND rowid < ((($1 ->> -1) + 1) << 32)
  AND rowid >> 32 IN (SELECT value FROM json_each($1))
ORDER BY rowid DESC LIMIT $3;

-- name: indexed
SELECT rowid - ($1 << 32) FROM dreamd_terms WHERE rowid BETWEEN ($1 << 32) + $2 AND ($1 << 32) + $3;

-- name: delete_terms_after
DELETE FROM dreamd_terms WHERE rowid > ($1 << 32) + $2 AND rowid < (($1 + 1) << 32);

-- name: store_bytes
SELECT page_count * page_size FROM pragma_page_count, pragma_page_size;
