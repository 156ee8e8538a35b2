"""Finds where in a log the served part of a fed-back list ends."""

from collections.abc import Container, Hashable, Iterable, Sequence

from msgspec import Struct

from dreamd_server.core.log import Log
from dreamd_server.sessions.origins import Listed, Origin, gist_of_text, logged_gist, logged_reading

_MOST_UNDONE = 500  # messages
_MOST_AHEAD = 32  # messages between the memory and the tail


class Alignment(Struct, frozen=True):
    served: int  # how many of the comparable messages the log has
    tail_start: int  # the first of them that the log has without a gap
    sequence: int  # the last of them
    is_end: bool  # the log has no comparable message after it
    starts_as_served: bool = False  # the tail starts where that of the log's latest context does


def with_end(
    comparable: Sequence[Listed], log: Log, after: int, likely_lengths: Container[int], history: Iterable[int]
) -> Alignment | None:
    """None if no number of these messages ends as the log does. `history` has the sequences now being served."""
    if not (logged := _last_gists(log, after, max(len(comparable), 1))):
        return Alignment(0, after + 1, after, is_end=True)
    runs = _common_beginnings([m.gist for m in reversed(comparable)], [gist for _, gist in reversed(logged)])[::-1]
    if not (counts := [count for count in range(_least_served(comparable), len(comparable) + 1) if runs[count - 1]]):
        return None

    # A conversation that repeats itself can end like the log in several places. The length of the served context
    # decides; failing that, the earliest of the best matches, which cannot take a new message for an old one.
    count = min(counts, key=lambda n: (comparable[n - 1].position + 1 not in likely_lengths, n - runs[n - 1], n))
    run = runs[count - 1]
    if not _may_be_ahead(comparable[: count - run], logged[-run][0], log, history):
        return None
    return Alignment(count, logged[-run][0], logged[-1][0], is_end=True)


def with_any_point(
    comparable: Sequence[Listed], log: Log, after: int, served_start: int, latest_start: int
) -> Alignment | None:
    """The one that explains most of the list. No tail was ever served that starts past `latest_start`."""
    logged = _last_gists(log, after, len(comparable) + _MOST_UNDONE)
    gists, least = [gist for _, gist in logged], _least_served(comparable)
    previous = [after, *(sequence for sequence, _ in logged)]
    best = None
    for ahead in range(min(len(comparable), _MOST_AHEAD)):
        runs = _common_beginnings(gists, [message.gist for message in comparable[ahead:]])
        starts = [
            (run, previous[at] < served_start <= logged[at][0], at)
            for at, run in enumerate(runs)
            if run and ahead + run >= least and previous[at] < latest_start
        ]
        if not starts:
            continue
        run, starts_as_served, at = max(starts)
        if (not best or ahead + run > best.served) and _may_be_ahead(comparable[:ahead], logged[at][0], log):
            first, last = logged[at][0], logged[at + run - 1][0]
            best = Alignment(ahead + run, first, last, at + run == len(logged), starts_as_served)
    return best


def _least_served(comparable: Sequence[Listed]) -> int:
    own = (Origin.MEMORY, Origin.REWRITTEN)
    return max((count for count, message in enumerate(comparable, 1) if message.origin in own), default=1)


def _may_be_ahead(messages: Sequence[Listed], tail_start: int, log: Log, history: Iterable[int] = ()) -> bool:
    """Ahead of its tail, a context may have the task's requests, and rounds that loaded tools."""
    if not messages:
        return True
    asks = log.place(tail_start - 1).asks
    sequences, start = {*asks, *(sequence for sequence in history if 0 < sequence < tail_start)}, tail_start
    while end := log.place(start - 1).tool_load_end:
        start = log.place(end).round
        sequences.update(range(start, end + 1))
    gists = {logged_gist(log[sequence], log) for sequence in sequences}
    gists.update(gist_of_text(logged_reading(log[sequence], log).text) for sequence in asks)
    return all(message.gist in gists for message in messages)


def _last_gists(log: Log, after: int, most: int) -> list[tuple[int, Hashable]]:
    """The sequences and gists of the last messages that have one."""
    found: list[tuple[int, Hashable]] = []
    for entry in log.newest_first(log.last_sequence - after):
        if gist := logged_gist(entry, log):
            found.append((entry.sequence, gist))
            if len(found) >= most:
                break
    return found[::-1]


def _common_beginnings(items: Sequence[Hashable], other: Sequence[Hashable]) -> list[int]:
    """For each item, how many from it on equal the start of `other`. The Z algorithm, which takes linear time."""
    joined = [*other, object(), *items]
    lengths, left, right = [0] * len(joined), 0, 0
    for at in range(1, len(joined)):
        length = min(right - at, lengths[at - left]) if at < right else 0
        while at + length < len(joined) and joined[length] == joined[at + length]:
            length += 1
        lengths[at] = length
        if at + length > right:
            left, right = at, at + length
    return lengths[len(other) + 1 :]
