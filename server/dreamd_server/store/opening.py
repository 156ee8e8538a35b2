"""Opens the database that the settings name."""

import re
from pathlib import Path

from dreamd_server.errors import CannotStart
from dreamd_server.settings import Settings
from dreamd_server.store.database import Database
from dreamd_server.store.sqlite import database as sqlite

# Taken for a path, these would put a password in the banner and in a file's name.
_MEANT_FOR_A_SERVER = re.compile(r"://|^postgres(ql)?:|(^|[ ;])(host|password)=", re.IGNORECASE)


def open_database(settings: Settings) -> Database:
    if not settings.store:  # most likely a URL from an unset variable, so the default file would be the wrong store
        raise CannotStart("DREAMD_STORE or --store is empty; give a SQLite path, `memory`, or a postgresql:// URL")
    if settings.store == "memory":
        return sqlite.open_in_memory(settings.memory_store_mb)
    if settings.store.startswith(("postgresql://", "postgres://")):
        return _open_postgres(settings.store)
    if _MEANT_FOR_A_SERVER.search(settings.store):
        raise CannotStart("the store must be a SQLite path, `memory`, or a postgresql:// URL")
    return sqlite.open_file(Path(settings.store).expanduser())


def _open_postgres(url: str) -> Database:
    try:
        from dreamd_server.store.postgres.opening import open_url
    except ImportError:
        raise CannotStart("a PostgreSQL store needs an extra: pip install 'dreamd-server[postgres]'") from None
    return open_url(url)
