-- Rows take the new columns' defaults without being rewritten. Only those of pending checkpoints are.

-- Whether an older dreamd built the committed memories. It means nothing while `committed` is 0.
ALTER TABLE dreamd_sessions ADD is_outdated INTEGER NOT NULL DEFAULT 1;
CREATE INDEX dreamd_outdated_sessions ON dreamd_sessions (key) WHERE is_outdated AND committed > 0;

-- `Job` in store/jobs.py says what these mean.
ALTER TABLE dreamd_checkpoints ADD state TEXT NOT NULL DEFAULT 'committed';
ALTER TABLE dreamd_checkpoints ADD failure TEXT NOT NULL DEFAULT '';
ALTER TABLE dreamd_checkpoints ADD crashes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE dreamd_checkpoints ADD reopened_at REAL;
ALTER TABLE dreamd_checkpoints RENAME delays TO failures;

-- A model's draft is kept, and a built-in one is not.
UPDATE dreamd_checkpoints
SET state = CASE WHEN notes IS NULL OR summarizer = 'builtin' THEN 'draft' ELSE 'build' END,
  notes = CASE WHEN summarizer <> 'builtin' THEN notes END,
  failure = CASE WHEN summarizer <> 'builtin' THEN error ELSE '' END,
  error = '', failures = 0, lease = NULL, leased_until = 0, not_before = 0
WHERE (session_key, number) IN (
  SELECT c.session_key, c.number FROM dreamd_sessions AS s CROSS JOIN dreamd_checkpoints AS c
  WHERE s.cuts > s.committed AND c.session_key = s.key AND c.number > s.committed
);
