"""One session's redaction: search without its lock, then lock it, catch up, and rewrite it in one transaction."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from dreamd_server.core.incoming import Count
from dreamd_server.core.notes import Notes
from dreamd_server.errors import WrongState
from dreamd_server.sessions.browsing import browse
from dreamd_server.sessions.cache import Held, retried
from dreamd_server.sessions.redacting.checkpoints import Checkpoints
from dreamd_server.sessions.redacting.finding import Findings, Target
from dreamd_server.sessions.redacting.messages import Rewriting
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import calls, damage, packing, redacting
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Statement
from dreamd_server.store.records import Record


class Removal(NamedTuple):
    messages: int = 0
    notes: int = 0  # the caller's or a model's, and instructions for compaction


def redact(sessions: Sessions, session_id: str, target: Target, dry_run: bool = False) -> Removal:
    """The old bytes may linger in the database's files until `scrub`."""
    count = sessions.tokenizer.count

    def look(_: Record, archive: StoredArchive) -> tuple[Findings, Removal]:
        findings = Findings(target, archive, count)
        return findings, _removal(findings, Checkpoints(archive, target.text), archive.record, target)

    def expect_replies(findings: Findings) -> None:
        if target.text and not dry_run:
            sessions.late_replies.expect(findings.session_key, target.text, set(findings.unanswered.values()) - {0})

    @retried
    def rewrite(findings: Findings) -> Removal:
        with sessions.existing(session_id) as held:
            findings = findings if findings.holds_for(held.archive) else Findings(target, held.archive, count)
            findings.catch_up(held.archive)
            checkpoints = Checkpoints(held.archive, target.text)
            if any(removal := _removal(findings, checkpoints, held.record, target)):
                _check_open_calls(held, target)
                sessions.rewrite(held, _applied(held, findings, checkpoints, target, count))
            expect_replies(findings)
            return removal

    try:
        findings, removal = browse(sessions.database, sessions.tenant, session_id, look)
        if any(removal) and not dry_run:
            return rewrite(findings)
    except packing.Corrupt:  # a damaged message has been named as it was read
        raise damage.report(session_id, "checkpoint") from None
    expect_replies(findings)
    return removal


def _removal(findings: Findings, checkpoints: Checkpoints, record: Record, target: Target) -> Removal:
    notes = zip(record.state.notes, _notes_without(record, target), strict=True)
    messages = len(findings.changes or findings.kept_changes)
    return Removal(messages, checkpoints.texts_that_have_it + sum(old != new for old, new in notes))


def _notes_without(record: Record, target: Target) -> Notes:
    text = target.text
    return tuple(replace(note, text=text.removed(note.text)) if text else note for note in record.state.notes)


def _check_open_calls(held: Held, target: Target) -> None:
    if target.text and any(target.text.removed_from_id(id) != id for id, _ in held.session.log.open_calls):
        raise WrongState(
            f"in session {held.record.id!r}, the text is in the id of a call that is waiting for its result; "
            "redact it after that"
        )


def _applied(held: Held, findings: Findings, checkpoints: Checkpoints, target: Target, count: Count) -> list[Statement]:
    """Changes the session's state, and returns what changes its other rows."""
    record, state = held.record, held.record.state
    notes = _notes_without(record, target)
    is_beyond_messages = notes != state.notes or checkpoints.texts_that_have_it > 0
    messages = Rewriting(held, findings.changes, target.text, voids_all_contexts=is_beyond_messages)
    first = 0 if is_beyond_messages else min((sequence for _, sequence in findings.changes), default=inf)
    kept = (redacting.keeping(record, *name, json) for name, json in findings.kept_changes.items())
    statements = [
        *kept,
        *messages.statements,
        *checkpoints.rewriting(messages.recounts, count),
        *_forgetting_digests(held, first),
    ]

    recount = messages.recounts[held.archive.message_runs.tip]
    state.log, state.notes, state.last_cut = messages.without_ids(state.log), notes, recount.segment(state.last_cut)
    state.view = replace(state.view, checkpoint=recount.segment(state.view.checkpoint))
    if (untouched := checkpoints.untouched_on_log(state.committed)) < state.committed:
        state.reopen_after(untouched)
        state.is_live = True
    state.redactions += 1
    state.epoch += 1
    state.appended_digest, state.fed_back_digest, state.keys_offset = b"", b"", 0
    account = state.account
    account.latest = account.answered = None
    account.cached = account.cached and replace(account.cached, cursor=replace(account.cached.cursor, digest=b""))
    if state.conversation:
        state.conversation.first_mark = b""
    return statements


def _forgetting_digests(held: Held, first_sequence: float) -> Iterator[Statement]:
    """A digest of a past context or request would let its reader test guesses at the text."""
    key = held.record.key
    past = calls.every(held.archive.database, key, held.record.state.account.calls)
    hashed = (each.call for each in past if each.call.digest and each.call.last_sequence >= first_sequence)
    yield Statement("rewrite_call", [(key, call.number, packing.encode(replace(call, digest=b""))) for call in hashed])
    yield Statement("forget_request_digests", [(key, b"")])
