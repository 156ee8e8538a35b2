CREATE TABLE dreamd_sessions (
  key INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, so nothing late can land in a recreated session
  id TEXT UNIQUE,
  version INTEGER NOT NULL DEFAULT 0,
  salt BLOB NOT NULL,  -- keys the hashes in the search index
  created_at REAL NOT NULL,
  updated_at REAL NOT NULL,
  -- These four repeat parts of the state, for claiming jobs.
  cuts INTEGER NOT NULL DEFAULT 0,
  committed INTEGER NOT NULL DEFAULT 0,
  left_out_through INTEGER NOT NULL DEFAULT 0,
  is_live INTEGER NOT NULL DEFAULT 0,
  labels TEXT NOT NULL DEFAULT '{}',
  state BLOB
) STRICT;
CREATE INDEX dreamd_sessions_with_work ON dreamd_sessions (key) WHERE cuts > committed;

CREATE TABLE dreamd_messages (
  session_key INTEGER NOT NULL REFERENCES dreamd_sessions,
  sequence INTEGER NOT NULL,
  size INTEGER NOT NULL,
  pin TEXT,
  sync_key TEXT,
  facts BLOB NOT NULL,
  body BLOB NOT NULL,
  UNIQUE (session_key, sequence)
) STRICT;
CREATE INDEX dreamd_pins ON dreamd_messages (session_key, pin, sequence) WHERE pin IS NOT NULL;

CREATE TABLE dreamd_requests (
  session_key INTEGER NOT NULL REFERENCES dreamd_sessions,
  id TEXT NOT NULL,
  digest BLOB NOT NULL,
  last_sequence INTEGER NOT NULL,
  PRIMARY KEY (session_key, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE dreamd_checkpoints (
  session_key INTEGER NOT NULL REFERENCES dreamd_sessions,
  number INTEGER NOT NULL,
  first_sequence INTEGER NOT NULL,
  last_sequence INTEGER NOT NULL CHECK (last_sequence >= first_sequence),
  ends_task INTEGER NOT NULL,
  tokens INTEGER NOT NULL,
  covered_tokens INTEGER NOT NULL,
  created_at REAL NOT NULL,
  committed_at REAL,
  lease BLOB,
  leased_until REAL NOT NULL DEFAULT 0,
  not_before REAL NOT NULL DEFAULT 0,
  claims INTEGER NOT NULL DEFAULT 0,  -- since the last orderly release
  rejections INTEGER NOT NULL DEFAULT 0,
  delays INTEGER NOT NULL DEFAULT 0,
  memory_tokens INTEGER NOT NULL DEFAULT 0,
  summarizer TEXT NOT NULL DEFAULT '',
  error TEXT NOT NULL DEFAULT '',
  instructions BLOB NOT NULL,
  notes BLOB,
  UNIQUE (session_key, number)
) STRICT;

CREATE TABLE dreamd_memories (
  session_key INTEGER NOT NULL,
  number INTEGER NOT NULL,
  memory BLOB NOT NULL,
  merge_state BLOB NOT NULL,
  UNIQUE (session_key, number),
  FOREIGN KEY (session_key, number) REFERENCES dreamd_checkpoints (session_key, number) ON DELETE CASCADE
) STRICT;

CREATE TABLE dreamd_scraps (
  session_key INTEGER NOT NULL,
  number INTEGER NOT NULL,
  attempt INTEGER NOT NULL,  -- 0 for the latest abandoned one
  summarizer TEXT NOT NULL,
  error TEXT NOT NULL,
  created_at REAL NOT NULL,
  PRIMARY KEY (session_key, number, attempt),
  FOREIGN KEY (session_key, number) REFERENCES dreamd_checkpoints (session_key, number) ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

-- The rowid is the session's key and the message's sequence, 32 bits each.
CREATE VIRTUAL TABLE dreamd_terms USING fts5 (terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii);
