"""Holds sessions in RAM, one user at a time, and keeps them equal to what is stored."""

import threading
from collections.abc import Callable, Sequence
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
from dreamd_server.store.database import Conflict, Database, Statement
from dreamd_server.store.records import Record

T = TypeVar("T")

_SESSION_OVERHEAD_BYTES = 8_000
_MEMORY_BYTES_PER_TOKEN = 12  # as text, and as JSON
_CONFLICT_SECONDS = 5


def _history(record: Record) -> tuple[int, int, float]:
    """While this stays the same, a log only grows."""
    return record.key, record.state.epoch, record.database_started


class Held:
    """A session with its row and its archive."""

    def __init__(self, record: Record, database: Database, count: Count, outdated: "Held | None" = None) -> None:
        self.record = record
        self.archive = StoredArchive(database, record.key)
        only_grew = outdated and _history(outdated.record) == _history(record)
        at_hand = outdated.session.log.at_hand.values() if outdated and only_grew else ()
        self.session: Session = Session(record.state, self.archive, count, at_hand)

    def size(self) -> int:
        memory = self.session.context.memory_tokens * _MEMORY_BYTES_PER_TOKEN
        return _SESSION_OVERHEAD_BYTES + memory + self.session.log.bytes_at_hand


class SessionCache:
    def __init__(self, database: Database, count: Count, most_bytes: int, on_work: Callable[[], None]) -> None:
        self.database = database
        self._count = count
        self._on_work = on_work
        # A session larger than the whole cache has it to itself, rather than being loaded for each request.
        self._held: LRUCache[str, Held] = LRUCache(most_bytes, lambda held: min(held.size(), most_bytes))
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._guard = threading.Lock()

    def using(self, session_id: str, action: Callable[[Held | None], T]) -> T:
        """Runs the action under the session's lock, and again if another server got in first.

        The session is out of the cache meanwhile, so one that an exception leaves half changed is never seen.
        """
        with self._guard:
            lock = self._locks.setdefault(session_id, threading.Lock())
        with lock:
            try:
                return self._attempt(session_id, action)
            except Conflict:
                retrying = tenacity.Retrying(
                    retry=tenacity.retry_if_exception_type(Conflict),
                    wait=tenacity.wait_random_exponential(multiplier=0.002, max=0.05),
                    stop=tenacity.stop_after_delay(_CONFLICT_SECONDS),
                )
                try:
                    return retrying(lambda: self._attempt(session_id, action))
                except tenacity.RetryError:
                    raise Unavailable("other servers keep changing this session; try again") from None

    def create(self, record: Record) -> Held:
        return Held(record, self.database, self._count)

    def save(self, held: Held, more: Callable[[], Sequence[Statement]] = tuple, instructions: str = "") -> None:
        """Writes the session's changes and `more` in one durable transaction. `more` may use the session's key."""
        record, changes = held.record, held.session.changes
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
        if changes.segments or changes.budget_steps:
            self._on_work()

    def erase(self, held: Held) -> None:
        records.hide(self.database, held.record)
        key, held.record.key = held.record.key, 0
        records.erase(self.database, key)

    def _attempt(self, session_id: str, action: Callable[[Held | None], T]) -> T:
        held = self._take(session_id)
        outcome = action(held)
        if held and held.record.key:
            if held.archive.reads and self.database.is_shared and not records.is_current(self.database, held.record):
                raise Conflict  # what it read may be from two versions
            held.archive.reads = 0
            self._keep(held)
        return outcome

    def _take(self, session_id: str) -> Held | None:
        with self._guard:
            held = self._held.pop(session_id, None)
        if held and (not self.database.is_shared or records.is_current(self.database, held.record)):
            return held
        record = records.find(self.database, session_id)
        return Held(record, self.database, self._count, outdated=held) if record else None

    def _keep(self, held: Held) -> None:
        with self._guard:
            self._held[held.record.id] = held
