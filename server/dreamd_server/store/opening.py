"""Opens the database that the settings name."""

from pathlib import Path

from dreamd_server.errors import CannotStart
from dreamd_server.settings import Settings
from dreamd_server.store.database import Database
from dreamd_server.store.sqlite import database as sqlite


def open_database(settings: Settings) -> Database:
    if settings.store == "memory":
        return sqlite.open_in_memory(settings.memory_store_mb)
    if "://" in settings.store:
        raise CannotStart("the store must be a SQLite path, `memory`, or a postgresql:// URL")
    return sqlite.open_file(Path(settings.store).expanduser())
