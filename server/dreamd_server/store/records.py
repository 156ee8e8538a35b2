"""Finds, saves and erases sessions."""

import secrets
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from dreamd_server.core.session import Changes, State
from dreamd_server.errors import Exhausted
from dreamd_server.store import packing
from dreamd_server.store.database import Database, Row, Statement

_ERASED_AT_ONCE = 2_000  # messages; other writes get their turn in between


class Record(Struct):
    """A session's own row."""

    key: int  # 0 until it is first saved
    id: str
    version: int  # every save counts it up, and fails if someone else has
    salt: bytes
    labels: dict[str, str]
    created_at: float
    updated_at: float
    state: State
    is_outdated: bool = False  # an older dreamd built its committed memories
    database_started: float = 0  # after a restore or a failover, the same version may hold another history


def new_record(session_id: str, state: State, now: float) -> Record:
    return Record(0, session_id, 0, secrets.token_bytes(16), {}, now, now, state)


def _record(row: Row) -> Record:
    key, id, version, salt, labels, created_at, updated_at, packed_state, is_outdated, started = row
    state = packing.decode_state(packed_state)
    return Record(
        key,
        id,
        version,
        salt,
        msgspec.json.decode(labels),
        created_at,
        updated_at,
        state,
        bool(is_outdated and state.committed),
        started,
    )


def _labels_text(labels: Mapping[str, str]) -> str:
    return msgspec.json.encode(labels).decode()


def find(database: Database, session_id: str) -> Record | None:
    return next(map(_record, database.read("session", session_id)), None)


def is_current(database: Database, record: Record) -> bool:
    found = [tuple(row) for row in database.read("session_version", record.id)]
    return found == [(record.key, record.version, record.database_started)]


def page(database: Database, after_id: str, labels: Mapping[str, str], most: int) -> list[Record]:
    return [_record(row) for row in database.read("sessions", after_id, _labels_text(labels), most)]


def ids_unchanged_since(database: Database, moment: float, after_id: str, most: int) -> list[str]:
    return [id for (id,) in database.read("sessions_unchanged_since", moment, after_id, most)]


def outdated(database: Database, after_key: int, most: int) -> list[tuple[int, str]]:
    """Keys and ids, in the order of the keys."""
    return [(key, id) for key, id in database.read("outdated_sessions", after_key, most)]


def reserve(database: Database, record: Record) -> None:
    """Gives a new session its key. It stays hidden until a write includes `naming`."""
    ((record.key,),) = database.write([Statement("reserve_session", [(record.salt,)])], durable=False)


def naming(record: Record) -> Statement:
    return Statement("name_session", [(record.key, record.id, record.created_at)], must_match=True)


def labelling(record: Record) -> Statement:
    return Statement("save_labels", [(record.key, _labels_text(record.labels))])


def remembering_request(record: Record, request_id: str, digest: bytes, last_sequence: int) -> Statement:
    """A rewind to before `last_sequence` forgets the id."""
    return Statement("insert_request", [(record.key, request_id, digest, last_sequence)])


def saving(record: Record, changes: Changes, instructions: str = "") -> list[Statement]:
    """The session's row comes first: its lock and its version guard the rest."""
    key, state = record.key, record.state
    left_out_through = state.view.left_out[-1] if state.view.left_out else 0
    job_columns = (state.last_cut.number, state.committed, left_out_through, state.is_live, record.is_outdated)
    row = (key, record.version, packing.encode(state), record.updated_at, *job_columns)
    statements = [Statement("save_session", [row], must_match=True)]
    if rewound := changes.rewound_to:
        statements += _dropping(key, rewound.last_sequence, rewound.last_cut, rewound.committed_through)
    if reopened := changes.reopened:
        statements.append(Statement("reopen_checkpoints", [(key, reopened[0], reopened[-1])]))
        statements.append(Statement("revoke_build", [(key, reopened.stop)]))
    if changes.entries:
        statements.append(Statement("insert_message", [packing.entry_row(key, entry) for entry in changes.entries]))
    if changes.segments:
        focus = packing.pack_text(instructions)
        rows = [(key, *msgspec.structs.astuple(segment), focus) for segment in changes.segments]
        statements.append(Statement("insert_checkpoint", rows))
    return statements


def _dropping(key: int, last_sequence: int, last_cut: int, indexed_through: int) -> list[Statement]:
    return [
        Statement("delete_checkpoints_after", [(key, last_cut)]),
        Statement("delete_terms_after", [(key, indexed_through)]),
        Statement("delete_requests_after", [(key, last_sequence)]),
        Statement("delete_messages_after", [(key, last_sequence)]),
    ]


def hide(database: Database, record: Record) -> None:
    """The moment of deletion. If `erase` is then cut short, `hidden_keys` finds what is left."""
    database.write([Statement("hide_session", [(record.key, record.version)], must_match=True)])


def hidden_keys(database: Database, unchanged_since: float) -> Sequence[int]:
    return [key for (key,) in database.read("hidden_sessions", unchanged_since)]


def erase(database: Database, key: int) -> None:
    ((left,),) = database.read("last_sequence", key)
    at_once = _ERASED_AT_ONCE
    while left:
        kept = max(left - at_once, 0)
        queries = ("delete_terms_after", "delete_messages_after")
        try:
            database.write([Statement(query, [(key, kept)]) for query in queries], durable=False)
            left = kept
        except Exhausted:  # erasing overwrites, so a full disk has room only for a little at a time
            if not (at_once := (left - kept) // 2):
                raise
    database.write([*_dropping(key, -1, 0, 0), Statement("delete_session", [(key,)])])
