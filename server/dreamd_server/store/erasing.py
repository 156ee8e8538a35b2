"""Erases a hidden session with all its branches, in many small writes."""

from dreamd_server.errors import Exhausted
from dreamd_server.store import branches, index
from dreamd_server.store.database import Database, Statement
from dreamd_server.store.runs import Span

_MESSAGES_AT_ONCE = 2_000  # other writes get their turn in between


def erase(database: Database, key: int) -> None:
    """Safe to run again if it was cut short: the list of runs goes last."""
    _erase_messages(database, key, [span for span in branches.message_spans(database, key) if span.first <= span.last])
    of_checkpoints = [(run,) for run in branches.checkpoint_runs(database, key)]
    rest = [
        Statement(query, [(key,)])
        for query in ("delete_requests", "delete_prefixes", "delete_calls", "delete_runs", "delete_session")
    ]
    database.write([Statement("delete_checkpoints", of_checkpoints), *rest])


def _erase_messages(database: Database, key: int, spans: list[Span]) -> None:
    at_once = _MESSAGES_AT_ONCE
    while spans:
        ends, room = [], at_once  # for each of the last spans, the last message that stays for now
        for run, first, last in reversed(spans):
            ends.append((run, kept := max(last - room, first - 1)))
            if not (room := room - (last - kept)):
                break
        try:
            database.write([*index.forgetting(key, ends), Statement("delete_messages_after", ends)], False)
        except Exhausted:  # erasing overwrites, so a full disk has room only for a little at a time
            if not (at_once := (at_once - room) // 2):
                raise
            continue
        rest = spans[-len(ends)]._replace(last=kept)
        spans[-len(ends) :] = [rest] if rest.first <= rest.last else []
