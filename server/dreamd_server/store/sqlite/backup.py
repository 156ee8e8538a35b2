"""A consistent copy of a store that may be in use."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import apsw

from dreamd_server.errors import InvalidInput
from dreamd_server.store import damage, packing
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.store.sqlite import schema

# By part: each row's run, its number and its blobs; and what reads those.
_CHECKS: list[tuple[str, str, Callable[..., object]]] = [
    ("state", "key, 0, state FROM dreamd_sessions", packing.unpack_state),
    (
        "message",
        "session_key, sequence, sequence, CAST(pin AS BLOB), facts, body FROM dreamd_messages",
        lambda at, pin, facts, body: (
            packing.unpack_facts(facts, at, (pin or b"").decode()),
            packing.unpack_body(body),
        ),
    ),
    (
        "checkpoint",
        "session_key, number, instructions, notes FROM dreamd_checkpoints",
        lambda instructions, notes: (packing.unpack_text(instructions), packing.unpack_text(notes or b"")),
    ),
    ("checkpoint", "session_key, number, memory FROM dreamd_memories", packing.unpack_memory),
]
_CHECKS_OF_SCHEMA_2: list[tuple[str, str, Callable[..., object]]] = [
    ("checkpoint", "session_key, number, memory, merge_state FROM dreamd_memories", packing.unpack_merge_state),
    ("index", "run, 0, block FROM dreamd_index", packing.without_checksum),
]


def copy(store: Path, target: Path) -> None:
    """`target` is an empty file. It gets the store as of one moment, without free pages."""
    if not store.is_file():
        raise InvalidInput(f"there is no store at {store}; name it with --store or DREAMD_STORE")
    try:
        with closing(apsw.Connection(str(store), apsw.SQLITE_OPEN_READONLY)) as source:
            source.set_busy_timeout(5_000)
            if source.pragma("application_id") != schema.APPLICATION_ID:
                raise InvalidInput(f"{store} is not a dreamd store")
            try:
                source.execute("VACUUM INTO ?", [str(target)])
            except (apsw.CorruptError, apsw.ConstraintError):
                _copy_pages(source, target)
    except apsw.Error as error:
        raise InvalidInput(f"cannot copy {store}: {error}") from None


def _copy_pages(source: apsw.Connection, target: Path) -> None:
    target.write_bytes(b"")
    with closing(apsw.Connection(str(target))) as copy, copy.backup("main", source, "main") as backup:
        backup.step()


def damaged(copy: Path) -> list[str]:
    """Names all that fails its checksum, in a store that nobody has open."""
    found: dict[str, None] = {}
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    try:
        with closing(apsw.Connection(f"{copy.resolve().as_uri()}?immutable=1", flags)) as connection:
            for name in _damaged_rows(connection):
                found[name] = None
            if connection.execute("PRAGMA integrity_check(1)").get != "ok":
                raise apsw.CorruptError
    except (apsw.Error, UnicodeDecodeError):
        found["the structure of the SQLite file"] = None
    return list(found)


def _damaged_rows(connection: apsw.Connection) -> Iterator[str]:
    is_old = connection.pragma("user_version") == 1
    owner = "?1" if is_old else "coalesce((SELECT session FROM dreamd_runs WHERE key = ?1), ?1)"
    tenants = f"'{DEFAULT_TENANT}'" if is_old else "tenant"
    naming = f"SELECT {tenants}, id FROM dreamd_sessions WHERE key = {owner} AND id NOT NULL"
    for part, rows, unpack in _CHECKS if is_old else _CHECKS + _CHECKS_OF_SCHEMA_2:
        for run, number, *blobs in connection.execute(f"SELECT {rows}"):
            try:
                unpack(*blobs)
            except (packing.Corrupt, UnicodeDecodeError):
                for tenant, id in connection.execute(naming, [run]).fetchall():
                    yield damage.name(str(id), part, number) + (
                        "" if tenant == DEFAULT_TENANT else f" of tenant {tenant!r}"
                    )
