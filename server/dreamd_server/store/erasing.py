"""Erases a hidden session with all its branches, in many small writes."""

from itertools import accumulate

from dreamd_server.errors import Exhausted
from dreamd_server.limits import MIB
from dreamd_server.store import branches, index
from dreamd_server.store.database import Database, Statement
from dreamd_server.store.runs import Span

# Other writes get their turn in between. Erasing overwrites, so it takes as long as storing did.
_MESSAGES_AT_ONCE, _BYTES_AT_ONCE = 2_000, 4 * MIB


def erase(database: Database, key: int) -> None:
    """Safe to run again if it was cut short: the list of runs goes last."""
    _erase_messages(database, key, [span for span in branches.message_spans(database, key) if span.first <= span.last])
    while database.read("has_more_prefixes", key, _MESSAGES_AT_ONCE):
        database.write([Statement("delete_some_prefixes", [(key, _MESSAGES_AT_ONCE)])], False)
    of_checkpoints = [(run,) for run in branches.checkpoint_runs(database, key)]
    rest = [
        Statement(query, [(key,)])
        for query in ("delete_requests", "delete_prefixes", "delete_calls", "delete_runs", "delete_session")
    ]
    database.write([Statement("delete_checkpoints", of_checkpoints), *rest])


def _erase_messages(database: Database, key: int, spans: list[Span]) -> None:
    at_once = _MESSAGES_AT_ONCE
    while spans:
        going = _ends(spans, _fitting(database, _ends(spans, at_once)))
        ends = [(span.run, span.first - 1) for span in going]  # the last message of each that stays for now
        try:
            database.write([*index.forgetting(key, ends), Statement("delete_messages_after", ends)], False)
        except Exhausted:  # erasing overwrites, so a full disk has room only for a little at a time
            if not (at_once := sum(span.last - span.first + 1 for span in going) // 2):
                raise
            continue
        rest = spans[-len(ends)]._replace(last=going[-1].first - 1)
        spans[-len(ends) :] = [rest] if rest.first <= rest.last else []


def _ends(spans: list[Span], messages: int) -> list[Span]:
    """The last so many messages, from the last span backwards."""
    found = []
    for span in reversed(spans):
        found.append(end := span._replace(first=max(span.last - messages + 1, span.first)))
        if not (messages := messages - (end.last - end.first + 1)):
            break
    return found


def _fitting(database: Database, ends: list[Span]) -> int:
    """How many of those messages one write may erase."""
    sizes = accumulate(size for (size,) in reversed(database.read_each("message_sizes", ends[::-1])))
    return max(sum(total <= _BYTES_AT_ONCE for total in sizes), 1)
