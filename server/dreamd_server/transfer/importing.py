"""Creates a session from the lines of an export, whole or not at all."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import NamedTuple

from dreamd_server.errors import AlreadyExists, InvalidInput, MovedOn, Refusal
from dreamd_server.sessions.requests import check_name
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import erasing, records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Database, StaleRead, WriteConflict
from dreamd_server.store.records import Record
from dreamd_server.transfer import lines
from dreamd_server.transfer.restoring import Restoring
from dreamd_server.transfer.staging import Replaying


class Imported(NamedTuple):
    session_id: str
    created: bool
    last_sequence: int


def import_session(sessions: Sessions, texts: Iterable[str], dry_run: bool) -> Imported:
    body = checked(texts)
    heading = next(body)
    assert isinstance(heading, lines.SessionLine)
    check_name("session_id", heading.session_id)
    try:
        if existing := records.find(sessions.database, sessions.tenant, heading.session_id):
            return Imported(existing.id, False, _compared(sessions.database, existing, body))
        staging = Restoring(sessions, heading) if heading.standing else Replaying(sessions, heading)
        with _erased_unless_published(sessions.database, staging.record):
            for line in body:
                staging.take(line)
            staging.finish()
            if not dry_run:
                staging.publish()
    except (WriteConflict, StaleRead):
        raise MovedOn(f"session {heading.session_id!r} was written to during its import; import it again") from None
    return Imported(heading.session_id, True, staging.record.state.log.last_sequence)


@contextmanager
def _erased_unless_published(database: Database, record: Record) -> Iterator[None]:
    try:
        yield
    finally:
        # The store is asked, because a write can land although its answer is lost.
        with suppress(Refusal):  # then the next sweep erases it
            if record.key in records.hidden_keys(database, float("inf")):
                erasing.erase(database, record.key)
                database.scrub()


def checked(texts: Iterable[str]) -> Iterator[lines.Line]:
    """Parses an export's lines, and raises InvalidInput if any is missing or out of place.

    The heading comes first. In the log and in each branch, messages come ahead of all other lines.
    """
    counted, end = lines.EndLine(messages=0), None
    due, is_past_messages = 1, False
    for number, text in enumerate(texts, 1):
        try:
            line = lines.read(text)
            if end or isinstance(line, lines.SessionLine) != (number == 1):
                raise InvalidInput("is out of place: a session runs from its `dreamd.session` line to its `end` line")
            if isinstance(line, lines.MessageLine) and (line.sequence != due or is_past_messages):
                raise InvalidInput(f"is message {line.sequence}, but message {due} is missing or out of place")
        except InvalidInput as error:
            raise error.said_of(f"the session's line {number}") from None
        due = line.first_sequence if isinstance(line, lines.BranchLine) else due + isinstance(line, lines.MessageLine)
        is_past_messages = isinstance(line, lines.CheckpointLine | lines.PromptLine | lines.CallLine)
        counted.count(line)
        if isinstance(line, lines.EndLine):
            end, counted.damaged = line, line.damaged
        else:
            yield line
    if end != counted:
        so_far = f"{counted.messages} messages and {counted.checkpoints} checkpoints"
        raise InvalidInput(f"the export is incomplete: it stops after {so_far}")


def _compared(database: Database, existing: Record, body: Iterator[lines.Line]) -> int:
    """Returns how many messages the export's log has. Raises AlreadyExists unless the session starts with them."""
    pages = StoredArchive(database, existing).pages(1, existing.state.log.last_sequence)
    stored = (entry.json for page in pages for entry in page)
    count, of_log = 0, takewhile(lambda line: not isinstance(line, lines.BranchLine), body)
    for count, line in enumerate((line for line in of_log if isinstance(line, lines.MessageLine)), 1):
        if line.json != next(stored, None):
            raise AlreadyExists(
                f"session {existing.id!r} exists, and differs at message {count}; delete it to replace it"
            )
    deque(body, maxlen=0)  # reads the remaining lines, so that they are checked too
    return count
