-- Ids compare as bytes, so pages come in the same order under any locale. An append changes no indexed column,
-- and pages keep room for the row's next version: so it touches no index and leaves nothing for vacuum.
CREATE TABLE dreamd_sessions (
  key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,  -- never reused, so nothing late can land in a recreated session
  version bigint NOT NULL DEFAULT 0,
  created_at double precision NOT NULL,
  updated_at double precision NOT NULL,
  -- These four repeat parts of the state, for claiming jobs.
  cuts bigint NOT NULL DEFAULT 0,
  committed bigint NOT NULL DEFAULT 0,
  left_out_through bigint NOT NULL DEFAULT 0,
  is_live boolean NOT NULL DEFAULT false,
  id text COLLATE "C" UNIQUE,
  salt bytea NOT NULL,  -- keys the hashes in the search index
  labels text NOT NULL DEFAULT '{}',
  state bytea
) WITH (fillfactor = 50, toast_tuple_target = 4000);
CREATE INDEX dreamd_sessions_with_work ON dreamd_sessions (key) WHERE cuts > committed;

CREATE TABLE dreamd_messages (
  session_key bigint NOT NULL REFERENCES dreamd_sessions,
  sequence bigint NOT NULL,
  size bigint NOT NULL,
  pin text COLLATE "C",
  sync_key text,
  facts bytea NOT NULL,
  body bytea NOT NULL,
  PRIMARY KEY (session_key, sequence)
);
CREATE INDEX dreamd_pins ON dreamd_messages (session_key, pin, sequence) WHERE pin IS NOT NULL;

CREATE TABLE dreamd_requests (
  session_key bigint NOT NULL REFERENCES dreamd_sessions,
  last_sequence bigint NOT NULL,
  id text COLLATE "C" NOT NULL,
  digest bytea NOT NULL,
  PRIMARY KEY (session_key, id)
);

CREATE TABLE dreamd_checkpoints (
  session_key bigint NOT NULL REFERENCES dreamd_sessions,
  number bigint NOT NULL,
  first_sequence bigint NOT NULL,
  last_sequence bigint NOT NULL CHECK (last_sequence >= first_sequence),
  tokens bigint NOT NULL,
  covered_tokens bigint NOT NULL,
  created_at double precision NOT NULL,
  committed_at double precision,
  leased_until double precision NOT NULL DEFAULT 0,
  not_before double precision NOT NULL DEFAULT 0,
  claims bigint NOT NULL DEFAULT 0,  -- since the last orderly release
  rejections bigint NOT NULL DEFAULT 0,
  delays bigint NOT NULL DEFAULT 0,
  memory_tokens bigint NOT NULL DEFAULT 0,
  ends_task boolean NOT NULL,
  lease bytea,
  summarizer text NOT NULL DEFAULT '',
  error text NOT NULL DEFAULT '',
  instructions bytea NOT NULL,
  notes bytea,
  PRIMARY KEY (session_key, number)
);

CREATE TABLE dreamd_memories (
  session_key bigint NOT NULL,
  number bigint NOT NULL,
  memory bytea NOT NULL,
  merge_state bytea NOT NULL,
  PRIMARY KEY (session_key, number),
  FOREIGN KEY (session_key, number) REFERENCES dreamd_checkpoints ON DELETE CASCADE
);

CREATE TABLE dreamd_scraps (
  session_key bigint NOT NULL,
  number bigint NOT NULL,
  attempt bigint NOT NULL,  -- 0 for the latest abandoned one
  created_at double precision NOT NULL,
  summarizer text NOT NULL,
  error text NOT NULL,
  PRIMARY KEY (session_key, number, attempt),
  FOREIGN KEY (session_key, number) REFERENCES dreamd_checkpoints ON DELETE CASCADE
);

-- A search scans one session's hashes. GIN would avoid that, but it never drops a key, and salted keys never
-- come back: it would grow with every session that ever was.
CREATE TABLE dreamd_terms (
  session_key bigint NOT NULL REFERENCES dreamd_sessions,
  sequence bigint NOT NULL,
  terms integer[] NOT NULL,
  PRIMARY KEY (session_key, sequence)
) WITH (toast_tuple_target = 8160);

-- These are compressed already, or random.
ALTER TABLE dreamd_messages ALTER body SET STORAGE EXTERNAL;
ALTER TABLE dreamd_memories ALTER memory SET STORAGE EXTERNAL, ALTER merge_state SET STORAGE EXTERNAL;
ALTER TABLE dreamd_terms ALTER terms SET STORAGE EXTERNAL;

-- Lets the server abort a write by itself, with no round trip while it holds locks.
CREATE FUNCTION dreamd_at_least_one(matched bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  IF matched = 0 THEN
    RAISE serialization_failure USING MESSAGE = 'another dreamd wrote first; this one will read again';
  END IF;
  RETURN matched;
END
$$;
