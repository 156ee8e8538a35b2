"""The one protocol that a database must meet."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, Protocol

from msgspec import Struct

Row = Sequence[Any]


class WriteConflict(Exception):
    """A write was rolled back whole, because a `must_match` statement matched no row or a constraint was broken.

    The store cannot know why; its caller does. The session's version has moved on, a job's lease is lost, or an id (of
    a session or a request) is taken.
    """


class StaleRead(Exception):
    """The store has changed since the caller read the session's row, so the caller must start again."""


class Statement(Struct, frozen=True):
    query: str  # its name in a .sql file
    arguments: Sequence[Row]  # it runs once for each
    must_match: bool = False  # it runs once, and if it returns no row, the whole write is a WriteConflict


class Database(Protocol):
    """Safe for any thread. Its faults are raised as errors.Exhausted or errors.Unavailable."""

    @property
    def description(self) -> str:
        """For the operator; it holds no password."""

    @property
    def is_shared(self) -> bool:
        """Whether other servers may write to it."""

    def read(self, query: str, *arguments: Any) -> Sequence[Row]: ...

    def read_each(self, query: str, arguments: Sequence[Row]) -> Sequence[Row]:
        """The rows of the query for each set of arguments in turn, in one round trip."""

    def write(self, statements: Sequence[Statement], durable: bool = True) -> Sequence[Row]:
        """Runs all or none, and returns the last one's rows. A broken constraint is a WriteConflict.

        No transaction outlives this call. If `durable`, it returns only once the write is on disk.
        """

    def scrub(self) -> None:
        """Erases what deleted rows left in the files, as far as the database allows."""

    def close(self) -> None: ...


def named_queries(package: str, macros: Mapping[str, str]) -> dict[str, str]:
    """The shared queries and those of one database's package, with that database's words for the macros."""
    queries: dict[str, str] = {}
    for owner in ("dreamd_server.store", package):
        for file in files(owner).iterdir():
            if file.name.endswith(".sql"):
                parts = re.split(r"^-- name: (\w+)\n", file.read_text(), flags=re.MULTILINE)[1:]
                queries.update(zip(parts[::2], parts[1::2], strict=True))
    return {name: sql.format_map(macros).strip() for name, sql in queries.items()}
