"""Thins a session's calls to a few spans, which keep every peak, adoption and cache break."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from dreamd_server.core.billing import Cause
from dreamd_server.store import calls
from dreamd_server.store.calls import StoredCall
from dreamd_server.store.database import Database
from dreamd_server.store.records import Record

_READ_AT_ONCE = 2_000


@dataclass
class CallSpan:
    numbers: range
    peak: StoredCall
    least_context_tokens: int
    adoptions: int = 0
    breaks: Counter[Cause] = field(default_factory=Counter)


def spans(database: Database, record: Record, first: int, last: int, most: int) -> list[CallSpan]:
    """A `last` of 0 is the newest call."""
    end = record.state.account.calls
    numbers = range(max(first, 1), min(last or end, end) + 1)
    width, checkpoint = -(-len(numbers) // most), 0
    found: list[CallSpan] = []
    for stored in _stored(database, record, range(max(numbers.start - 1, 1), numbers.stop)):
        call = stored.call
        before, checkpoint = checkpoint, 0 if call.is_whole_list else stored.scene.view.checkpoint.number
        if call.number not in numbers:  # it was read only for its checkpoint
            continue
        if not (offset := call.number - numbers.start) % width:
            found.append(CallSpan(numbers[offset : offset + width], stored, call.context_tokens))
        span = found[-1]
        if call.context_tokens > span.peak.call.context_tokens:
            span.peak = stored
        span.least_context_tokens = min(span.least_context_tokens, call.context_tokens)
        span.adoptions += checkpoint > before
        if stored.billed:
            span.breaks[stored.billed.bill.cause] += 1
    return found


def _stored(database: Database, record: Record, numbers: range) -> Iterator[StoredCall]:
    for offset in range(0, len(numbers), _READ_AT_ONCE):
        yield from calls.page(database, record.key, numbers[offset : offset + _READ_AT_ONCE])
