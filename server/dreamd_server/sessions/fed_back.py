"""Recognises a context that dreamd served in a caller's list, and finds what the caller has added to it.

Some frameworks keep the context as their history, and hand it back at the next step. Taken at its word, such a list
would replace the log with its own summary.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core import view as views
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.entry import Entry
from dreamd_server.core.log import Log
from dreamd_server.core.session import Session
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Role, parse
from dreamd_server.sessions import aligning, moving, origins
from dreamd_server.sessions.aligning import Alignment
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.moving import Destination
from dreamd_server.sessions.origins import Listed, Origin
from dreamd_server.store import branches

_RECENT_BRANCHES = 8  # a caller may make several side requests before it returns


class News(Struct, frozen=True):
    after: Destination  # where the context ends
    positions: list[int]  # in the caller's list
    prompt: Listed | None  # its first message, if that is a system prompt that the session lacks


class _Line(Struct, frozen=True):
    """The log or a branch, with the caller's list as it reads against that."""

    end: Destination
    log: Log
    served_start: int  # of the tail of its latest context
    kept: int  # its last message that the list has by key
    prompts: list[Listed]
    listed: list[Listed]  # what follows those

    @property
    def comparable(self) -> list[Listed]:
        return [message for message in self.listed if message.gist]

    def first_of(self, *kinds: Origin) -> Listed | None:
        return next((message for message in (*self.prompts, *self.listed) if message.origin in kinds), None)


def news(
    unmatched: Mapping[int, str], held: Held, found: Destination, prompt_length: int, cursor: Cursor | None
) -> News | None:
    """None for an ordinary list. `unmatched` has the JSON, by position, of what the keys up to `found` leave."""
    if not any(map(origins.may_be_own, unmatched.values())):
        return None
    session = held.session

    def line(end: Destination, log: Log, served_start: int) -> _Line:
        shared = held.archive.along(end.path).message_runs.shared_with(held.archive.along(found.path).message_runs)
        listed = origins.listed(unmatched, session.state.format, log, prompt_length, bool(session.context.memory))
        prompts = list(takewhile(lambda message: _is_prompt(message, log), listed))
        kept = min(found.last_sequence, shared, log.last_sequence)
        return _Line(end, log, served_start, kept, prompts, listed[len(prompts) :])

    live = line(moving.on_log(held, session.log.last_sequence), session.log, session.context.view.start)
    lengths, history = _likely_lengths(live, session, cursor), [served.sequence for served in session.context.history]
    at_end = aligning.with_end(live.comparable, live.log, live.kept, lengths, history)
    if at_end and not _has_own(live, at_end):
        at_end = None
    if at_end and at_end.served and live.comparable[at_end.served - 1].position + 1 in lengths:
        return _news(unmatched, live, at_end)

    # An undo, a reply made again, or a return from a side request.
    lines = [live, *(line(*branch) for branch in _recently_left(held))]
    aligned = [(each, point) for each in lines if each.kept == found.last_sequence and (point := _any_point(each))]
    best = max(aligned, key=lambda pair: (_last_served(*pair), pair[1].starts_as_served), default=None)
    if best and (not at_end or _outweighs(best[1], at_end)):
        return _news(unmatched, *best)
    if at_end:
        return _news(unmatched, live, at_end)
    if own := live.first_of(Origin.MEMORY, Origin.REWRITTEN):
        raise _unaligned(own.position)
    return None


def _outweighs(point: Alignment, at_end: Alignment) -> bool:
    """New messages may repeat old ones, so a longer match at an earlier point is not enough by itself."""
    return point.served > at_end.served * (1 if point.starts_as_served else 2)


def _recently_left(held: Held) -> Iterator[tuple[Destination, Log, int]]:
    """The end of each such branch, its log, and where its tail starts."""
    aside = [each.branch for each in branches.set_aside(held.archive) if not each.branch.is_prompt]
    for branch in sorted(aside, key=lambda branch: branch.left_at, reverse=True)[:_RECENT_BRANCHES]:
        end = moving.on_branch(branch, branch.last)
        live = held.session.log
        log = Log(end.standing.log.copy(), live.dialect, held.archive.along(end.path), notes=live.notes)
        view = views.unpacked(end.standing.view, log, held.record.state.policy, end.standing.last_cut.number)
        yield end, log, view.start if view else 1


def _any_point(line: _Line) -> Alignment | None:
    if not line.first_of(Origin.MEMORY, Origin.REWRITTEN, Origin.FILLER):
        return None
    latest_start = line.kept + 1
    if line.first_of(Origin.MEMORY):
        covered = max(line.served_start - 1, line.end.standing.last_cut.last_sequence)
        if not (covered or line.log.notes):
            return None  # a side request may repeat the last messages, but never had a memory
        latest_start = covered + 1
    point = aligning.with_any_point(line.comparable, line.log, line.kept, line.served_start, latest_start)
    return point if point and _has_own(line, point) else None


def _has_own(line: _Line, point: Alignment) -> bool:
    """Whether the list is a context, if it ends there. A caller's message may well equal a filler."""
    if line.first_of(Origin.MEMORY):
        return point.served > 0
    if line.first_of(Origin.REWRITTEN):
        return True
    if not (filler := line.first_of(Origin.FILLER)):
        return False
    if (
        filler.position > _last_served(line, point) and filler.role is not Role.SYSTEM
    ):  # a system filler only separates two settings
        return False
    skipped = range(line.kept + 1, point.tail_start)  # without a memory, a context leaves nothing out
    return not any(origins.logged_gist(line.log[sequence], line.log) for sequence in skipped)


def _last_served(line: _Line, point: Alignment) -> int:
    """The position in the caller's list of the last message that dreamd served."""
    return line.comparable[point.served - 1].position if point.served else -1


def _news(unmatched: Mapping[int, str], line: _Line, point: Alignment) -> News:
    comparable, start = line.comparable, _last_served(line, point) + 1
    clearly_new = comparable[point.served].position if point.served < len(comparable) else max(unmatched) + 1
    # Between the last message that both have and the first that is clearly new, anything may be either.
    unclear = [message for message in line.listed if start <= message.position < clearly_new]
    trailing = _trailing(line.log, point, unclear, unmatched)
    log, end = line.log, point.sequence + len(trailing)
    states = log.states_before(end + 1) if unclear else []  # a context may have them behind later messages
    logged = [parse(log.whole(entry).json) for entry in (*trailing, *states)]

    positions: list[int] = []
    for message in line.listed:
        is_new = message.position >= clearly_new
        if message.position < start:
            continue
        if message.origin is Origin.MEMORY or (message.origin is Origin.REWRITTEN and is_new):
            raise _unaligned(message.position)
        if is_new or (
            message.origin is Origin.CALLER and (positions or parse(unmatched[message.position]) not in logged)
        ):
            positions.append(message.position)

    log = log if end == log.last_sequence else log.as_of(end)
    return News(replace(line.end, last_sequence=end), positions, _new_prompt(line.prompts, log))


def _trailing(log: Log, point: Alignment, unclear: Sequence[Listed], texts: Mapping[int, str]) -> list[Entry]:
    """The messages without a gist that follow that point, as far as the list is known to have them."""
    following = (log[sequence] for sequence in range(point.sequence + 1, log.last_sequence + 1))
    entries = list(takewhile(lambda entry: not origins.logged_gist(entry, log), following))
    listed = [parse(texts[message.position]) for message in unclear]
    has_late_result = any(message.origin is Origin.REWRITTEN for message in unclear)
    while entries and not point.is_end:
        last = entries[-1]
        if (last.pin and last.key) or (has_late_result and last.facts.is_late) or parse(log.whole(last).json) in listed:
            break
        entries.pop()
    return entries


def _unaligned(position: int) -> InvalidInput:
    return InvalidInput(
        f"message {position + 1} was written by dreamd (a memory or a shortened output) or holds a memory, so this "
        "list is a context that was fed back, but it does not lead up to a recent point of the session. Nothing was "
        "stored; sync the original messages, or the latest context unchanged with the new messages after it"
    )


def _likely_lengths(live: _Line, session: Session, cursor: Cursor | None) -> set[int]:
    """The lengths that the caller's copy of its context may have: system messages may be absent, apart or joined."""
    if cursor and session.is_as_seen(cursor):
        length = cursor.messages
    elif session.context.memory and any(
        session.context.memory in message.memory for message in (*live.prompts, *live.listed)
    ):
        length = len(session.context.messages)
    else:
        length = session.state.synced_context_length
    system = len(session.context.system)
    if any(message.memory for message in live.prompts):
        return {length + 1} if system else {length - 1, length}
    return {length, length + system}


def _is_prompt(message: Listed, log: Log) -> bool:
    """Whether it stands where a context has its pins."""
    is_system = message.role is Role.SYSTEM and (
        message.origin is Origin.CALLER or bool(message.memory and message.text)
    )
    return is_system and log.last_sequence > 0 and message.position < max(len(log.state.pins), 1)


def _new_prompt(prompts: Sequence[Listed], log: Log) -> Listed | None:
    if not prompts or prompts[0].position:
        return None
    pins = [origins.logged_reading(log[sequence], log).text for sequence in log.state.pins.values()]
    standing = (*pins, "\n\n".join(pins), "\n".join(pins))  # several are served as one if merged
    return None if prompts[0].text.strip() in map(str.strip, standing) else prompts[0]
