"""Holds sessions in RAM, one user at a time, and keeps them equal to what is stored."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import tenacity
from cachetools import LRUCache

from dreamd_server import metrics
from dreamd_server.core.incoming import Count
from dreamd_server.core.session import Session
from dreamd_server.errors import Unavailable
from dreamd_server.store import records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Conflict, Database, StaleRead, Statement
from dreamd_server.store.records import Record

T = TypeVar("T")

_SESSION_OVERHEAD_BYTES = 8_000
_MEMORY_BYTES_PER_TOKEN = 12  # as text, and as JSON
_CONFLICT_SECONDS = 5


def _history(record: Record) -> tuple[int, int, float]:
    """While this stays the same, a log only grows."""
    return record.key, record.state.epoch, record.database_started


def _until_undisturbed(attempt: Callable[[], T]) -> T:
    try:
        return attempt()  # the usual case, without the cost of setting up retries
    except (Conflict, StaleRead):
        pass
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((Conflict, StaleRead)),
        wait=tenacity.wait_random_exponential(multiplier=0.002, max=0.05),
        stop=tenacity.stop_after_delay(_CONFLICT_SECONDS),
    )
    try:
        return retrying(attempt)
    except tenacity.RetryError:
        raise Unavailable("other servers keep changing this session; try again") from None


class Held:
    """A session with its row and its archive."""

    def __init__(self, record: Record, database: Database, count: Count, outdated: "Held | None" = None) -> None:
        self.record = record
        self.reserved_bytes = 0  # in the cache
        self.archive = StoredArchive(database, record.key)
        only_grew = outdated and _history(outdated.record) == _history(record)
        at_hand = outdated.session.log.at_hand.values() if outdated and only_grew else ()
        self.session: Session = Session(record.state, self.archive, count, at_hand)

    def size(self) -> int:
        context = self.session.context
        memory = (context.memory_tokens + context.carried_tokens) * _MEMORY_BYTES_PER_TOKEN
        return _SESSION_OVERHEAD_BYTES + memory + self.session.log.bytes_at_hand


class SessionCache:
    def __init__(self, database: Database, count: Count, most_bytes: int, on_work: Callable[[], None]) -> None:
        self.database = database
        self._count = count
        self._on_work = on_work
        # A session larger than the whole cache has it to itself, rather than being loaded for each request.
        self._held: LRUCache[str, Held] = LRUCache(most_bytes, lambda held: min(held.reserved_bytes, most_bytes))
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._guard = threading.Lock()

    def using(self, session_id: str, action: Callable[[Held | None], T]) -> T:
        """Runs the action under the session's lock, and again if another server got in first.

        An exception may leave the session half changed, so it is then dropped from the cache.
        """
        with self._lock_of(session_id):
            return _until_undisturbed(partial(self._attempt, session_id, action))

    def create(self, record: Record) -> Held:
        return Held(record, self.database, self._count)

    def save(self, held: Held, more: Callable[[], Sequence[Statement]] = tuple, instructions: str = "") -> None:
        """Writes the session's changes and `more` in one durable transaction. `more` may use the session's key."""
        record, changes = held.record, held.session.changes
        record.is_outdated &= record.state.committed > 0
        is_new = not record.key
        if is_new:
            records.reserve(self.database, record)
            held.archive.key = record.key
        naming = [records.naming(record)] if is_new else []
        self.database.write([*naming, *records.saving(record, changes, instructions), *more()])
        record.version += 1
        held.session.saved()
        held.archive.reads = 0  # the version check has just vouched for them
        if is_new:
            self._keep(held)
        for step in changes.budget_steps:
            metrics.BUDGET_STEPS.labels(step).inc()
        if changes.segments or changes.reopened or changes.budget_steps:
            self._on_work()

    def erase(self, session_id: str, unchanged_since: float) -> bool:
        """It reads no message, so that a damaged session can be erased too."""

        def hide() -> int | None:
            record = records.find(self.database, session_id)
            if not record or record.updated_at >= unchanged_since:
                return None
            self._drop(session_id)
            records.hide(self.database, record)
            return record.key

        with self._lock_of(session_id):
            if key := _until_undisturbed(hide):
                records.erase(self.database, key)
        return key is not None

    def _attempt(self, session_id: str, action: Callable[[Held | None], T]) -> T:
        try:
            held = self._current(session_id)
            outcome = action(held)
            if held:
                self._check_reads(held)
                self._keep(held)
        except BaseException:
            self._drop(session_id)
            raise
        return outcome

    def _check_reads(self, held: Held) -> None:
        if held.archive.reads and self.database.is_shared and not records.is_current(self.database, held.record):
            raise StaleRead  # what it read may be from two versions
        held.archive.reads = 0

    def _lock_of(self, session_id: str) -> threading.Lock:
        with self._guard:
            return self._locks.setdefault(session_id, threading.Lock())

    def _drop(self, session_id: str) -> None:
        with self._guard:
            self._held.pop(session_id, None)

    def _current(self, session_id: str) -> Held | None:
        with self._guard:
            held = self._held.get(session_id)
        if held and (not self.database.is_shared or records.is_current(self.database, held.record)):
            return held
        if held:
            self._drop(session_id)
        record = records.find(self.database, session_id)
        return Held(record, self.database, self._count, outdated=held) if record else None

    def _keep(self, held: Held) -> None:
        if held.size() > held.reserved_bytes or held.size() < held.reserved_bytes // 2:
            held.reserved_bytes = held.size() * 9 // 8  # with room to grow, so that most appends skip this
            with self._guard:
                self._held[held.record.id] = held
