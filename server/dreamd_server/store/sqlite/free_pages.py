"""Deleting overwrites a row, which takes its size in the WAL. On a full volume, that is put off and done in pieces.

A delete that puts it off runs `add_filler`. While that table exists, free pages may hold deleted bytes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import apsw

_PAGES_AT_ONCE = 32


@contextmanager
def left_as_they_are(writer: apsw.Connection) -> Iterator[None]:
    writer.pragma("secure_delete", "FAST")
    try:
        yield
    finally:
        writer.pragma("secure_delete", True)


def may_hold_data(writer: apsw.Connection) -> bool:
    return writer.table_exists("main", "dreamd_filler")


def overwrite_some(writer: apsw.Connection) -> None:
    """Fills some free pages with rows of zeros, and frees them all again once no free page is left."""
    if free := writer.pragma("freelist_count"):
        # Each row takes a page, and the table needs a few more to find them.
        rows = [(writer.pragma("page_size") - 100,)] * min(max(free // 2, 1), _PAGES_AT_ONCE)
        with writer:
            writer.executemany("INSERT INTO dreamd_filler VALUES (zeroblob(?))", rows)
    else:
        with left_as_they_are(writer):
            writer.execute("DROP TABLE dreamd_filler")
