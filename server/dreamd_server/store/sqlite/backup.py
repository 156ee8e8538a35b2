"""A consistent copy of a store that may be in use."""

from contextlib import closing
from pathlib import Path

import apsw

from dreamd_server.errors import InvalidInput
from dreamd_server.store.sqlite import schema


def copy(store: Path, target: Path) -> None:
    """`target` is an empty file. It gets the store as of one moment, without free pages."""
    if not store.is_file():
        raise InvalidInput(f"there is no store at {store}; name it with --store or DREAMD_STORE")
    try:
        with closing(apsw.Connection(str(store), apsw.SQLITE_OPEN_READONLY)) as source:
            source.set_busy_timeout(5_000)
            if source.pragma("application_id") != schema.APPLICATION_ID:
                raise InvalidInput(f"{store} is not a dreamd store")
            source.execute("VACUUM INTO ?", [str(target)])
    except apsw.Error as error:
        raise InvalidInput(f"cannot copy {store}: {error}") from None
