"""SQLite through APSW, which brings a current SQLite: older ones can corrupt a WAL database, or keep erased rows."""

import errno
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import apsw
import filelock
import tenacity
from msgspec import Struct

from dreamd_server.errors import CannotStart, Damaged, Exhausted, Unavailable
from dreamd_server.limits import MIB
from dreamd_server.store.database import Row, Statement, WriteConflict, named_queries
from dreamd_server.store.sqlite import bulk, free_pages, room, schema
from dreamd_server.store.sqlite.reserve import Reserve

# Looking for one value as text first spares most rows the parsing.
_HAS_LABELS = """($2 = '{}' OR instr(labels, (SELECT json_quote(value) FROM json_each($2))) AND NOT EXISTS (
  SELECT key, value FROM json_each($2) EXCEPT SELECT key, value FROM json_each(labels)
))"""
_MACROS = {
    "now": "unixepoch('subsec')",
    "position": "instr",
    "skip_locked": "",
    "started": "0",
    "has_labels": _HAS_LABELS,
    "is_listed": "IN (SELECT value FROM json_each($1))",
}
_QUERIES = {name: sql.replace("$", "?") for name, sql in named_queries(__package__, _MACROS).items()}
_READERS = 4
_BUSY_MILLISECONDS = 5_000
_SCRUB_TURN_MILLISECONDS = 50  # how long writes wait for one attempt
_WAL_PAGES = 400  # then it starts over; overwriting it syncs twice as fast as growing it
_WAL_BYTES_KEPT = 8 * MIB
_MEASURE_SECONDS = 1
_MOST_PAGES = 2**32 - 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Write(Struct):
    statements: Sequence[Statement]
    durable: bool
    outcome: Sequence[Row] | Exception | None = None


def _translated(error: Exception) -> Exception:
    if isinstance(error, apsw.ConstraintError):
        return WriteConflict()
    if isinstance(error, apsw.FullError):
        return Exhausted("the store is full; free some space or delete sessions")
    if isinstance(error, apsw.CorruptError | UnicodeDecodeError):
        return Damaged("the store is damaged; restore a backup")
    if isinstance(error, apsw.Error) and not isinstance(error, apsw.SQLError):
        return Unavailable(f"the store failed: {error}")
    return error


class SqliteDatabase:
    """One connection writes. Writes that arrive while it is busy share the next commit, and so its fsync."""

    is_shared = False

    def __init__(
        self,
        writer: apsw.Connection,
        readers: list[apsw.Connection],
        name: str,
        capacity: Callable[[], int],
        held: ExitStack,
        reserve: Reserve | None = None,
    ) -> None:
        self.description = name
        self._writer = writer
        self._capacity = capacity
        self._measure_at = 0.0
        self._held = held
        self._reserve = reserve
        self._writing = threading.Lock()
        self._waiting: deque[_Write] = deque()
        self._is_durable = True
        self._reader_count = len(readers)  # a database in memory has only its writer
        self._readers: SimpleQueue[apsw.Connection] = SimpleQueue()
        for reader in readers:
            self._readers.put(reader)

    def read(self, query: str, *arguments: Any) -> Sequence[Row]:
        return self.read_each(query, [arguments])

    def read_each(self, query: str, arguments: Sequence[Row]) -> Sequence[Row]:
        try:
            if not self._reader_count:
                with self._writing:
                    return self._writer.executemany(_QUERIES[query], arguments).fetchall()
            reader = self._readers.get()
            try:
                return reader.executemany(_QUERIES[query], arguments).fetchall()
            finally:
                self._readers.put(reader)
        except (apsw.Error, UnicodeDecodeError) as error:
            raise _translated(error) from None

    def write(self, statements: Sequence[Statement], durable: bool = True) -> Sequence[Row]:
        write = _Write(statements, durable)
        self._waiting.append(write)
        with self._writing:
            if write.outcome is None:
                self._commit([self._waiting.popleft() for _ in range(len(self._waiting))])
        if write.outcome is None:  # the thread that took it along did not finish
            raise Unavailable("the write was interrupted; try again")
        if isinstance(write.outcome, Exception):
            raise write.outcome
        return write.outcome

    def scrub(self) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(apsw.BusyError),
            wait=tenacity.wait_fixed(0.2),
            stop=tenacity.stop_after_delay(_BUSY_MILLISECONDS / 1_000),
        )
        try:
            retrying(self._empty_wal)
            while self._overwrite_free_pages():
                retrying(self._empty_wal)
        except tenacity.RetryError:
            raise Unavailable("a long reader, such as a backup, keeps deleted bytes in the store; try again") from None
        except apsw.Error as error:
            raise _translated(error) from None

    def close(self) -> None:
        readers = [self._readers.get() for _ in range(self._reader_count)]  # waits for reads under way
        with self._writing:
            self._held.close()
        for reader in readers:  # a late read is refused, and does not hang
            self._readers.put(reader)

    def _overwrite_free_pages(self) -> bool:
        """False if none needs it."""
        with self._writing:
            if is_needed := free_pages.may_hold_data(self._writer):
                self._limit_size(room.UNLIMITED)
                self._measure_at = 0
                with self._reserve_lent():
                    free_pages.overwrite_some(self._writer)
            return is_needed

    def _empty_wal(self) -> None:
        with self._writing, self._reserve_lent():
            self._writer.set_busy_timeout(_SCRUB_TURN_MILLISECONDS)
            try:
                self._writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            finally:
                self._writer.set_busy_timeout(_BUSY_MILLISECONDS)

    def _commit(self, writes: list[_Write], has_made_room: bool = False) -> None:
        try:
            if time.monotonic() >= self._measure_at:
                if self._reserve and not has_made_room:
                    self._reserve.refill()
                self._limit_size(self._capacity())
            outcomes = self._transact(writes)
        except Exception as error:
            if len(writes) > 1:
                for write in writes:  # so that only the one at fault fails
                    self._commit([write])
            elif not self._is_out_of_room(error):
                writes[0].outcome = _translated(error)
            elif has_made_room:
                writes[0].outcome = _translated(apsw.FullError())
            else:
                with self._reserve_lent(room.deletes(writes[0].statements)):  # a quota does not show as a full volume
                    self._commit_with_room(writes[0])
        else:
            for write, outcome in zip(writes, outcomes, strict=True):
                write.outcome = outcome

    def _reserve_lent(self, even_with_room: bool = False) -> AbstractContextManager[None]:
        return self._reserve.lent(even_with_room) if self._reserve else nullcontext()

    def _is_out_of_room(self, error: Exception) -> bool:
        """SQLite reports a quota or a file size limit as a failed write."""
        if getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_WRITE:
            return self._writer.system_errno in _NO_ROOM
        return isinstance(error, apsw.FullError)

    def _commit_with_room(self, write: _Write) -> None:
        with suppress(apsw.Error):
            self._writer.wal_checkpoint()  # the next write then starts the WAL over, in the space that it has
        with suppress(apsw.Error):
            self._limit_size(self._capacity() if room.grows(write.statements) else room.UNLIMITED)
        self._commit([write], has_made_room=True)
        if self._reserve and room.deletes(write.statements) and isinstance(write.outcome, Exhausted):
            self._delete_without_overwriting(write)
        self._measure_at = 0

    def _delete_without_overwriting(self, write: _Write) -> None:
        """Leaves the freed pages for `scrub` to overwrite."""
        with suppress(apsw.Error), free_pages.left_as_they_are(self._writer):
            self._commit([marked := _Write([*write.statements, Statement("add_filler", [()])], write.durable)], True)
            write.outcome = marked.outcome

    def _limit_size(self, most_bytes: int) -> None:
        pages = most_bytes // self._writer.pragma("page_size")
        self._writer.pragma("max_page_count", min(max(pages, 1), _MOST_PAGES))
        self._measure_at = time.monotonic() + _MEASURE_SECONDS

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
        for statement in statements:
            sql, arguments = _QUERIES[statement.query], statement.arguments
            if statement.query in bulk.QUERIES and len(arguments) > bulk.ROWS:
                rows = [row for many in bulk.statements(sql, arguments) for row in self._writer.execute(*many)]
            else:
                rows = self._writer.executemany(sql, arguments).fetchall()
            if statement.must_match and not rows:
                raise WriteConflict
        return rows


def _prepare(writer: apsw.Connection, version: int) -> None:
    writer.pragma("journal_mode", "WAL")
    writer.pragma("synchronous", "FULL")
    writer.pragma("fullfsync", True)  # on macOS, a plain fsync stops at the drive's cache
    writer.pragma("wal_autocheckpoint", _WAL_PAGES)
    writer.pragma("journal_size_limit", _WAL_BYTES_KEPT)
    writer.pragma("secure_delete", True)
    writer.pragma("temp_store", "MEMORY")
    writer.pragma("foreign_keys", False)  # a migration may replace a table that others refer to
    schema.migrate(writer, version)
    writer.pragma("foreign_keys", True)
    writer.execute(_QUERIES["free_leases"])  # the lock shows that their holder is gone


def open_in_memory(cap_mb: int) -> SqliteDatabase:
    held = ExitStack()
    writer = held.enter_context(closing(apsw.Connection(":memory:")))
    _prepare(writer, version=0)
    return SqliteDatabase(writer, [], f"memory (up to {cap_mb} MiB, lost on exit)", lambda: cap_mb * MIB, held)


def _make_private(path: Path) -> None:
    """A restored copy may have any mode. SQLite gives the files that it creates the mode of the first."""
    for ending in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError, PermissionError):  # only its owner may
            os.chmod(f"{path}{ending}", 0o600)


def _connected(path: Path, held: ExitStack) -> tuple[apsw.Connection, list[apsw.Connection]]:
    """The writer and the readers. After an error, none stays open."""

    def connect(flags: int) -> apsw.Connection:
        connection = opened.enter_context(closing(apsw.Connection(str(path), flags)))
        connection.set_busy_timeout(_BUSY_MILLISECONDS)
        return connection

    with ExitStack() as opened:
        schema.inspect(path)
        _make_private(path)
        writer = connect(apsw.SQLITE_OPEN_READWRITE)
        _prepare(writer, schema.version(writer, str(path)))
        with suppress(apsw.FullError):
            # Syncs what a killed server wrote last, since a retry of that append will be acknowledged as it is.
            writer.wal_checkpoint()
        readers = [connect(apsw.SQLITE_OPEN_READONLY) for _ in range(_READERS)]
        held.enter_context(opened.pop_all())
    return writer, readers


def open_file(path: Path) -> SqliteDatabase:
    path = path.resolve()
    reserve = Reserve(path)
    with ExitStack() as held:
        try:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(mode=0o600)
            if not path.is_file():
                raise CannotStart(f"the store {path} is not a file")
            held.enter_context(filelock.FileLock(f"{path}.lock", blocking=False, mode=0o600, thread_local=False))
            last = held.enter_context(ExitStack())
            try:
                writer, readers = _connected(path, held)
            except (apsw.FullError, apsw.IOError, apsw.CantOpenError):
                with reserve.lent(even_with_room=True):
                    writer, readers = _connected(path, held)
            reserve.refill()
            last.callback(reserve.refill)  # with the room that the WAL had
        except filelock.Timeout:
            raise CannotStart(f"the store {path} is in use by another dreamd") from None
        except (apsw.Error, OSError) as error:
            is_full = isinstance(error, apsw.FullError) or room.is_used_up(path.parent)
            cause = "its volume is full; free a few MiB there, and nothing is lost" if is_full else error
            raise CannotStart(f"cannot open the store {path}: {cause}") from None
        capacity = partial(room.on_disk, path)
        return SqliteDatabase(writer, readers, f"SQLite at {path}", capacity, held.pop_all(), reserve)
