"""Brings the search index up to date in the background, so that no write waits for it."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from dreamd_server.errors import Exhausted, Unavailable
from dreamd_server.formats import Role
from dreamd_server.limits import MIB
from dreamd_server.logs import described, log
from dreamd_server.memory.protocol import Offload
from dreamd_server.search import blocks
from dreamd_server.search.blocks import Addition
from dreamd_server.store import index
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Database, StaleRead, WriteConflict
from dreamd_server.store.index import Queued, StoredBlock

STEP_SECONDS = 1
_QUIET_SECONDS = 2  # a session is left alone until it pauses for so long
_STEPS_BETWEEN_FULL_PASSES = 15  # which also take the sessions that never pause
_SESSIONS_AT_ONCE = 100
_CHARS_AT_ONCE = MIB // 2  # checkpoints wait for the same child process


class Indexer:
    """Several servers may work on one store: the later of two writes to a session is dropped."""

    def __init__(self, database: Database, offload: Offload) -> None:
        self._database, self._offload = database, offload
        self._steps = 0
        self._failed: dict[int, int] = {}  # by key, the version of a session that is not tried again

    def step(self) -> None:
        self._steps += 1
        with suppress(Exhausted):  # a full store does without, and writes report it
            self.catch_up(time.time() - _QUIET_SECONDS if self._steps % _STEPS_BETWEEN_FULL_PASSES else None)

    def catch_up(self, unchanged_since: float | None = None) -> None:
        before_key, moment = sys.maxsize, unchanged_since or sys.float_info.max
        while queued := index.queued(self._database, before_key, moment, _SESSIONS_AT_ONCE):
            before_key = queued[-1].key
            waiting = [each for each in queued if self._failed.get(each.key) != each.version]
            while waiting:
                waiting = self._advance(waiting)

    def _advance(self, sessions: list[Queued]) -> list[Queued]:
        """Indexes one batch from the first of them, and returns those that have more."""
        try:
            return self._index_batch(sessions)
        except (Unavailable, Exhausted):
            raise
        except BaseException as error:  # a panic in a Rust library is no Exception
            if len(sessions) > 1:  # so that only the one at fault is left out
                return [rest for session in sessions for rest in self._advance([session])]
            if not isinstance(error, WriteConflict | StaleRead):  # else it has changed, and is queued again if need be
                self._failed[sessions[0].key] = sessions[0].version
                log.error("indexing failed", session_id=sessions[0].id, error=described(error))
            return []

    def _index_batch(self, sessions: list[Queued]) -> list[Queued]:
        batch: list[tuple[Queued, list[tuple[int, Addition]]]] = []
        room = _CHARS_AT_ONCE
        for session in sessions:
            batch.append((session, []))
            for run, addition in self._additions(session, room):
                batch[-1][1].append((run, addition))
                if (room := room - _size(addition.messages)) <= 0:
                    break
            if room <= 0:
                break
        every = [addition for _, additions in batch for _, addition in additions]
        built = iter(self._offload(blocks.built, every) if every else ())
        unfinished = batch[-1][0] if room <= 0 else None
        statements = []
        for session, additions in batch:
            new = [StoredBlock(run, *block) for run, _ in additions for block in next(built)]
            statements += index.adding(session, new, is_complete=session is not unfinished)
        self._database.write(statements, durable=False)
        again = [unfinished._replace(index_version=unfinished.index_version + 1)] if unfinished else []
        return again + sessions[len(batch) :]

    def _additions(self, session: Queued, room: int) -> Iterator[tuple[int, Addition]]:
        """The messages that each run's index lacks, until they fill `room` characters."""
        record = session.record
        for last_block, span in index.gaps(self._database, record):
            messages = []
            for _, entry in StoredArchive(self._database, record).scan_for_words([span]):
                messages.append((entry.json, entry.facts.role is Role.SYSTEM))
                if (room := room - len(entry.json)) <= 0:
                    break
            packed = last_block.packed if last_block else b""
            yield span.run, Addition(record.state.format, record.salt, packed, span.first, messages)


def _size(messages: Sequence[tuple[str, bool]]) -> int:
    return sum(len(json) for json, _ in messages)
