"""A session's calls. Each gets its bill once the model has answered it, and has a scene only if that has changed."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from dreamd_server.core.billing import Bill, Cause, Side
from dreamd_server.core.calls import Call
from dreamd_server.core.policy import Policy
from dreamd_server.core.view import View
from dreamd_server.store import packing
from dreamd_server.store.database import Database, Row, StaleRead, Statement
from dreamd_server.store.records import labels_text
from dreamd_server.store.runs import Path

DAY_SECONDS = 86_400
_AT_ONCE = 1_000
GONE = Path(messages=-1)  # for a call whose branch had expired before its import


class Scene(Struct, frozen=True, array_like=True):
    """Everything that a call's context was made from, apart from where the log ended."""

    path: Path
    view: View
    policy: tuple[int, ...]  # its fields, in order
    gives_handles: bool = False
    names_recall: bool = False

    @property
    def whole_policy(self) -> Policy:
        return Policy(*self.policy)


class Billed(NamedTuple):
    bill: Bill
    model: str  # empty if it was never reported
    is_long_lived: bool  # its cache writes are, and cost more


class StoredCall(NamedTuple):
    call: Call
    scene: Scene
    billed: Billed | None  # None unless the model answered it


class Sums(NamedTuple):
    """The totals of one session's billed calls on one day, at one price."""

    session_key: int
    day: int  # since 1970, in UTC
    model: str
    is_long_lived: bool
    is_measured: bool
    calls: int
    output_tokens: int
    sent: Side
    baseline: Side
    breaks: tuple[int, int, int]  # by dreamd, the caller and time


_decode_call = msgspec.msgpack.Decoder(Call).decode
_decode_scene = msgspec.msgpack.Decoder(Scene).decode


def adding(key: int, call: Call, packed_scene: bytes | None) -> Statement:
    return Statement("insert_call", [(key, call.number, packing.encode(call), packed_scene)])


def billing(key: int, call: Call, billed: Billed) -> Statement:
    bill = billed.bill
    about = (int(call.at // DAY_SECONDS), billed.model, billed.is_long_lived, bill.is_measured, int(bill.cause))
    tokens = (bill.output_tokens, *astuple(bill.sent), *astuple(bill.baseline))
    return Statement("bill_call", [(key, call.number, packing.encode(call), *about, *tokens)])


def page(database: Database, key: int, numbers: range) -> list[StoredCall]:
    if not numbers:
        return []
    earlier = database.read("scene", key, numbers.start)
    rows = database.read("calls", key, numbers.start, numbers.stop - 1)
    if not earlier or len(rows) < len(numbers):
        raise StaleRead
    scene, found = _decode_scene(earlier[0][0]), []
    for facts, packed_scene, *bill in rows:
        scene = _decode_scene(packed_scene) if packed_scene else scene
        found.append(StoredCall(_decode_call(facts), scene, None if bill[0] is None else _billed(bill)))
    return found


def every(database: Database, key: int, count: int) -> Iterator[StoredCall]:
    for first in range(1, count + 1, _AT_ONCE):
        yield from page(database, key, range(first, min(first + _AT_ONCE, count + 1)))


def sums(database: Database, keys: Iterable[int], first_day: int = 0) -> list[Sums]:
    return _sums(database.read_each("sums_of_calls", [(key, first_day) for key in keys]))


def sums_of_all(database: Database, tenant: str, labels: Mapping[str, str]) -> list[Sums]:
    """The totals over all sessions with those labels. Their `session_key` is 0."""
    return _sums(database.read("sums_of_all_calls", tenant, labels_text(labels)))


def _sums(rows: Iterable[Row]) -> list[Sums]:
    found = []
    for key, day, model, is_long_lived, is_measured, *figures in rows:
        calls, output, *tokens, by_dreamd, by_caller, by_time = map(int, figures)
        about = (key, day, model, bool(is_long_lived), bool(is_measured))
        found.append(Sums(*about, calls, output, Side(*tokens[:3]), Side(*tokens[3:]), (by_dreamd, by_caller, by_time)))
    return found


def _billed(row: Row) -> Billed:
    model, is_long_lived, is_measured, cause, output, *tokens = row
    bill = Bill(Side(*tokens[:3]), Side(*tokens[3:]), output, Cause(cause), bool(is_measured))
    return Billed(bill, model, bool(is_long_lived))
