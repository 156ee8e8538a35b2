-- name: free_leases
UPDATE dreamd_checkpoints SET lease = NULL, leased_until = 0, not_before = 0
WHERE (session_key, number) IN (
  SELECT c.session_key, c.number FROM dreamd_sessions AS s CROSS JOIN dreamd_checkpoints AS c
  WHERE s.cuts > s.committed AND c.session_key = coalesce(s.job_run, s.key) AND c.number > s.committed
);

-- name: store_bytes
SELECT page_count * page_size FROM pragma_page_count, pragma_page_size;

-- name: add_filler
-- free_pages.py explains this table.
CREATE TABLE IF NOT EXISTS dreamd_filler (zeros BLOB);
