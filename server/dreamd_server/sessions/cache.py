"""Holds sessions in RAM, one user at a time, and keeps them equal to what is stored."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import NoReturn, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import tenacity
from cachetools import LRUCache

from dreamd_server import metrics, tracing
from dreamd_server.caching import cached_property
from dreamd_server.core.incoming import Count
from dreamd_server.core.session import Session
from dreamd_server.errors import Unavailable
from dreamd_server.logs import log
from dreamd_server.store import erasing, records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Database, StaleRead, Statement, WriteConflict
from dreamd_server.store.records import Record, Request
from dreamd_server.store.redacting import Redacted
from dreamd_server.store.tree import Tree

P = ParamSpec("P")
T = TypeVar("T")
SessionName = tuple[str, str]  # a tenant, and a session's id

_SESSION_OVERHEAD_BYTES = 8_000
_MEMORY_BYTES_PER_TOKEN = 12  # as text, and as JSON
_CONFLICT_SECONDS = 5
_LEAST_RETRIES = 2  # one attempt at a very large write can outlast those seconds
# The first two lead to another attempt anyway. After the third, a save may have gone through, and must not be repeated.
_NOT_CHECKED = (WriteConflict, StaleRead, Unavailable)


def _give_up(_: tenacity.RetryCallState) -> NoReturn:
    raise Unavailable("other servers keep changing this session; try again")


_again_and_again = tenacity.retry(
    retry=tenacity.retry_if_exception_type((WriteConflict, StaleRead)),
    wait=tenacity.wait_random_exponential(multiplier=0.002, max=0.05),
    stop=tenacity.stop_after_delay(_CONFLICT_SECONDS) & tenacity.stop_after_attempt(_LEAST_RETRIES),
    retry_error_callback=_give_up,
)


def retried(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that locks a session: runs it again if another server on the same store got in first."""
    retrying = _again_and_again(function)

    @wraps(function)
    def first_attempt(*args: P.args, **kwargs: P.kwargs) -> T:  # outside tenacity, which costs 4% of a proxied call
        try:
            return function(*args, **kwargs)
        except (WriteConflict, StaleRead):
            pass
        return retrying(*args, **kwargs)

    return first_attempt


def _history(record: Record) -> tuple[int, int, float]:
    """Identifies a log's history. While this stays the same, the log has only grown."""
    return record.key, record.state.epoch, record.database_started


class Held:
    """A session in the cache: its rules, its row, the reader of its stored rows, and the writer of new ones."""

    def __init__(self, record: Record, database: Database, count: Count, outdated: "Held | None" = None) -> None:
        self.record = record
        is_same = outdated and outdated.record.database_started == record.database_started
        self.archive: StoredArchive = StoredArchive(
            database, record, outdated.archive if outdated and is_same else None
        )
        self.tree = Tree(self.archive)
        only_grew = outdated and _history(outdated.record) == _history(record)
        at_hand = outdated.session.log.at_hand.values() if outdated and only_grew else ()
        self.session: Session = Session(record.state, self.archive, count, at_hand)

    @cached_property
    def redacted(self) -> Redacted:
        return Redacted(self.archive.database, self.record)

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
        self._held: LRUCache[SessionName, Held] = LRUCache(most_bytes, lambda held: min(held.size(), most_bytes))
        self._locks: WeakValueDictionary[SessionName, threading.Lock] = WeakValueDictionary()
        self._guard = threading.Lock()

    @contextmanager
    def locked(self, name: SessionName) -> Iterator[Held | None]:
        """Locks and loads a session. Use it in a `retried` function, and let nothing mutable leave the block.

        An exception may leave the session half changed, so it is then dropped from the cache.
        """
        with self._lock_of(name):
            record, version = None, 0
            try:
                if held := self._current(name):
                    record, version = held.record, held.record.version
                yield held
                if held:
                    self._check_reads(held.record, version)
                    self._keep(held)
            except BaseException as error:
                self._drop(name)
                if record and isinstance(error, Exception) and not isinstance(error, _NOT_CHECKED):
                    self._check_reads(record, version)
                raise

    def glance(self, name: SessionName) -> Record | None:
        """The session's record without its lock: good for a guess, since it may be changing or out of date."""
        with self._guard:
            held = self._held.get(name)
        return held.record if held else records.find(self.database, *name)

    def create(self, record: Record) -> Held:
        """A new session in RAM. Nothing is stored until it is saved."""
        return Held(record, self.database, self._count)

    def save(
        self, held: Held, more: Iterable[Statement] = (), instructions: str = "", request: Request | None = None
    ) -> None:
        """Writes the session's changes and `more` in one transaction. A new one needs `reserve` first.

        `more` is read after the new rows have been placed, and before the state is packed.
        """
        record, changes, tree = held.record, held.session.changes, held.tree
        tree.add_messages(changes.entries, at=record.updated_at)
        if shared := tree.add_checkpoints(changes.segments, instructions, may_share=not instructions):
            held.session.take_up(shared)
        if changes.reopened_from:
            tree.reopen(changes.reopened_from)
            record.is_outdated &= changes.reopened_from > 1
        is_new, more = record.version == 0, list(more)
        naming = [records.naming(record)] if is_new else []
        remembering = [records.remembering_request(record, request)] if request else []
        # A proxied conversation's caller holds the history, and sends again whatever a power cut takes.
        with tracing.part("store write"):
            self.database.write([*naming, *tree.saving(), *more, *remembering], durable=not record.state.conversation)
        record.version += 1
        held.session.saved()
        if is_new:
            self._keep(held)
        for step in changes.budget_steps:
            metrics.BUDGET_STEPS.labels(step).inc()
            log.info("context shortened", cause=step, tenant=record.tenant, session_id=record.id)
        is_news = changes.segments or changes.reopened_from or changes.budget_steps or changes.frees_jobs
        if record.state.pending and (is_news or changes.has_moved):
            self._on_work()

    def rewrite(self, held: Held, statements: Iterable[Statement]) -> None:
        """Saves the state with changes to stored rows, and then lays out the context from those."""
        record = held.record
        self.database.write([*held.tree.saving(), *statements])
        record.version += 1
        vars(held).pop("redacted", None)
        held.session = Session(record.state, held.archive, self._count)
        record.state.prompt_growth = held.session.log.prompt_growth()
        held.session.fit_again()
        held.session.changes.frees_jobs, record.state.appended_digest = True, b""
        self.save(held)

    def reserve(self, held: Held) -> None:
        """Gives a new session the key that its rows need."""
        held.record.key = records.reserve_key(self.database, held.record.salt)

    def erase(self, name: SessionName, unchanged_since: float) -> bool:
        """Erases a session without reading its messages, so that a damaged one can be erased too."""
        if key := self._hide(name, unchanged_since):
            erasing.erase(self.database, key)
        return key is not None

    @retried
    def _hide(self, name: SessionName, unchanged_since: float) -> int | None:
        with self._lock_of(name):
            record = records.find_even_if_damaged(self.database, *name)
            if not record or record.updated_at >= unchanged_since:
                return None
            self._drop(name)
            records.hide(self.database, record)
            return record.key

    def _lock_of(self, name: SessionName) -> threading.Lock:
        with self._guard:
            return self._locks.setdefault(name, threading.Lock())

    def _drop(self, name: SessionName) -> None:
        with self._guard:
            self._held.pop(name, None)

    def _check_reads(self, record: Record, version_before: int) -> None:
        """A save checks the version itself. Without one, what was read may be of two versions, or half erased."""
        if record.version == version_before and not self._is_current(record):
            raise StaleRead

    def _is_current(self, record: Record) -> bool:
        return not self.database.is_shared or records.is_current(self.database, record)

    def _current(self, name: SessionName) -> Held | None:
        with self._guard:
            held = self._held.get(name)
        if held and self._is_current(held.record):
            return held
        if held:
            self._drop(name)
        record = records.find(self.database, *name)
        return Held(record, self.database, self._count, outdated=held) if record else None

    def _keep(self, held: Held) -> None:
        with self._guard:
            self._held[held.record.tenant, held.record.id] = held
