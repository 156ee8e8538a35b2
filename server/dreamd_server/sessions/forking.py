"""Starts a new session from a place in another, with the checkpoints and the view that it had there."""

import secrets
import time

from msgspec.structs import replace

from dreamd_server.core.calls import Account
from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.core.session import Session
from dreamd_server.errors import AlreadyExists, InvalidInput
from dreamd_server.sessions import moving, specs
from dreamd_server.sessions.cache import Held, retried
from dreamd_server.sessions.moving import Destination
from dreamd_server.sessions.requests import check_name
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import branches, records, redacting
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Statement
from dreamd_server.store.records import Record, Request
from dreamd_server.store.tree import Tree


def fork(sessions: Sessions, session_id: str, new_id: str, last_sequence: int | None, request_id: str = "") -> Record:
    """The fork gets the labels too, so that whatever is done to a label's sessions reaches it."""
    check_name("new_session_id", new_id)
    check_name("request_id", request_id, may_be_empty=True)
    # Even without a caller's id, a second attempt must recognise the first one's work.
    request = Request(request_id or secrets.token_hex(16), branches.digest("fork", session_id, last_sequence), 0)
    return _fork(sessions, session_id, new_id, last_sequence, request)


@retried
def _fork(sessions: Sessions, session_id: str, new_id: str, last_sequence: int | None, request: Request) -> Record:
    database = sessions.database
    if taken := records.find(database, sessions.tenant, new_id):
        if StoredArchive(database, taken).request(request.id) in ((request.digest, 0), (b"", 0)):
            return taken
        raise AlreadyExists(f"there is already a session {new_id!r}")
    with sessions.existing(session_id) as source:
        end = source.session.log.last_sequence
        if not 0 <= (last := end if last_sequence is None else last_sequence) <= end:
            raise InvalidInput(f"cannot fork at {last}: the log runs from 0 to {end}")
        there = moving.trial(source, at := moving.on_log(source, last), sessions.tokenizer.count)
        state = there.state
        state.conversation = state.due_cuts = None  # the fork of a proxied conversation is an ordinary session
        state.log.gives_handles = state.log.names_recall = False
        state.is_live = True
        specs.note_rewind(state, last, had_prompt=SYSTEM_PIN in source.session.log.state.pins)
        notes = (note for note in source.session.log.notes if min(note.last_sequence, end) <= last)
        there.change_notes(tuple(replace(note, calls_before=0) for note in notes))

        record, statements = copying(source, at, there, new_id)
        record.labels = source.record.labels
        statements += redacting.copying(source.record.key, record)
        statements += [records.labelling(record), records.remembering_request(record, request)]
        sessions.late_replies.pass_on(source.record.key, record.key)
        database.write([records.saving(record), *statements])
        return record


def copying(source: Held, at: Destination, there: Session, new_id: str) -> tuple[Record, list[Statement]]:
    """The new session's record, and what stores it. The database copies the rows, so neither needs the other again.

    `there` is a trial of the source at that place. The record may still be changed, until `records.saving` is put
    ahead of the statements.
    """
    archive = source.archive.along(at.path)
    state, database = there.state, archive.database
    state.epoch = secrets.randbits(31)
    cached = state.account.cached
    state.account = Account(cached=cached and cached.moved_to(there.context), is_long_lived=state.account.is_long_lived)
    record = records.new_record(source.record.tenant, new_id, state, time.time())
    record.key, record.is_outdated = records.reserve_key(database, record.salt), source.record.is_outdated

    new_cuts = there.changes.segments
    messages = [(*span, record.key) for span in archive.spans(1, at.last_sequence)]
    checkpoints = [
        (*span, record.key) for span in archive.checkpoint_runs.spans(1, state.last_cut.number - len(new_cuts))
    ]
    tree = Tree(StoredArchive(database, record))
    tree.add_checkpoints(new_cuts)
    return record, [
        Statement("hold_session", [(source.record.key, source.record.version)], must_match=True),
        records.naming(record),
        Statement("copy_messages", messages),
        Statement("copy_checkpoints", checkpoints),
        Statement("copy_memories", checkpoints),
        *tree.saving()[1:],
    ]
