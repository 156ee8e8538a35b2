"""The two things that a session does not keep for good: old request ids, and most merge states.

A memory's text always stays, since a past call shows it. Its merge state serves only to build the next memory, and can
be worked out again from an earlier one.
"""

from dreamd_server.core.archive import Segment
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Statement
from dreamd_server.store.records import Record

_REQUEST_SECONDS, _REQUESTS_KEPT = 86_400, 1_000
_HOUR = 3_600
_LATEST_STATES_KEPT = 4  # most rewinds go back no further
_EVERY_NTH_STATE_KEPT = 8


def requests(record: Record, now: float) -> list[Statement]:
    """Once an hour, with a caller's write, prunes the request ids that are both old and not among the latest."""
    if record.updated_at // _HOUR == now // _HOUR:
        return []
    return [Statement("prune_requests", [(record.key, int(now) - _REQUEST_SECONDS, _REQUESTS_KEPT - 1)])]


def merge_state_behind(committed: Segment, archive: StoredArchive) -> Statement:
    number = committed.number - _LATEST_STATES_KEPT
    is_due = number > 0 and number % _EVERY_NTH_STATE_KEPT
    return Statement("prune_merge_state", [(archive.checkpoint_runs.holder(number), number, b"")] if is_due else [])
