"""Recognises a sound dreamd store, and brings its schema up to date."""

import time
from contextlib import closing, suppress
from pathlib import Path

import apsw

from dreamd_server.errors import CannotStart
from dreamd_server.logs import log
from dreamd_server.store.versions import Version, migrations, version_after

APPLICATION_ID = int.from_bytes(b"drmd")
MIGRATIONS = migrations(__package__)
_CHECK_SECONDS = 2  # a store too large to check in this time still starts; damage then fails the requests that meet it
_SMALLEST_PAGE = 512


def inspect(path: Path) -> None:
    """Refuses a file that is not a sound dreamd store. It writes nothing, not even another program's pending WAL."""
    # Without `immutable`, even a reader would leave a WAL and its index beside the file.
    how = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    try:
        if 0 < path.stat().st_size < _SMALLEST_PAGE:  # SQLite takes some of these for empty
            raise apsw.NotADBError
        with closing(apsw.Connection(f"{path.as_uri()}?{how}", flags)) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            version(connection, str(path))
            _check_pages(connection)
    except apsw.NotADBError:
        raise CannotStart(f"{path} is not a database; choose another --store, or restore a backup") from None
    except apsw.CorruptError:
        raise CannotStart(f"the store {path} is damaged; restore a backup, or try sqlite3's .recover") from None


def _check_pages(connection: apsw.Connection) -> None:
    deadline = time.monotonic() + _CHECK_SECONDS
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1_000)
    with suppress(apsw.InterruptError):
        # An interrupted check can report that as a finding.
        if connection.execute("PRAGMA quick_check(1)").get != "ok" and time.monotonic() <= deadline:
            raise apsw.CorruptError


def version(connection: apsw.Connection, name: str) -> int:
    """0 for an empty file."""
    found: int = connection.pragma("user_version")
    owner = connection.pragma("application_id")
    if owner != APPLICATION_ID and (owner or found or connection.execute("SELECT count(*) FROM sqlite_schema").get):
        raise CannotStart(f"{name} is another program's database; choose another --store")
    if found > len(MIGRATIONS):
        Version(found, _oldest(connection, found)).check(len(MIGRATIONS), name)
    return found


def _oldest(connection: apsw.Connection, found: int) -> int:
    with suppress(apsw.SQLError):
        return connection.execute("SELECT oldest FROM dreamd_migrations WHERE number = ?", [found]).get or found
    return found


def migrate(connection: apsw.Connection, found: int) -> None:
    if found >= len(MIGRATIONS):
        return
    with connection:
        for script in MIGRATIONS[found:]:
            connection.execute(script).fetchall()
        connection.execute("INSERT INTO dreamd_migrations VALUES (?, ?)", version_after(MIGRATIONS))
        connection.pragma("application_id", APPLICATION_ID)
        connection.pragma("user_version", len(MIGRATIONS))
    if found:
        log.info("store migrated", from_schema=found, to_schema=len(MIGRATIONS))
