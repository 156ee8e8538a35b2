"""Brings the schema up to date, once, however many servers start together."""

import psycopg

from dreamd_server.errors import CannotStart
from dreamd_server.store.database import Row, migrations

_MIGRATIONS = migrations(__package__)
_LOCK = int.from_bytes(b"dreamd")

# One message, and so one transaction that needs nothing more from its sender. Whoever comes second waits for the
# lock, and then fails to insert the number.
_MIGRATING = """
SELECT pg_advisory_xact_lock({lock});
CREATE TABLE IF NOT EXISTS dreamd_migrations (number integer PRIMARY KEY);
INSERT INTO dreamd_migrations VALUES ({number});
{script}
"""


def _version(connection: psycopg.Connection[Row]) -> int:
    if connection.execute("SELECT to_regclass('dreamd_migrations')").fetchall() == [(None,)]:
        return 0
    return len(connection.execute("SELECT number FROM dreamd_migrations").fetchall())


def migrate(connection: psycopg.Connection[Row], name: str) -> None:
    """A schema that is up to date is only read, so a role without the right to create may use it."""
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise CannotStart(f"{name} has the encoding {encoding}; create the database with ENCODING 'UTF8'")
    for number, script in enumerate(_MIGRATIONS, start=1):
        if _version(connection) < number:
            try:
                connection.execute(_MIGRATING.format(lock=_LOCK, number=number, script=script))
            except psycopg.errors.UniqueViolation:
                if _version(connection) < number:
                    raise
    if (found := _version(connection)) > len(_MIGRATIONS):
        raise CannotStart(
            f"{name} has schema version {found}, and this dreamd knows {len(_MIGRATIONS)}; upgrade dreamd"
        )
