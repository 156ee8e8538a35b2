"""Starts a new session from a place in another, with the checkpoints and the view that it had there."""

import secrets
import time

from dreamd_server.core.calls import Account
from dreamd_server.core.incoming import Count
from dreamd_server.sessions import moving
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.moving import Destination
from dreamd_server.store import records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Statement
from dreamd_server.store.records import Record
from dreamd_server.store.tree import Tree


def fork(source: Held, at: Destination, new_id: str, count: Count) -> tuple[Record, list[Statement]]:
    """The new session's record, and what stores it. The database copies the rows, so neither needs the other again.

    The record may still be changed, until `records.saving` is put ahead of the statements.
    """
    there, archive = moving.trial(source, at, count), source.archive.along(at.path)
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
