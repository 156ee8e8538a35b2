"""Recognises a dreamd store, and brings its schema up to date."""

import apsw

from dreamd_server.errors import CannotStart
from dreamd_server.store.database import migrations

APPLICATION_ID = int.from_bytes(b"drmd")
_MIGRATIONS = migrations(__package__)


def version(connection: apsw.Connection, name: str) -> int:
    """0 for an empty file. It only reads, so a file that it refuses is untouched."""
    is_empty = not connection.execute("SELECT count(*) FROM sqlite_schema").get
    if connection.pragma("application_id") != APPLICATION_ID and not is_empty:
        raise CannotStart(f"{name} is another program's database; choose another --store")
    found: int = connection.pragma("user_version")
    if found > len(_MIGRATIONS):
        raise CannotStart(
            f"{name} has schema version {found}, and this dreamd knows {len(_MIGRATIONS)}; upgrade dreamd"
        )
    return found


def migrate(connection: apsw.Connection, found: int) -> None:
    for number, script in enumerate(_MIGRATIONS[found:], start=found + 1):
        with connection:
            connection.execute(script).fetchall()
            connection.pragma("application_id", APPLICATION_ID)
            connection.pragma("user_version", number)
