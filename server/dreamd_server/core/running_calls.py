"""Calls that outlast their round: asynchronous ones, those that a result keeps open, and requests for approval."""

from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server import limits


class RunningCall(Struct, frozen=True, array_like=True, gc=False):
    id: str
    round: int  # of the call
    since: int  # the message that left it running
    ended: int = 0  # the message that ended it; it is kept for a rewind


def newest(calls: list[RunningCall], id: str) -> RunningCall | None:
    return next((call for call in reversed(calls) if call.id == id), None)


def updated(
    calls: list[RunningCall], started: Iterable[str], ended: Collection[str], round: int, sequence: int
) -> list[RunningCall]:
    """After that message. The oldest are forgotten, so that the session's state stays bounded."""
    calls = [replace(call, ended=sequence) if call.id in ended and not call.ended else call for call in calls]
    calls += [RunningCall(id, round, sequence) for id in started]
    over, going_on = [call for call in calls if call.ended], [call for call in calls if not call.ended]
    return sorted(over[-limits.LATE_CALLS :] + going_on[-limits.OPEN_CALLS :], key=lambda call: call.since)


def rewound(calls: list[RunningCall], last_sequence: int) -> list[RunningCall]:
    kept = (call for call in calls if call.since <= last_sequence)
    return [replace(call, ended=0) if call.ended > last_sequence else call for call in kept]
