"""Finds the store's tables, and brings them up to date once, however many servers start together."""

import re

import psycopg
from psycopg import sql

from dreamd_server.errors import CannotStart
from dreamd_server.logs import log
from dreamd_server.store.database import Row
from dreamd_server.store.versions import Version, migrations, version_after

MIGRATIONS = migrations(__package__)
_LOCK = int.from_bytes(b"dreamd")
# Running servers queue behind a migration that waits for a table, so it gives way before their own limit.
_TABLE_LOCK_SECONDS = 2.0

# One message, and so one transaction that needs nothing more from its sender. Whoever comes second waits for the
# lock, and then fails to insert the numbers.
_MIGRATING = """
SET LOCAL search_path = {schema};
SET LOCAL statement_timeout = 0;
SET LOCAL lock_timeout = 0;
SELECT pg_advisory_xact_lock({lock});
SET LOCAL lock_timeout = {lock_timeout};
CREATE TABLE IF NOT EXISTS dreamd_migrations (number integer PRIMARY KEY);
INSERT INTO dreamd_migrations SELECT generate_series({first}, {number});
{scripts}
UPDATE dreamd_migrations SET oldest = {oldest} WHERE number = {number};
"""


def first_on_search_path(connection: psycopg.Connection[Row], name: str) -> str:
    """PostgreSQL passes over a schema that is missing or closed to the role, and the next may be another team's."""
    ((path, usable, role),) = connection.execute("SELECT current_setting('search_path'), current_schema, current_user")
    listed = [
        quoted.replace('""', '"') or plain.lower() for quoted, plain in re.findall(r'"((?:[^"]|"")*)"|([^,\s]+)', path)
    ]
    if listed[:1] == ["$user"]:  # the default path starts with it, and few roles have such a schema
        listed[:1] = [role] if usable == role else []
    if listed[:1] != [usable]:
        raise CannotStart(
            f"the search path of {name} is {path or 'empty'}, and its first schema does not exist or is closed to the "
            f"role {role}; create it, or grant USAGE on it"
        )
    return str(usable)


def migrate(connection: psycopg.Connection[Row], schema: str, name: str) -> None:
    """A schema that is up to date is only read, so a role without the right to create may use it."""
    if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise CannotStart(f"{name} has the encoding {encoding}; create the database with ENCODING 'UTF8'")
    while (found := _version(connection, schema)).number < len(MIGRATIONS):
        try:
            connection.execute(_migrating(schema, found.number))
        except psycopg.errors.UniqueViolation:
            if _version(connection, schema) == found:
                raise
        else:
            if found.number:
                log.info("store migrated", from_schema=found.number, to_schema=len(MIGRATIONS))
    found.check(len(MIGRATIONS), name)


def _version(connection: psycopg.Connection[Row], schema: str) -> Version:
    table = sql.Identifier(schema, "dreamd_migrations")
    if connection.execute("SELECT to_regclass(%s)", [table.as_string(connection)]).fetchall() == [(None,)]:
        return Version(0, 0)
    # As JSON, since version 1 has no column `oldest`.
    query = sql.SQL("SELECT to_json(m) FROM {} AS m ORDER BY number DESC LIMIT 1").format(table)
    ((newest,),) = connection.execute(query)
    return Version(newest["number"], newest.get("oldest") or newest["number"])


def _migrating(schema: str, found: int) -> sql.Composed:
    return sql.SQL(_MIGRATING).format(
        schema=sql.Identifier(schema),
        lock=_LOCK,
        lock_timeout=f"{_TABLE_LOCK_SECONDS}s",
        first=found + 1,
        scripts=sql.SQL("\n".join(MIGRATIONS[found:])),
        **version_after(MIGRATIONS)._asdict(),
    )
