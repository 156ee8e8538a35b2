"""Finds and saves a session's own row."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest, nsmallest
from operator import itemgetter

import msgspec
from msgspec import Struct

from dreamd_server.core.policy import Policy
from dreamd_server.core.state import State
from dreamd_server.errors import Damaged
from dreamd_server.formats import Format
from dreamd_server.store import damage, packing
from dreamd_server.store.database import Database, Row, Statement
from dreamd_server.store.runs import Path, Span

DEFAULT_TENANT = "default"
_KEY, _ID, _UPDATED_AT = 0, 2, 7  # columns of a row
_FEW = 500  # sessions with a label


class Record(Struct):
    """A session's own row."""

    key: int  # 0 until it is first saved
    tenant: str
    id: str  # unique within the tenant
    version: int  # every save counts it up, and fails if someone else has
    salt: bytes
    labels: dict[str, str]
    created_at: float
    updated_at: float
    state: State
    path: Path = Path()
    branches: int = 0  # the highest number so far; 0 until something is first set aside
    is_outdated: bool = False  # an older dreamd built its committed memories
    database_started: float = 0  # after a restore or a failover, the same version may hold another history
    damage: str = ""  # if set, the state is an empty one: the session can only be listed and deleted


class Request(Struct, frozen=True):
    """A call that must not be carried out twice."""

    id: str
    digest: bytes
    last_sequence: int  # the id counts while this message is on the log; if 0, for good
    was_looked_up: bool = True  # if not, an earlier call with its id makes the write a WriteConflict


def new_record(tenant: str, session_id: str, state: State, now: float) -> Record:
    return Record(0, tenant, session_id, 0, secrets.token_bytes(16), {}, now, now, state)


def row_record(row: Row) -> Record:
    if (record := _listed_record(row)).damage:
        raise Damaged(record.damage)
    return record


def _unpacked_state(session_id: str, data: bytes) -> tuple[State, Path, int]:
    try:
        return packing.unpack_state(data)
    except packing.Corrupt:
        found = packing.mended(data, packing.unpack_state)
    damage.report(session_id, "state")  # the next save writes it whole
    return found


def _listed_record(row: Row) -> Record:
    key, tenant, id, version, salt, labels, created_at, updated_at, packed_state, is_outdated, started = row
    try:
        state, path, branches = _unpacked_state(id, packed_state)
        labels = msgspec.json.decode(labels)
    except (packing.Corrupt, msgspec.DecodeError):
        empty, error = State(Format.OPENAI_CHAT, Policy(), epoch=0), str(damage.report(id, "state"))
        return Record(key, tenant, id, version, salt, {}, created_at, updated_at, empty, damage=error)
    record = Record(key, tenant, id, version, salt, labels, created_at, updated_at, state, path)
    record.branches, record.database_started = branches, started
    record.is_outdated = bool(is_outdated and (state.committed or branches))
    return record


def labels_text(labels: Mapping[str, str]) -> str:
    return msgspec.json.encode(labels).decode()


def find(database: Database, tenant: str, session_id: str) -> Record | None:
    return next(map(row_record, database.read("session", tenant, session_id)), None)


def find_even_if_damaged(database: Database, tenant: str, session_id: str) -> Record | None:
    return next(map(_listed_record, database.read("session", tenant, session_id)), None)


def is_current(database: Database, record: Record) -> bool:
    found = [tuple(row) for row in database.read("session_version", record.tenant, record.id)]
    return found == [(record.key, record.version, record.database_started)]


def page(database: Database, tenant: str, after_id: str, labels: Mapping[str, str], most: int) -> list[Record]:
    return [_listed_record(row) for row in _rows_by_id(database, tenant, after_id, labels, most)]


def labelled_ids(database: Database, tenant: str, after_id: str, labels: Mapping[str, str], most: int) -> list[str]:
    """A page of the ids of sessions with those labels. It unpacks no state, so damaged sessions are included."""
    return [row[_ID] for row in _rows_by_id(database, tenant, after_id, labels, most)]


def _rows_by_id(database: Database, tenant: str, after_id: str, labels: Mapping[str, str], most: int) -> Sequence[Row]:
    if (rows := _rows_if_few(database, tenant, labels)) is None:
        return database.read("sessions", after_id, labels_text(labels), most, tenant)
    return nsmallest(most, (row for row in rows if row[_ID] > after_id), key=itemgetter(_ID))


def _rows_if_few(database: Database, tenant: str, labels: Mapping[str, str]) -> Sequence[Row] | None:
    """The rows of all sessions with those labels, if one label is rare. A scan would read the whole store for them."""
    counts = database.read_each("label_count", [(*pair, _FEW + 1) for pair in labels.items()]) if labels else []
    if all(count > _FEW for (count,) in counts):
        return None
    return database.read("listed_sessions", key_list(recent_keys(database, tenant, labels, _FEW + 1)))


def log_length(database: Database, tenant: str, session_id: str) -> int | None:
    """None if there is no such session."""
    record = find_even_if_damaged(database, tenant, session_id)
    return record.state.log.last_sequence if record else None


def newest(
    database: Database, tenant: str, before: tuple[float, int], labels: Mapping[str, str], most: int
) -> list[Record]:
    """A page of the sessions with those labels, by time of last change and then by key, both descending."""
    if (rows := _rows_if_few(database, tenant, labels)) is None:
        rows = database.read("newest_sessions", tenant, labels_text(labels), *before, most)
    else:
        recency = itemgetter(_UPDATED_AT, _KEY)
        rows = nlargest(most, (row for row in rows if recency(row) < before), key=recency)
    return [_listed_record(row) for row in rows]


def recent_keys(database: Database, tenant: str, labels: Mapping[str, str], most: int) -> list[int]:
    """The keys of the sessions that have all those labels, starting with the one that changed last."""
    if not labels:
        return [key for (key,) in database.read("recent_sessions", tenant, most)]
    pairs = list(labels.items())
    counts = database.read_each("label_count", [(*pair, most) for pair in pairs]) if pairs[1:] else [(0,)]
    _, rarest = min(zip(counts, pairs, strict=True))
    others = labels_text(dict(pair for pair in pairs if pair != rarest))
    return [key for (key,) in database.read("recent_labelled_sessions", tenant, others, *rarest, most)]


def by_keys(database: Database, keys: Sequence[int]) -> list[Record]:
    """The records of those sessions in the same order, without any that have been deleted."""
    rows = {row[0]: row for row in database.read("listed_sessions", key_list(keys))}
    return [_listed_record(rows[key]) for key in keys if key in rows]


def key_list(keys: Iterable[int]) -> str:
    """The keys as one argument for the SQL macro `is_listed`."""
    return msgspec.json.encode(sorted(keys)).decode()


def ids_unchanged_since(database: Database, tenant: str, moment: float, after_id: str, most: int) -> list[str]:
    return [id for (id,) in database.read("sessions_unchanged_since", tenant, moment, after_id, most)]


def outdated(database: Database, after_key: int, most: int) -> list[tuple[int, str, str]]:
    """Keys, tenants and ids, in the order of the keys."""
    return [(key, tenant, id) for key, tenant, id in database.read("outdated_sessions", after_key, most)]


def reserve_key(database: Database, salt: bytes = b"") -> int:
    """Adds a hidden session, which a sweep erases unless a write includes `naming` or `releasing_key`."""
    ((key,),) = database.write([Statement("reserve_session", [(salt,)])], durable=False)
    return int(key)


def naming(record: Record) -> Statement:
    return Statement("name_session", [(record.key, record.tenant, record.id, record.created_at)], must_match=True)


def releasing_key(key: int) -> Statement:
    """Deletes the hidden session that reserved this key, so that a run can have it. No session will get it again."""
    return Statement("delete_session", [(key,)])


def labelling(record: Record) -> Statement:
    return Statement("save_labels", [(record.key, labels_text(record.labels))])


def remembering_request(record: Record, request: Request) -> Statement:
    row = (record.key, request.id, request.digest, request.last_sequence, record.path.messages or None)
    return Statement("replace_request" if request.was_looked_up else "insert_request", [(*row, int(record.updated_at))])


def saving(record: Record, next_jobs: Span | None = None) -> Statement:
    """Saves the session's row. It must come first in a write: its lock and its version guard the rest."""
    state = record.state
    left_out_through = state.view.left_out[-1] if state.view.left_out else 0
    job_columns = (state.due, state.committed, left_out_through, state.is_live, record.is_outdated)
    job_run = (next_jobs.run, next_jobs.last) if next_jobs else (None, None)
    is_extended = state.conversation.is_extended if state.conversation else None
    packed = packing.pack_state(state, record.path, record.branches, record.tenant == DEFAULT_TENANT)
    row = (record.key, record.version, packed, record.updated_at, *job_columns, *job_run, is_extended)
    return Statement("save_session", [row], must_match=True)


def hide(database: Database, record: Record) -> None:
    """Deletes the session for all readers. If `erase` is then cut short, `hidden_keys` finds the rows that are left."""
    database.write([Statement("hide_session", [(record.key, record.version)], must_match=True)])


def hidden_keys(database: Database, unchanged_since: float) -> Sequence[int]:
    return [key for (key,) in database.read("hidden_sessions", unchanged_since)]
