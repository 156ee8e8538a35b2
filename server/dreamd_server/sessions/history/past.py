"""Builds the context of a past call again."""

from dreamd_server.core import notes
from dreamd_server.core.context import Context
from dreamd_server.core.incoming import Count
from dreamd_server.core.layout.serving import Served, verbatim
from dreamd_server.core.log import Log, LogState
from dreamd_server.core.room import UNLIMITED, Room
from dreamd_server.core.state import Usage
from dreamd_server.core.view import View, matched
from dreamd_server.errors import NotFound
from dreamd_server.formats import DIALECTS
from dreamd_server.sessions.requests import Difference
from dreamd_server.store import branches, calls
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.calls import StoredCall
from dreamd_server.store.records import Record


def context_at(
    record: Record, archive: StoredArchive, number: int, count: Count
) -> tuple[StoredCall, Difference, bool]:
    """A past call, its context, and whether that is exactly what was served.

    It is, unless the memory has been built again since.
    """
    stored, log, view = sources_of(record, archive, number)
    call, policy = stored.call, stored.scene.whole_policy
    system: list[Served] = []
    if call.is_whole_list:
        messages, is_exact = (
            [verbatim(entry) for page in log.archive.pages(1, call.last_sequence) for entry in page],
            True,
        )
        usage = Usage(call.history_tokens, call.context_tokens, max_context_tokens=policy.max_context_tokens)
    else:
        context = Context(log, view, policy, Room(UNLIMITED), count)
        messages, system, is_exact = context.messages, context.system, context.digest == call.digest
        parts = (context.memory_tokens, context.pinned_tokens, policy.max_context_tokens, context.carried_tokens)
        usage = Usage(call.history_tokens, context.tokens, *parts)
    return stored, Difference(messages, system, 0, "", call.last_sequence, usage, record.state.is_typed), is_exact


def sources_of(record: Record, archive: StoredArchive, number: int) -> tuple[StoredCall, Log, View]:
    last = record.state.account.calls
    if not 1 <= number <= last:
        raise NotFound(f"session {record.id!r} has no call {number}; it has had {last}")
    (stored,) = calls.page(archive.database, record.key, range(number, number + 1))
    log = _log_at(stored, record, archive)
    if not (log and (view := _view_on(log, stored.scene.view))):
        raise NotFound(f"session {record.id!r} has no call {number} to show: what it was made from is gone")
    return stored, log, view


def branch_of(stored: StoredCall, record: Record, archive: StoredArchive) -> int | None:
    """0 if the log has all of that call's messages, and None if nothing has."""
    run = stored.scene.path.messages or record.key
    end = stored.call.last_sequence
    if end <= record.state.log.last_sequence and archive.message_runs.holder(end) == run:
        return 0
    found = archive.database.read("branch_by_key", run)
    return branches.Branch(*found[0]).number if found else None


def _log_at(stored: StoredCall, record: Record, archive: StoredArchive) -> Log | None:
    if branch_of(stored, record, archive) is None:
        return None
    scene, end, along = stored.scene, stored.call.last_sequence, archive.along(stored.scene.path)
    state = LogState(end, pins=along.pins(end), gives_handles=scene.gives_handles, names_recall=scene.names_recall)
    return Log(state, DIALECTS[record.state.format], along, notes=notes.at_call(record.state.notes, stored.call.number))


def _view_on(log: Log, view: View) -> View | None:
    """The view with today's version of its checkpoint, which an import may have changed. None if that is gone."""
    number = view.checkpoint.number
    is_built = not number or log.archive.newest_built(range(number, number + 1))
    return matched(view, log, number) if is_built else None
