-- Rows take the new columns' defaults without being rewritten. Only those of pending checkpoints are.
-- Servers of schema 1 that are still running go on serving, except the sessions that `pack_state` in store/packing.py
-- keeps from them. They lose their leases, and without `delays` take no more.

-- store/versions.py explains this column. Servers of every later version read it, so it must stay as it is.
ALTER TABLE dreamd_migrations ADD oldest integer;

ALTER TABLE dreamd_sessions
  ADD tenant text COLLATE "C" NOT NULL DEFAULT 'default',
  ADD is_outdated boolean NOT NULL DEFAULT true,  -- whether an older dreamd built the committed memories, if there are any
  ADD job_run bigint,  -- the run of the first pending checkpoint; NULL for the session's own
  ADD job_run_last bigint,  -- the log's last checkpoint in that run
  ADD is_extended boolean,  -- NULL unless it is a proxied conversation
  ADD is_indexed boolean NOT NULL DEFAULT false,
  ADD index_version bigint NOT NULL DEFAULT 0,
  DROP CONSTRAINT dreamd_sessions_id_key,
  ADD UNIQUE (tenant, id);
CREATE INDEX dreamd_session_ids ON dreamd_sessions (id);  -- for hidden sessions, and for those servers
CREATE INDEX dreamd_outdated_sessions ON dreamd_sessions (key) WHERE is_outdated AND committed > 0;
CREATE INDEX dreamd_conversations ON dreamd_sessions (tenant) WHERE is_extended IS NOT NULL;

-- store/runs.py explains this table. A session that has never branched has no row in it.
CREATE TABLE dreamd_runs (
  key bigint PRIMARY KEY,
  session bigint NOT NULL REFERENCES dreamd_sessions,
  parent bigint,
  first bigint NOT NULL,
  -- These are NULL for a run of checkpoints, and so is `standing`.
  branch bigint,
  last bigint,
  left_at double precision,
  is_prompt boolean,
  is_tentative boolean,  -- a proxied branch that no request has extended
  digest bytea NOT NULL,
  standing bytea,
  UNIQUE (session, branch)
);
CREATE INDEX dreamd_run_starts ON dreamd_runs (session, first, digest);
CREATE INDEX dreamd_tentative_branches ON dreamd_runs (left_at) WHERE is_tentative;

-- store/conversations.py explains these two.
CREATE TABLE dreamd_secrets (tenant text COLLATE "C" PRIMARY KEY, secret bytea NOT NULL);
CREATE TABLE dreamd_prefixes (
  session bigint NOT NULL,
  run bigint NOT NULL,
  sequence bigint NOT NULL,
  digest bytea NOT NULL,
  caller bytea NOT NULL,
  PRIMARY KEY (digest, caller, session)
);
CREATE INDEX dreamd_prefixes_of_sessions ON dreamd_prefixes (session);

-- store/redacting.py explains these two.
CREATE TABLE dreamd_redacted (
  session bigint NOT NULL REFERENCES dreamd_sessions ON DELETE CASCADE,
  key text NOT NULL,
  place text NOT NULL,
  caller bytea,  -- of a proxied conversation that has a session header
  body bytea NOT NULL,
  PRIMARY KEY (session, key, place)
);
CREATE INDEX dreamd_redacted_of_callers ON dreamd_redacted (caller, session) WHERE caller IS NOT NULL;
CREATE TABLE dreamd_originals (
  session bigint NOT NULL REFERENCES dreamd_sessions ON DELETE CASCADE,
  digest bytea NOT NULL,
  key text NOT NULL,
  PRIMARY KEY (session, digest)
);

-- store/index.py explains these two. The old index is built anew in the background. Its table stays, empty, since
-- those servers name it in their searches and deletes.
TRUNCATE dreamd_terms;
ALTER TABLE dreamd_terms DROP CONSTRAINT dreamd_terms_session_key_fkey,
  ADD FOREIGN KEY (session_key) REFERENCES dreamd_sessions ON DELETE CASCADE;
CREATE TABLE dreamd_index (
  session bigint NOT NULL REFERENCES dreamd_sessions ON DELETE CASCADE,
  run bigint NOT NULL,
  first bigint NOT NULL,
  last bigint NOT NULL,
  block bytea NOT NULL,
  PRIMARY KEY (session, run, first)
) WITH (toast_tuple_target = 8160);
ALTER TABLE dreamd_index ALTER block SET STORAGE EXTERNAL;
CREATE TABLE dreamd_unindexed (session bigint PRIMARY KEY REFERENCES dreamd_sessions ON DELETE CASCADE);
INSERT INTO dreamd_unindexed SELECT key FROM dreamd_sessions;
CREATE FUNCTION dreamd_queue() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF new.is_indexed THEN
    DELETE FROM dreamd_unindexed WHERE session = new.key;
  ELSE
    INSERT INTO dreamd_unindexed VALUES (new.key) ON CONFLICT DO NOTHING;
  END IF;
  RETURN NULL;
END
$$;
CREATE TRIGGER dreamd_queue AFTER UPDATE ON dreamd_sessions FOR EACH ROW
WHEN (old.is_indexed <> new.is_indexed OR old.version = 0) EXECUTE FUNCTION dreamd_queue();
-- Those servers erase messages when they rewind, and store others under the same numbers.
CREATE FUNCTION dreamd_forget() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  erased record;
BEGIN
  FOR erased IN SELECT session_key AS key, min(sequence) AS first FROM gone GROUP BY session_key LOOP
    UPDATE dreamd_sessions SET index_version = index_version + 1, is_indexed = false WHERE key = erased.key;
    DELETE FROM dreamd_index WHERE session = erased.key AND run = erased.key AND last >= erased.first;
  END LOOP;
  RETURN NULL;
END
$$;
CREATE TRIGGER dreamd_forget AFTER DELETE ON dreamd_messages REFERENCING OLD TABLE AS gone
FOR EACH STATEMENT EXECUTE FUNCTION dreamd_forget();

-- Repeats each session's labels, to find sessions by them.
CREATE TABLE dreamd_labels (
  session bigint NOT NULL REFERENCES dreamd_sessions ON DELETE CASCADE,
  name text COLLATE "C" NOT NULL,
  value text COLLATE "C" NOT NULL,
  PRIMARY KEY (name, value, session)
);
CREATE INDEX dreamd_labels_of_sessions ON dreamd_labels (session);
INSERT INTO dreamd_labels SELECT s.key, l.key, l.value FROM dreamd_sessions AS s, json_each_text(s.labels::json) AS l;
CREATE FUNCTION dreamd_relabel() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM dreamd_labels WHERE session = new.key;
  INSERT INTO dreamd_labels SELECT new.key, key, value FROM json_each_text(new.labels::json);
  RETURN NULL;
END
$$;
CREATE TRIGGER dreamd_relabel AFTER UPDATE OF labels ON dreamd_sessions FOR EACH ROW EXECUTE FUNCTION dreamd_relabel();

-- store/calls.py explains this table. All but the key, `facts` and `scene` is NULL until the call is billed.
CREATE TABLE dreamd_calls (
  session bigint NOT NULL,
  number bigint NOT NULL,
  output bigint,
  sent bigint,
  sent_read bigint,
  sent_written bigint,
  baseline bigint,
  baseline_read bigint,
  baseline_written bigint,
  day integer,
  cause integer,
  is_long_lived boolean,
  is_measured boolean,
  model text,
  facts bytea NOT NULL,
  scene bytea,
  PRIMARY KEY (session, number)
) WITH (fillfactor = 90);
-- A state from those servers, which starts with this byte, has lost its count of calls, so their numbers start over.
-- Nor do those servers queue a session for the index, or erase its calls with it.
CREATE FUNCTION dreamd_forget_calls() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM dreamd_calls WHERE session = old.key;
  new.is_indexed = false;
  RETURN new;
END
$$;
CREATE TRIGGER dreamd_saved_by_schema_1 BEFORE UPDATE OF state ON dreamd_sessions FOR EACH ROW
WHEN (substr(new.state, 1, 1) = decode('8f', 'hex')) EXECUTE FUNCTION dreamd_forget_calls();
CREATE TRIGGER dreamd_deleted AFTER DELETE ON dreamd_sessions FOR EACH ROW EXECUTE FUNCTION dreamd_forget_calls();

-- `session_key` now names a run in these tables. A NULL in `ends_in` or `run` stands for the session's own.
ALTER TABLE dreamd_messages DROP CONSTRAINT dreamd_messages_session_key_fkey,
  ADD digest bytea, ADD view_before bytea, ADD stored_at double precision;
ALTER TABLE dreamd_checkpoints DROP CONSTRAINT dreamd_checkpoints_session_key_fkey, ADD ends_in bigint;
ALTER TABLE dreamd_requests ADD run bigint, ADD stored_at bigint;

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
