"""Builds an imported session out of sight, in many small writes, and then shows it in one."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from msgspec.structs import replace

from dreamd_server import limits
from dreamd_server.core import notes
from dreamd_server.core.batches import TaskState
from dreamd_server.core.incoming import Incoming
from dreamd_server.core.policy import RANGES
from dreamd_server.core.session import Session
from dreamd_server.core.state import upgraded_policy
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, Role
from dreamd_server.formats.redacting import MARK
from dreamd_server.sessions.reading import read_message
from dreamd_server.sessions.requests import Posted, relabelled
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import records, redacting
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Statement
from dreamd_server.store.tree import Tree
from dreamd_server.transfer import lines

_MESSAGES_AT_ONCE = 500
_CHARS_AT_ONCE = limits.MIB


class Staging(ABC):
    def __init__(self, sessions: Sessions, heading: lines.SessionLine) -> None:
        self._database, self._count, self._heading = sessions.database, sessions.tokenizer.count, heading
        if unknown := heading.policy.keys() - RANGES.keys():
            raise InvalidInput(f"the policy has the unknown field {min(unknown)[:40]!r}")
        self.record = sessions.new_record(heading.session_id, Format[heading.format.upper()], heading.policy)
        self.record.labels = relabelled({}, heading.labels)
        self._state = self.record.state
        self._state.is_typed, self._state.is_live = heading.is_typed, False
        self._state.notes = notes.checked(heading.notes, self._count)
        self._state.redactions = int(heading.is_redacted)
        if heading.version < lines.VERSION:
            self._state.policy = upgraded_policy(self._state.policy)
        self.record.key = records.reserve_key(self._database, self.record.salt)
        self._archive = StoredArchive(self._database, self.record)
        self._tree = Tree(self._archive)
        self._batch: list[tuple[lines.MessageLine, Incoming]] = []
        self._batch_chars = 0

    def take(self, line: lines.Line) -> None:
        if isinstance(line, lines.MessageLine):
            message = self._read(line.sequence, Posted(line.json, line.pin, line.key))
            is_full = len(self._batch) >= _MESSAGES_AT_ONCE or self._batch_chars >= _CHARS_AT_ONCE
            if is_full and message.facts.role is not Role.ASSISTANT:  # never inside a reply
                self._flush()
            self._batch.append((line, message))
            self._keep_if_redacted(line.key, line.sequence, line.pin, line.json)
            self._batch_chars += len(line.json)
        else:
            self._flush()
            self._add_other(line)
            if isinstance(line, lines.PromptLine) and line.json:
                self._keep_if_redacted(line.key, line.sequence, "", line.json)

    def finish(self) -> None:
        self._flush()

    def publish(self) -> None:
        record, heading = self.record, self._heading
        record.created_at = heading.created_at or record.created_at
        record.updated_at = heading.updated_at or time.time()
        self._database.write([records.naming(record), *self._tree.saving(), records.labelling(record)])

    @abstractmethod
    def _add_messages(self, batch: list[tuple[lines.MessageLine, Incoming]]) -> None: ...

    @abstractmethod
    def _add_other(self, line: lines.Line) -> None: ...

    def _read(self, sequence: int, posted: Posted) -> Incoming:
        return read_message(self._state.format, f"message {sequence}", posted, self._count)

    def _keep_if_redacted(self, key: str, sequence: int, pin: str, json: str) -> None:
        """Records a redacted message, so that its original is recognised when the caller sends it again."""
        if redacting.is_redacted(key):
            self._state.redactions = 1
            self._tree.also_save(redacting.keeping(self.record, key, redacting.place_of(sequence), json))
        elif self._state.redactions and pin and not key and MARK in json:
            self._tree.also_save(redacting.keeping(self.record, redacting.new_key(), redacting.place_of(pin=pin), json))

    def _flush(self) -> None:
        if self._batch:
            self._add_messages(self._batch)
            self._batch, self._batch_chars = [], 0

    def _save(self, more: Sequence[Statement] = ()) -> None:
        self.record.updated_at = time.time()  # keeps the sweep away
        self._database.write([*self._tree.saving(), *more], durable=False)
        self.record.version += 1


class Replaying(Staging):
    """A plain transcript: it is cut as if it had been appended."""

    def __init__(self, sessions: Sessions, heading: lines.SessionLine) -> None:
        super().__init__(sessions, heading)
        self._session = Session(self._state, self._archive, self._count)

    def _add_messages(self, batch: list[tuple[lines.MessageLine, Incoming]]) -> None:
        session = self._session
        session.append(session.batch([message for _, message in batch], TaskState.UNSPECIFIED, None))
        times = {line.sequence: line.created_at or 0 for line, _ in batch}
        self._tree.add_messages([replace(entry, at=times.get(entry.sequence, 0)) for entry in session.changes.entries])
        self._tree.add_checkpoints(session.changes.segments)
        self._save()
        session.saved()

    def _add_other(self, line: lines.Line) -> None:
        raise InvalidInput("the export has checkpoints, branches or calls, but its first line lacks `standing`")
