"""Builds an imported session out of sight, in many small writes, and then shows it in one."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec.structs import astuple, replace

from dreamd_server import limits
from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Phase
from dreamd_server.core.incoming import Incoming
from dreamd_server.core.policy import RANGES
from dreamd_server.core.segments import cut_before
from dreamd_server.core.session import Changes, Session, TaskState
from dreamd_server.core.view import View
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, Role
from dreamd_server.memory.building import is_current
from dreamd_server.memory.protocol import Built, Offload
from dreamd_server.search.indexing import search_terms
from dreamd_server.sessions.reading import read_message
from dreamd_server.sessions.requests import Posted, check_name, relabelled
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import jobs, records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Statement
from dreamd_server.transfer import lines

_MESSAGES_AT_ONCE = 500
_CHARS_AT_ONCE = limits.MIB


class _Staging(ABC):
    def __init__(self, sessions: Sessions, heading: lines.SessionLine) -> None:
        self._sessions, self._database, self._heading = sessions, sessions.database, heading
        if unknown := heading.policy.keys() - RANGES.keys():
            raise InvalidInput(f"the policy has the unknown field {min(unknown)[:40]!r}")
        self.record = sessions.new_record(heading.session_id, Format[heading.format.upper()], heading.policy)
        self.record.labels = relabelled({}, heading.labels)
        self._state = self.record.state
        self._state.is_typed, self._state.is_live = heading.is_typed, False
        records.reserve(self._database, self.record)
        self._archive = StoredArchive(self._database, self.record.key)
        self._session = Session(self._state, self._archive, sessions.tokenizer.count)
        self._batch: list[tuple[lines.MessageLine, Incoming]] = []
        self._batch_chars = 0

    def take(self, line: lines.Line) -> None:
        if isinstance(line, lines.MessageLine):
            posted, count = Posted(line.json, line.pin, line.key), self._sessions.tokenizer.count
            message = read_message(self._state.format, f"message {line.sequence}", posted, count)
            is_full = len(self._batch) >= _MESSAGES_AT_ONCE or self._batch_chars >= _CHARS_AT_ONCE
            if is_full and message.facts.role is not Role.ASSISTANT:  # never inside a reply
                self._flush()
            self._batch.append((line, message))
            self._batch_chars += len(line.json)
        elif isinstance(line, lines.CheckpointLine):
            self._flush()
            self._add_checkpoint(line)

    def finish(self) -> None:
        self._flush()

    def publish(self) -> None:
        record, heading = self.record, self._heading
        record.created_at = heading.created_at or record.created_at
        record.updated_at = heading.updated_at or time.time()
        self._database.write([records.naming(record), *records.saving(record, Changes()), records.labelling(record)])

    @abstractmethod
    def _add_messages(self, batch: list[tuple[lines.MessageLine, Incoming]]) -> None: ...

    def _add_checkpoint(self, line: lines.CheckpointLine) -> None:
        raise InvalidInput("the export has checkpoints, but its first line lacks `standing`")

    def _flush(self) -> None:
        if self._batch:
            self._add_messages(self._batch)
            self._batch, self._batch_chars = [], 0

    def _save(self, changes: Changes, more: Sequence[Statement] = (), instructions: str = "") -> None:
        self.record.updated_at = time.time()  # keeps the sweep away
        self._database.write([*records.saving(self.record, changes, instructions), *more], durable=False)
        self.record.version += 1


class Replaying(_Staging):
    """A plain transcript: it is cut as if it had been appended."""

    def _add_messages(self, batch: list[tuple[lines.MessageLine, Incoming]]) -> None:
        self._session.append([message for _, message in batch], TaskState.UNSPECIFIED, None)
        self._save(self._session.changes)
        self._session.saved()


class Restoring(_Staging):
    """An export: its cuts, checkpoints and view stand as they were. Tokens are counted anew."""

    def __init__(self, sessions: Sessions, heading: lines.SessionLine, offload: Offload) -> None:
        super().__init__(sessions, heading)
        self._offload = offload
        self._log = self._session.log
        self._committed = {0: Segment()}
        self._rebuild_from = 0  # the first message whose memory is outdated, or was being built again

    def finish(self) -> None:
        super().finish()
        state, standing = self._state, self._heading.standing
        assert standing
        state.log.phase, state.view = Phase[standing.phase.upper()], self._checked(standing.view)
        state.adopt_through, state.fits_through = standing.adopt_through, standing.fits_through
        state.appended_digest, state.keys_digest = standing.appended_digest, standing.keys_digest
        session = Session(state, self._archive, self._sessions.tokenizer.count)  # lays out the context, for its usage
        if self._rebuild_from:
            session.reopen(self._rebuild_from)
            self._save(session.changes)

    def _add_messages(self, batch: list[tuple[lines.MessageLine, Incoming]]) -> None:
        changes = Changes()
        for line, message in batch:
            check_name("a key", line.key, limits.KEY_BYTES, may_be_empty=True)
            self._state.log.phase = Phase[line.phase_before.upper()]
            try:
                changes.entries.append(self._log.add(message, line.basis, model_goes_on=False))
            except InvalidInput as error:
                raise InvalidInput(f"message {line.sequence} {error}") from None
        self._save(changes)
        self._log.keep_at_hand(self._log.last_sequence, ())

    def _add_checkpoint(self, line: lines.CheckpointLine) -> None:
        state, key = self._state, self.record.key
        after = line.last_sequence + 1
        segment = cut_before(after, self._log, state.last_cut) if self._starts_round(after) else None
        if not segment or (line.committed and state.pending):
            raise InvalidInput(f"checkpoint {state.last_cut.number + 1} does not follow from the lines before it")
        state.last_cut = segment
        more = [jobs.restoring_scrap(key, segment, -n, *astuple(scrap)) for n, scrap in enumerate(line.scraps, 1)]
        if line.committed:
            more += self._restoring_commit(segment, line.created_at, line.committed)
        self._save(Changes(segments=[segment]), more, line.instructions)

    def _restoring_commit(self, segment: Segment, created_at: float, done: lines.Committed) -> list[Statement]:
        for carried in done.memory.carried:
            if not (0 <= carried.stored_in <= segment.number and 1 <= carried.sequence <= segment.last_sequence):
                raise InvalidInput(f"checkpoint {segment.number} carries something that the lines before it lack")
        self._state.committed, self._state.committed_through = segment.number, segment.last_sequence
        self._committed[segment.number] = segment
        if not self._rebuild_from and (done.is_reopened or not is_current(done.merge_state)):
            self._rebuild_from = segment.first_sequence
        entries = self._archive.entries(segment.first_sequence, segment.last_sequence)
        key, built = self.record.key, Built(done.memory, done.memory_tokens, done.merge_state, done.notes)
        return [
            *jobs.remembering(key, segment, built, search_terms(self.record, entries, self._offload)),
            jobs.restoring_commit(key, segment, created_at, done.at, built, done.summarizer, done.error, done.failure),
        ]

    def _starts_round(self, sequence: int) -> bool:
        return 1 <= sequence <= self._log.last_sequence and self._log.place(sequence).round == sequence

    def _checked(self, view: View) -> View:
        checkpoint = self._committed.get(view.checkpoint.number)
        pins_exist = all(1 <= pin <= self._log.last_sequence and self._log[pin].pin for pin in view.pins)
        if not (checkpoint and pins_exist and (view.start == 1 or self._starts_round(view.start))):
            raise InvalidInput("the view in the export's first line does not fit its messages and checkpoints")
        return replace(view, checkpoint=checkpoint)
