"""SQLite through APSW, which brings a current SQLite: those before 3.51.3 can corrupt a WAL database."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import apsw
import filelock

from dreamd_server.errors import CannotStart, Exhausted, Unavailable
from dreamd_server.limits import MIB
from dreamd_server.store.database import Conflict, Row, Statement, named_queries
from dreamd_server.store.sqlite import schema

_MACROS = {"now": "unixepoch('subsec')", "skip_locked": ""}
_QUERIES = {name: sql.replace("$", "?") for name, sql in named_queries(__package__, _MACROS).items()}
_READERS = 4
_BUSY_MILLISECONDS = 5_000
_WAL_BYTES_KEPT = 8 * MIB


class _Write:
    __slots__ = ("durable", "outcome", "statements")

    def __init__(self, statements: Sequence[Statement], durable: bool) -> None:
        self.statements = statements
        self.durable = durable
        self.outcome: Sequence[Row] | Exception | None = None


def _translated(error: Exception) -> Exception:
    if isinstance(error, apsw.ConstraintError):
        return Conflict()
    if isinstance(error, apsw.FullError):
        return Exhausted("the store is full; free some space or delete sessions")
    if isinstance(error, apsw.Error) and not isinstance(error, apsw.SQLError):
        return Unavailable(f"the store failed: {error}")
    return error


class SqliteDatabase:
    """One connection writes. Writes that arrive while it is busy share the next commit, and so its fsync."""

    is_shared = False

    def __init__(self, writer: apsw.Connection, readers: list[apsw.Connection], name: str, held: ExitStack) -> None:
        self.description = name
        self._writer = writer
        self._held = held
        self._writing = threading.Lock()
        self._waiting: deque[_Write] = deque()
        self._is_durable = True
        self._has_readers = bool(readers)  # a database in memory has one connection
        self._readers: SimpleQueue[apsw.Connection] = SimpleQueue()
        for reader in readers:
            self._readers.put(reader)

    def read(self, query: str, *arguments: Any) -> Sequence[Row]:
        try:
            if not self._has_readers:
                with self._writing:
                    return self._writer.execute(_QUERIES[query], arguments).fetchall()
            reader = self._readers.get()
            try:
                return reader.execute(_QUERIES[query], arguments).fetchall()
            finally:
                self._readers.put(reader)
        except apsw.Error as error:
            raise _translated(error) from None

    def write(self, statements: Sequence[Statement], durable: bool = True) -> Sequence[Row]:
        write = _Write(statements, durable)
        self._waiting.append(write)
        with self._writing:
            if write.outcome is None:
                self._commit([self._waiting.popleft() for _ in range(len(self._waiting))])
        if isinstance(write.outcome, Exception):
            raise write.outcome
        return write.outcome or ()

    def scrub(self) -> None:
        try:
            with self._writing:
                self._writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        except apsw.Error as error:
            raise _translated(error) from None

    def close(self) -> None:
        with self._writing:
            self._held.close()

    def _commit(self, writes: list[_Write]) -> None:
        try:
            outcomes = self._transact(writes)
        except Exception as error:
            if len(writes) == 1:
                writes[0].outcome = _translated(error)
                return
            for write in writes:  # so that only the one at fault fails
                self._commit([write])
        else:
            for write, outcome in zip(writes, outcomes, strict=True):
                write.outcome = outcome

    def _transact(self, writes: list[_Write]) -> list[Sequence[Row]]:
        writer = self._writer
        if (durable := any(write.durable for write in writes)) != self._is_durable:
            writer.pragma("synchronous", "FULL" if durable else "NORMAL")
            self._is_durable = durable
        writer.execute("BEGIN IMMEDIATE")
        try:
            outcomes = [self._run(write.statements) for write in writes]
            writer.execute("COMMIT")
        finally:
            if writer.in_transaction:
                writer.execute("ROLLBACK")
        return outcomes

    def _run(self, statements: Sequence[Statement]) -> Sequence[Row]:
        rows: Sequence[Row] = ()
        for query, arguments, must_match in statements:
            rows = self._writer.executemany(_QUERIES[query], arguments).fetchall()
            if must_match and not rows:
                raise Conflict
        return rows


def _prepare(writer: apsw.Connection, version: int) -> None:
    writer.pragma("journal_mode", "WAL")
    writer.pragma("synchronous", "FULL")
    writer.pragma("fullfsync", True)  # on macOS, a plain fsync stops at the drive's cache
    writer.pragma("journal_size_limit", _WAL_BYTES_KEPT)
    writer.pragma("secure_delete", True)
    writer.pragma("foreign_keys", True)
    writer.pragma("temp_store", "MEMORY")
    schema.migrate(writer, version)
    writer.execute(_QUERIES["free_leases"])  # the lock shows that their holder is gone


def open_in_memory(cap_mb: int) -> SqliteDatabase:
    held = ExitStack()
    writer = held.enter_context(closing(apsw.Connection(":memory:")))
    _prepare(writer, version=0)
    writer.pragma("max_page_count", cap_mb * MIB // writer.pragma("page_size"))
    return SqliteDatabase(writer, [], f"memory (up to {cap_mb} MiB, lost on exit)", held)


def open_file(path: Path) -> SqliteDatabase:
    path = path.resolve()

    def connect(flags: int) -> apsw.Connection:
        connection = held.enter_context(closing(apsw.Connection(str(path), flags)))
        connection.set_busy_timeout(_BUSY_MILLISECONDS)
        return connection

    with ExitStack() as held:
        try:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(mode=0o600)  # SQLite gives its other files the same mode
            held.enter_context(filelock.FileLock(f"{path}.lock", blocking=False, mode=0o600, thread_local=False))
            writer = connect(apsw.SQLITE_OPEN_READWRITE)
            _prepare(writer, schema.version(writer, str(path)))
            readers = [connect(apsw.SQLITE_OPEN_READONLY) for _ in range(_READERS)]
        except filelock.Timeout:
            raise CannotStart(f"the store {path} is in use by another dreamd") from None
        except (apsw.Error, OSError) as error:
            raise CannotStart(f"cannot open the store {path}: {error}") from None
        return SqliteDatabase(writer, readers, f"SQLite at {path}", held.pop_all())
