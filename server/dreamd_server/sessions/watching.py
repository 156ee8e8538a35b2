"""Follows a session by polling the store, and tells what has changed."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Struct

from dreamd_server.core.state import State, Usage
from dreamd_server.sessions.requests import check_name
from dreamd_server.store import records
from dreamd_server.store.archive import Checkpoint, StoredArchive
from dreamd_server.store.database import Database, StaleRead
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Chain

_WATCH_SECONDS = 0.05
_WATCH_SECONDS_PER_WATCHER = 0.002  # so that all of them together look at most 500 times a second
_CHECKPOINTS_PER_EVENT = 100


class Event(Struct):
    usage: Usage
    last_sequence: int
    checkpoints: list[Checkpoint] = []


def watch(
    database: Database, tenant: str, session_id: str, watchers: Callable[[], int], gone: threading.Event
) -> Iterator[Event]:
    """Watchers poll the store. So they cost a writer nothing, see other servers' writes, and queue nothing up."""
    check_name("session_id", session_id)
    watcher = _Watcher(database, tenant, session_id)
    while True:
        if event := watcher.next_event():
            yield event
        if gone.wait(pause_seconds(watchers())):
            return


def pause_seconds(watchers: int) -> float:
    return (_WATCH_SECONDS + _WATCH_SECONDS_PER_WATCHER * watchers) * random.uniform(0.5, 1.5)


def _ever_committed(state: State, archive: StoredArchive) -> int:
    """How many checkpoints have been committed, including any that are now being built again."""
    newest = archive.newest_segment(range(1, state.last_cut.number + 1), state.committed_through + 1)
    return newest.number if newest else 0


class _Watcher:
    def __init__(self, database: Database, tenant: str, session_id: str) -> None:
        self._database, self._name = database, (tenant, session_id)
        self._archive: StoredArchive | None = None
        self._last: Event | None = None
        self._history: tuple[int, int] | None = None  # the key and epoch that the next three belong to
        self._runs: Chain | None = None
        self._settled = 0  # checkpoints that have nothing more to tell
        self._told: set[tuple[str, float, str]] = set()

    def next_event(self) -> Event | None:
        record = records.find(self._database, *self._name)
        if not record and not self._last:
            self._history = (0, 0)
            return None
        event = Event(record.state.usage, record.state.log.last_sequence) if record else Event(Usage(), 0)
        is_news, self._last = event != self._last, event
        checkpoints = []
        with suppress(StaleRead):  # it has just been deleted, which the next event tells
            checkpoints = self._new_checkpoints(record) if record else []
        return Event(event.usage, event.last_sequence, checkpoints) if is_news or checkpoints else None

    def _new_checkpoints(self, record: Record) -> list[Checkpoint]:
        state, before = record.state, self._archive
        archive = self._archive = StoredArchive(self._database, record, near=before)
        if self._history is None:
            self._settled = _ever_committed(state, archive)
        elif self._history[0] != record.key:
            self._settled = 0
        elif self._history[1] != state.epoch:
            shared = archive.checkpoint_runs.shared_with(self._runs) if self._runs else 0
            self._settled = min(self._settled, shared, _ever_committed(state, archive))
        self._history, self._runs = (record.key, state.epoch), archive.checkpoint_runs
        numbers = range(self._settled + 1, state.last_cut.number + 1)[:_CHECKPOINTS_PER_EVENT]
        found = archive.checkpoints(numbers) if numbers else []
        marks = {(checkpoint.name, checkpoint.created_at, checkpoint.error): checkpoint for checkpoint in found}
        new = [checkpoint for mark, checkpoint in marks.items() if mark not in self._told]
        self._told = set(marks)
        self._settled = max((c.segment.number for c in found if c.committed_at), default=self._settled)
        return new
