-- No message is read or rewritten. The sessions' own rows are, and those of pending checkpoints.

-- store/versions.py explains this table. Servers of every later version read it, so it must stay as it is.
CREATE TABLE dreamd_migrations (number INTEGER PRIMARY KEY, oldest INTEGER NOT NULL) STRICT;

-- `session_key` now names a run, so it loses its foreign key. Editing the schema's text is SQLite's documented way to
-- drop one. It also adds the columns, since ALTER TABLE would check every row of these large tables.
PRAGMA writable_schema = ON;
UPDATE sqlite_schema SET sql = replace(sql, ' REFERENCES dreamd_sessions', '')
WHERE name IN ('dreamd_messages', 'dreamd_checkpoints');
UPDATE sqlite_schema SET sql = replace(sql, 'body BLOB NOT NULL,', 'body BLOB NOT NULL, digest BLOB, view_before BLOB, stored_at REAL,')
WHERE name = 'dreamd_messages';
UPDATE sqlite_schema SET sql = replace(sql, 'last_sequence INTEGER NOT NULL,', 'last_sequence INTEGER NOT NULL, run INTEGER, stored_at INTEGER,')
WHERE name = 'dreamd_requests';
PRAGMA writable_schema = RESET;

CREATE TABLE dreamd_new_sessions (
  key INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, so nothing late can land in a recreated session
  tenant TEXT NOT NULL DEFAULT 'default',
  id TEXT,
  version INTEGER NOT NULL DEFAULT 0,
  salt BLOB NOT NULL,  -- keys the hashes in the search index
  created_at REAL NOT NULL,
  updated_at REAL NOT NULL,
  -- These six repeat parts of the state, for claiming jobs.
  cuts INTEGER NOT NULL DEFAULT 0,
  committed INTEGER NOT NULL DEFAULT 0,
  left_out_through INTEGER NOT NULL DEFAULT 0,
  is_live INTEGER NOT NULL DEFAULT 0,
  job_run INTEGER,  -- the run of the first pending checkpoint; NULL for the session's own
  job_run_last INTEGER,  -- the log's last checkpoint in that run
  is_outdated INTEGER NOT NULL DEFAULT 1,  -- whether an older dreamd built the committed memories, if there are any
  is_extended INTEGER,  -- NULL unless it is a proxied conversation
  is_indexed INTEGER NOT NULL DEFAULT 0,
  index_version INTEGER NOT NULL DEFAULT 0,
  labels TEXT NOT NULL DEFAULT '{}',
  state BLOB,
  UNIQUE (tenant, id)
) STRICT;
INSERT INTO sqlite_sequence SELECT 'dreamd_new_sessions', seq FROM sqlite_sequence WHERE name = 'dreamd_sessions';
INSERT INTO dreamd_new_sessions
  (key, id, version, salt, created_at, updated_at, cuts, committed, left_out_through, is_live, labels, state)
SELECT key, id, version, salt, created_at, updated_at, cuts, committed, left_out_through, is_live, labels, state
FROM dreamd_sessions;
DROP TABLE dreamd_sessions;
ALTER TABLE dreamd_new_sessions RENAME TO dreamd_sessions;
CREATE INDEX dreamd_sessions_with_work ON dreamd_sessions (key) WHERE cuts > committed;
CREATE INDEX dreamd_outdated_sessions ON dreamd_sessions (key) WHERE is_outdated AND committed > 0;
CREATE INDEX dreamd_hidden_sessions ON dreamd_sessions (key) WHERE id IS NULL;
CREATE INDEX dreamd_conversations ON dreamd_sessions (key) WHERE is_extended IS NOT NULL;

-- store/runs.py explains this table. A session that has never branched has no row in it.
CREATE TABLE dreamd_runs (
  key INTEGER PRIMARY KEY,
  session INTEGER NOT NULL REFERENCES dreamd_sessions,
  parent INTEGER,
  first INTEGER NOT NULL,
  digest BLOB NOT NULL,
  -- The rest is NULL for a run of checkpoints.
  branch INTEGER,
  is_prompt INTEGER,
  last INTEGER,
  left_at REAL,
  is_tentative INTEGER,  -- a proxied branch that no request has extended
  standing BLOB
) STRICT;
CREATE INDEX dreamd_run_starts ON dreamd_runs (session, first, digest);
CREATE UNIQUE INDEX dreamd_branches ON dreamd_runs (session, branch);
CREATE INDEX dreamd_tentative_branches ON dreamd_runs (left_at) WHERE is_tentative;

-- store/conversations.py explains these two.
CREATE TABLE dreamd_secrets (tenant TEXT PRIMARY KEY, secret BLOB NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE dreamd_prefixes (
  digest BLOB NOT NULL,
  caller BLOB NOT NULL,
  session INTEGER NOT NULL,
  run INTEGER NOT NULL,
  sequence INTEGER NOT NULL,
  PRIMARY KEY (digest, caller, session)
) STRICT, WITHOUT ROWID;
CREATE INDEX dreamd_prefixes_of_sessions ON dreamd_prefixes (session);

-- store/redacting.py explains these two.
CREATE TABLE dreamd_redacted (
  session INTEGER NOT NULL REFERENCES dreamd_sessions ON DELETE CASCADE,
  key TEXT NOT NULL,
  place TEXT NOT NULL,
  caller BLOB,  -- of a proxied conversation that has a session header
  body BLOB NOT NULL,
  UNIQUE (session, key, place)
) STRICT;
CREATE INDEX dreamd_redacted_of_callers ON dreamd_redacted (caller, session) WHERE caller IS NOT NULL;
CREATE TABLE dreamd_originals (
  session INTEGER NOT NULL REFERENCES dreamd_sessions ON DELETE CASCADE,
  digest BLOB NOT NULL,
  key TEXT NOT NULL,
  PRIMARY KEY (session, digest)
) STRICT, WITHOUT ROWID;

-- store/index.py explains these two. The old index is built anew in the background.
DROP TABLE dreamd_terms;
CREATE TABLE dreamd_index (
  session INTEGER NOT NULL REFERENCES dreamd_sessions ON DELETE CASCADE,
  run INTEGER NOT NULL,
  first INTEGER NOT NULL,
  last INTEGER NOT NULL,
  block BLOB NOT NULL,
  UNIQUE (session, run, first)
) STRICT;
CREATE TABLE dreamd_unindexed (session INTEGER PRIMARY KEY REFERENCES dreamd_sessions ON DELETE CASCADE) STRICT;
INSERT INTO dreamd_unindexed SELECT key FROM dreamd_sessions;
CREATE TRIGGER dreamd_queue AFTER UPDATE OF is_indexed ON dreamd_sessions
WHEN NOT new.is_indexed AND (old.is_indexed OR old.version = 0) BEGIN
  INSERT OR IGNORE INTO dreamd_unindexed VALUES (new.key);
END;
CREATE TRIGGER dreamd_dequeue AFTER UPDATE OF is_indexed ON dreamd_sessions WHEN new.is_indexed BEGIN
  DELETE FROM dreamd_unindexed WHERE session = new.key;
END;

-- Repeats each session's labels, to find sessions by them.
CREATE TABLE dreamd_labels (
  name TEXT NOT NULL,
  value TEXT NOT NULL,
  session INTEGER NOT NULL REFERENCES dreamd_sessions ON DELETE CASCADE,
  PRIMARY KEY (name, value, session)
) STRICT, WITHOUT ROWID;
CREATE INDEX dreamd_labels_of_sessions ON dreamd_labels (session);
INSERT INTO dreamd_labels SELECT l.key, l.value, s.key FROM dreamd_sessions AS s, json_each(s.labels) AS l;
CREATE TRIGGER dreamd_relabel AFTER UPDATE OF labels ON dreamd_sessions BEGIN
  DELETE FROM dreamd_labels WHERE session = new.key;
  INSERT INTO dreamd_labels SELECT key, value, new.key FROM json_each(new.labels);
END;

-- store/calls.py explains this table. All after `scene` is NULL until the call is billed.
CREATE TABLE dreamd_calls (
  session INTEGER NOT NULL,
  number INTEGER NOT NULL,
  facts BLOB NOT NULL,
  scene BLOB,
  day INTEGER,
  model TEXT,
  is_long_lived INTEGER,
  is_measured INTEGER,
  cause INTEGER,
  output INTEGER,
  sent INTEGER,
  sent_read INTEGER,
  sent_written INTEGER,
  baseline INTEGER,
  baseline_read INTEGER,
  baseline_written INTEGER,
  PRIMARY KEY (session, number)
) STRICT, WITHOUT ROWID;

-- The run that holds the checkpoint's last message; NULL for the session's own.
ALTER TABLE dreamd_checkpoints ADD ends_in INTEGER;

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
