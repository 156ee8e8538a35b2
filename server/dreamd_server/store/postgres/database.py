"""PostgreSQL through a small pool, directly or behind PgBouncer in transaction mode."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import psycopg
from psycopg import errors
from psycopg_pool import ConnectionPool, PoolTimeout

from dreamd_server.errors import CannotStart, Exhausted, NotServing, Refusal, Unavailable
from dreamd_server.logs import log
from dreamd_server.store.database import Row, Statement, WriteConflict
from dreamd_server.store.postgres import schema
from dreamd_server.store.postgres.link import QUERIES, Link, Query
from dreamd_server.store.versions import Version

CONNECTIONS = 8
STALL_SECONDS = 5.0
_UNOPENED = "the store is not open yet"
_QUEUE_SECONDS = 3.0  # for a free connection
_RECONNECT_SECONDS = 0.25  # the pool then gives up until the next call, so its back-off never outlasts an outage

logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # its warnings are not structured, and ours say the same


@cache
def _matching(query: str) -> bytes:
    """Wraps a query so that it fails if it returns no row. PostgreSQL evaluates a LIMIT even without rows."""
    sql = QUERIES[query].rstrip(b";")
    return b"WITH found AS (%b) SELECT * FROM found LIMIT (SELECT dreamd_at_least_one(count(*)) FROM found)" % sql


def cause(error: psycopg.Error) -> str:
    """One line, without the details, which may quote a row."""
    return " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split())


def _translated(error: psycopg.Error) -> Exception:
    if isinstance(error, psycopg.IntegrityError | errors.SerializationFailure | errors.DeadlockDetected):
        return WriteConflict()
    if isinstance(error, errors.DiskFull):
        return Exhausted("the store is full; free some space or delete sessions")
    if isinstance(error, psycopg.DataError):  # our fault, and its text may quote a value
        return error
    return Unavailable(f"the store failed: {cause(error)}")


class PostgresDatabase:
    """It refuses every call until it is opened."""

    is_shared = True

    def __init__(self, options: dict[str, Any]) -> None:
        self.refusal = _UNOPENED  # empty while it serves
        self._name = "PostgreSQL"
        self._outage = ""  # why the last attempt to connect failed, until one succeeds
        self.closed = threading.Event()
        self._options = options | {"on_failure": self._note_outage}
        self._pool = ConnectionPool(
            connection_class=Link,
            kwargs=self._options,
            min_size=1,
            max_size=CONNECTIONS,
            reconnect_timeout=_RECONNECT_SECONDS,
            open=False,
        )

    @property
    def description(self) -> str:
        return f"{self._name}, waiting: {self.refusal}" if self.refusal else self._name

    def open(self, own_schema: str, name: str) -> None:
        """The tables in that schema must be up to date."""
        if self.closed.is_set():
            return
        self._options["schema"], self._name = own_schema, name
        self._pool.open()
        self.refuse("")
        threading.Thread(target=self._watch, daemon=True).start()

    def refuse(self, why: str) -> None:
        """An empty reason ends the refusal."""
        before, self.refusal = self.refusal, why
        if why and why != before:
            log.warning("the store cannot serve", error=why)
        elif not why and before not in ("", _UNOPENED):
            log.info("the store serves now", store=self._name)

    def read(self, query: str, *arguments: Any) -> Sequence[Row]:
        return self._transact([(QUERIES[query], arguments)])[0]

    def read_each(self, query: str, arguments: Sequence[Row]) -> Sequence[Row]:
        queries = [(QUERIES[query], row) for row in arguments]
        return [row for rows in self._transact(queries) for row in rows] if queries else ()

    def write(self, statements: Sequence[Statement], durable: bool = True) -> Sequence[Row]:
        """Every write is durable: a crash that took back a session's key would let two servers hold the same one."""
        queries = [
            (_matching(statement.query) if statement.must_match else QUERIES[statement.query], row)
            for statement in statements
            for row in statement.arguments
        ]
        if not queries:
            return ()
        return [row for rows in self._transact(queries)[len(queries) - len(statements[-1].arguments) :] for row in rows]

    def scrub(self) -> None:
        """Does nothing: erasing is left to autovacuum, and to how long the operator keeps WAL and backups."""

    def close(self) -> None:
        self.closed.set()
        self._pool.close(timeout=0)

    def _transact(self, queries: Sequence[Query]) -> list[list[Row]]:
        if refusal := self.refusal:
            raise NotServing(refusal)
        return self._transact_even_if_refusing(queries)

    def _transact_even_if_refusing(self, queries: Sequence[Query]) -> list[list[Row]]:
        try:
            link = self._take()
            try:
                return link.transact(queries)
            except errors.ReadOnlySqlTransaction:
                link.close()  # it leads to what is now a standby
                raise
            finally:
                self._pool.putconn(link)
        except psycopg.Error as error:
            raise _translated(error) from None

    def _take(self) -> Link:
        for _ in range(round(_QUEUE_SECONDS / _RECONNECT_SECONDS) + CONNECTIONS):
            try:
                link = self._pool.getconn(_RECONNECT_SECONDS)
            except PoolTimeout:
                if self._outage:
                    break
                continue
            if not link.was_dropped:
                self._outage = ""
                return link
            link.close()
            self._pool.putconn(link)
        raise Unavailable(f"the store cannot be reached: {self._outage or 'no connection came free in time'}")

    def _note_outage(self, error: psycopg.Error) -> None:
        self._outage = cause(error)

    def _watch(self) -> None:
        while not self.closed.wait(STALL_SECONDS / 2):
            with suppress(Refusal):
                self._check_version()
                self._end_stalled_writes()

    def _check_version(self) -> None:
        """A later dreamd may migrate the store while this one runs."""
        try:
            for row in self._transact_even_if_refusing([(QUERIES["schema_version"], ())])[0]:
                Version(*row).check(len(schema.MIGRATIONS), self._name)
            self.refuse("")
        except CannotStart as error:
            self.refuse(str(error))

    def _end_stalled_writes(self) -> None:
        """A server that freezes while it sends a large write would hold its locks. The others end that write."""
        if ended := self.read("end_stalled_writes", STALL_SECONDS):
            log.warning("ended writes whose servers had stalled", count=len(ended))
