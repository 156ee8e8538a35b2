-- Rows take the new columns' defaults without being rewritten. Only those of pending checkpoints are.
-- Servers of schema 1 that are still running go on serving. They lose their leases, and without `delays` take no more.

-- Whether an older dreamd built the committed memories. It means nothing while `committed` is 0.
ALTER TABLE dreamd_sessions ADD is_outdated boolean NOT NULL DEFAULT true;
CREATE INDEX dreamd_outdated_sessions ON dreamd_sessions (key) WHERE is_outdated AND committed > 0;

-- `Job` in store/jobs.py says what these mean.
ALTER TABLE dreamd_checkpoints
  ADD state text NOT NULL DEFAULT 'committed',
  ADD failure text NOT NULL DEFAULT '',
  ADD crashes bigint NOT NULL DEFAULT 0,
  ADD reopened_at double precision;
ALTER TABLE dreamd_checkpoints ALTER state SET DEFAULT 'draft';  -- for what those servers cut
ALTER TABLE dreamd_checkpoints RENAME delays TO failures;

-- A model's draft is kept, and a built-in one is not.
UPDATE dreamd_checkpoints AS c
SET state = CASE WHEN notes IS NULL OR summarizer = 'builtin' THEN 'draft' ELSE 'build' END,
  notes = CASE WHEN summarizer <> 'builtin' THEN notes END,
  failure = CASE WHEN summarizer <> 'builtin' THEN error ELSE '' END,
  error = '', failures = 0, lease = NULL, leased_until = 0, not_before = 0
FROM dreamd_sessions AS s
WHERE s.cuts > s.committed AND c.session_key = s.key AND c.number > s.committed;
