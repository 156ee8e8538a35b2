"""Opens a PostgreSQL store, or keeps trying in the background while the sidecar does what it can without one."""

import re
import threading
from queue import Empty, SimpleQueue
from typing import Any

import psycopg

from dreamd_server.errors import CannotStart
from dreamd_server.logs import described
from dreamd_server.store.postgres import schema
from dreamd_server.store.postgres.database import PostgresDatabase, cause
from dreamd_server.store.postgres.url import connection_options

FIRST_ATTEMPT_SECONDS = 10.0  # the sidecar then starts without its outcome
RETRY_SECONDS = 1.0
_STILL_OPENING = "the store has not answered yet, or is being migrated"
_RETRY_AFTER_LOCK_SECONDS = 10.0  # each such attempt stalls the servers that are running
# A migration may take any time, so only TCP can tell that its server is gone.
_KEEPALIVES: dict[str, Any] = {"keepalives_interval": 5, "keepalives_count": 3, "tcp_user_timeout": 45_000}
# libpq gives no code for a failed connection. What is not known here, in another language too, counts as an outage.
_WRONG_SETTING = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|(database|role) \".*\" does not exist"
    r"|permission denied for|certificate|does not support SSL|invalid (\w+ value|port number|value for parameter)"
)


def open_url(url: str) -> PostgresDatabase:
    """Waiting cannot mend a wrong setting or a store that is too new, so at the first attempt those are CannotStart.

    The exit stops a rollout at its first pod, and a restart reads the settings again. Later, the proxy may be carrying
    calls, and nothing ends the sidecar.
    """
    options = connection_options(url)
    if not re.fullmatch(r"[\d,]*", str(options.get("port", ""))):  # libpq would quote it, and it may be the password
        raise CannotStart(
            "the port in the store's URL is not a number; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        )
    database = PostgresDatabase(options)
    first_attempt: SimpleQueue[Exception | None] = SimpleQueue()
    threading.Thread(target=_keep_trying, args=(database, options, first_attempt), daemon=True).start()
    try:
        error = first_attempt.get(timeout=FIRST_ATTEMPT_SECONDS)
    except Empty:
        database.refuse(_STILL_OPENING)
        return database
    if error and not _is_outage(error):
        database.close()
        raise CannotStart(_why(error))
    if error:
        database.refuse(_why(error))
    return database


def _keep_trying(database: PostgresDatabase, options: dict[str, Any], first: SimpleQueue[Exception | None]) -> None:
    first.put(error := _attempt(database, options))
    while error and not database.closed.wait(_RETRY_AFTER_LOCK_SECONDS if _is_locked(error) else RETRY_SECONDS):
        if error := _attempt(database, options):
            database.refuse(_why(error))


def _attempt(database: PostgresDatabase, options: dict[str, Any]) -> Exception | None:
    try:
        with psycopg.connect(autocommit=True, prepare_threshold=None, **_KEEPALIVES | options) as connection:
            name = f"PostgreSQL at {connection.info.host}:{connection.info.port}/{connection.info.dbname}"
            own = schema.first_on_search_path(connection, name)
            schema.migrate(connection, own, name)
    except Exception as error:
        return error
    database.open(own, name if own == "public" else f"{name}, schema {own}")
    return None


def _is_outage(error: Exception) -> bool:
    return isinstance(error, psycopg.OperationalError) and not _WRONG_SETTING.search(cause(error))


def _is_locked(error: Exception) -> bool:
    return isinstance(error, psycopg.errors.LockNotAvailable)


def _why(error: Exception) -> str:
    if _is_locked(error):
        return "the store's migration must wait: something, such as a backup, holds a lock on its tables"
    if isinstance(error, CannotStart):
        return str(error)
    return f"cannot open the PostgreSQL store: {cause(error) if isinstance(error, psycopg.Error) else described(error)}"
