"""Recognises a context that dreamd served in a caller's list, and finds what the caller has added to it.

Some frameworks keep the context as their history, and hand it back at the next step. Taken at its word, such a list
would replace the log with its own summary.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto
from itertools import takewhile

from msgspec import Struct

from dreamd_server.core import carrying, memory_text, serving
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.entry import Entry
from dreamd_server.core.log import Log
from dreamd_server.core.policy import MemoryRole
from dreamd_server.core.request import OPENER
from dreamd_server.core.session import Session
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, Reading, Role, parse, read

_FILLERS = (serving.ABANDONED, serving.EMPTY, OPENER)
_LATE_OPENING, _, _LATE_CLOSING = serving.LATE.partition("{}")
_WHERE = r"(\d{1,12}) tokens in message #(\d{1,12})\.\]"
_STUB = re.compile(rf"\[Tool output left out to fit the context: {_WHERE}")
_CLIP = re.compile(rf"\[Clipped here; all {_WHERE}")
# In a context's order. Only the first words count, since a caller may hold a context from another version.
_FRAMES = (
    ("<carried>\nInstructions and pasted material", carrying.CLOSING),
    ("<memory>\nThis is a record of earlier messages", memory_text.CLOSING),
)
# Words that no JSON encoder escapes. Only a message that has some is worth parsing.
_MEMORY_WORDS = tuple(opening.partition("\n")[2] for opening, _ in _FRAMES)
_TELLTALE_WORDS = (*_MEMORY_WORDS, *_FILLERS, " tokens in message #", "late_tool_result")


class News(Struct, frozen=True):
    positions: list[int]  # in the caller's list
    has_new_prompt: bool  # its first message is a system prompt that the session lacks


class _Origin(Enum):
    CALLER = auto()
    MEMORY = auto()  # or the carried message, or either merged into the user's
    REWRITTEN = auto()  # a shortened output or a late result
    FILLER = auto()


class _Listed(Struct, frozen=True):
    position: int
    origin: _Origin
    gist: Hashable  # what serving leaves unchanged; None for a message that serving may drop or move
    role: Role
    text: str


def is_memory(format: Format, json: str) -> bool:
    """Whether this valid message is a memory or a carried message, with no word of anyone else's."""
    return any(words in json for words in _MEMORY_WORDS) and _after_memory(read(format, json)) == ""


def news(unmatched: Mapping[int, str], session: Session, kept: int, cursor: Cursor | None) -> News | None:
    """None for an ordinary list. `unmatched` has the JSON, by position, of what follows the log's message `kept`."""
    suspects = (item for item in unmatched.items() if any(words in item[1] for words in _TELLTALE_WORDS))
    own = next((at for at, json in suspects if _listed(at, json, session).origin is not _Origin.CALLER), None)
    if own is None:
        return None

    listed = [_listed(position, json, session) for position, json in unmatched.items()]
    prompts = list(takewhile(lambda message: _is_prompt(message, session.log), listed))
    listed = listed[len(prompts) :]
    comparable = [message for message in listed if message.gist]
    logged, trailing = _end_of_log(session.log, kept, len(comparable))
    served = _served_count(comparable, logged, session, _served_length(listed, session, cursor))
    if served is None:
        raise _unaligned(own)

    # Between the last message that both have and the first that is clearly new, anything may be either.
    start = comparable[served - 1].position + 1 if served else 0
    clearly_new = comparable[served].position if served < len(comparable) else listed[-1].position + 1
    positions = []
    for message in listed:
        is_new = message.position >= clearly_new
        if message.position < start or message.origin is _Origin.FILLER:
            continue
        if message.origin is _Origin.MEMORY or (message.origin is _Origin.REWRITTEN and is_new):
            raise _unaligned(message.position)
        if is_new or (message.origin is _Origin.CALLER and parse(unmatched[message.position]) not in trailing):
            positions.append(message.position)
    return News(positions, any(m.position == 0 and not _is_standing_prompt(m.text, session.log) for m in prompts))


def _unaligned(position: int) -> InvalidInput:
    return InvalidInput(
        f"message {position + 1} was written by dreamd (a memory, a shortened output or a filler), so this list is a "
        "context that was fed back, but it does not lead up to the end of the session's log. Nothing was stored; "
        "sync the original messages, or the latest context unchanged with the new messages after it"
    )


def _served_length(listed: Sequence[_Listed], session: Session, cursor: Cursor | None) -> int:
    """The likely number of messages in the context that the caller was given."""
    if cursor and session.is_as_seen(cursor):
        return cursor.messages
    has_current_memory = any(m.origin is _Origin.MEMORY and session.context.memory in m.text for m in listed)
    return len(session.context.messages) if has_current_memory else session.state.synced_context_length


def _served_count(
    comparable: Sequence[_Listed], logged: Sequence[tuple[int, Hashable]], session: Session, length: int
) -> int | None:
    """How many of these messages were served: they end as the log does. None if no number of them does."""
    if not logged:
        return 0
    runs = _common_endings([message.gist for message in comparable], [gist for _, gist in logged])
    last_own = max((n for n, m in enumerate(comparable, 1) if m.origin is not _Origin.CALLER), default=1)
    if not (counts := [count for count in range(last_own, len(comparable) + 1) if runs[count - 1]]):
        return None

    # A conversation that repeats itself can end like the log in several places. The length of the served context
    # decides; failing that, the earliest of the best matches, which cannot take a new message for an old one.
    likely_ends = (length, length + len(session.context.system))
    count = min(counts, key=lambda n: (comparable[n - 1].position + 1 not in likely_ends, n - runs[n - 1], n))

    run = runs[count - 1]
    ahead = {message.gist for message in comparable[: count - run]}
    return count if not ahead or ahead <= _gists_ahead_of(logged[-run][0], session) else None


def _gists_ahead_of(tail_start: int, session: Session) -> set[Hashable]:
    """Of what a context may have ahead of such a tail: the task's requests, and rounds that loaded tools."""
    log = session.log
    asks = {*log.place(tail_start - 1).asks}
    earlier = {served.sequence for served in session.context.history if 0 < served.sequence < tail_start}
    texts = (_reading(log[sequence], log).text for sequence in asks)
    return {_logged_gist(log[sequence], log) for sequence in asks | earlier} | {
        _gist(Reading(role=Role.USER, texts=[text])) for text in texts
    }


def _end_of_log(log: Log, after: int, most: int) -> tuple[list[tuple[int, Hashable]], list[object]]:
    """The sequences and gists of the last messages that have one, and the parsed messages that follow those."""
    found: list[tuple[int, Hashable]] = []
    trailing: list[object] = []
    for entry in log.newest_first(log.last_sequence - after):
        if gist := _logged_gist(entry, log):
            found.append((entry.sequence, gist))
            if len(found) >= most:
                break
        elif not found:
            trailing.append(parse(entry.json))
    return found[::-1], trailing


def _common_endings(items: Sequence[Hashable], other: Sequence[Hashable]) -> list[int]:
    """For each item, how many up to it equal the end of `other`. The Z algorithm, which takes linear time."""
    joined = [*reversed(other), object(), *reversed(items)]
    lengths, left, right = [0] * len(joined), 0, 0
    for at in range(1, len(joined)):
        length = min(right - at, lengths[at - left]) if at < right else 0
        while at + length < len(joined) and joined[length] == joined[at + length]:
            length += 1
        lengths[at] = length
        if at + length > right:
            left, right = at, at + length
    return lengths[: len(other) : -1]


def _listed(position: int, json: str, session: Session) -> _Listed:
    try:
        reading = read(session.state.format, json)
    except InvalidInput:  # it matches nothing, and is refused by name if it turns out to be new
        return _Listed(position, _Origin.CALLER, object(), Role.USER, "")
    origin, gist = _origin_and_gist(position, reading, session)
    return _Listed(position, origin, gist, reading.role, reading.text)


def _origin_and_gist(position: int, reading: Reading, session: Session) -> tuple[_Origin, Hashable]:
    log, state = session.log, session.state
    if reading.role is Role.ASSISTANT:
        return _Origin.CALLER, _gist(reading)
    rest = _after_memory(reading)
    if rest == "":
        return _Origin.MEMORY, None
    merges = state.policy.memory_role == MemoryRole.MERGED and bool(session.context.memory)
    if rest and merges and position <= len(state.log.pins):
        return _Origin.MEMORY, _gist(Reading(role=reading.role, texts=[rest]))

    outputs = [(result.call_id, result.text) for result in reading.results]
    if all(text in _FILLERS for _, text in outputs) and (reading.text in _FILLERS or (outputs and not reading.text)):
        return _Origin.FILLER, None
    if not outputs and (source := _shortened_from("", reading.text, log)):  # a command's output, sent as the user's
        return _Origin.REWRITTEN, _logged_gist(source, log)
    texts = [text for text in reading.texts if not (text.startswith(_LATE_OPENING) and text.endswith(_LATE_CLOSING))]
    is_shortened = any(_STUB.fullmatch(text) or _shortened_from(call_id, text, log) for call_id, text in outputs)
    origin = _Origin.REWRITTEN if is_shortened or texts != reading.texts else _Origin.CALLER
    reading.texts = texts
    return origin, _gist(reading)


def _after_memory(reading: Reading) -> str | None:
    """What follows the carried message and the memory that a message opens with. None if it opens with neither."""
    if reading.role not in (Role.USER, Role.SYSTEM):
        return None
    text = whole = reading.text.strip()
    for opening, closing in _FRAMES:
        if text.startswith(opening) and closing in text:
            text = text.partition(closing)[2].lstrip()
    return None if text == whole else text


def _shortened_from(call_id: str, text: str, log: Log) -> Entry | None:
    """The logged message that a shortened output names. The log must agree, since a tool may print such a mark."""
    if mark := _STUB.fullmatch(text) or _CLIP.search(text):
        tokens, sequence = map(int, mark.groups())
        if 1 <= sequence <= log.last_sequence:
            outputs = log[sequence].facts.outputs
            return log[sequence] if any((o.call_id, o.tokens) == (call_id, tokens) for o in outputs) else None
    return None


def _logged_gist(entry: Entry, log: Log) -> Hashable:
    if entry.pin:
        return None
    reading = _reading(entry, log)
    reading.results = [r for r, output in zip(reading.results, entry.facts.outputs, strict=False) if not output.is_late]
    return _gist(reading)


def _gist(reading: Reading) -> Hashable:
    """Without thinking and outputs, which serving changes, and without the role of a system message."""
    is_reply, text = reading.role is Role.ASSISTANT, "\n".join(filter(None, map(str.strip, reading.texts)))
    calls, results = tuple(reading.calls), tuple(result.call_id for result in reading.results)
    has_attachment = reading.role is Role.USER and bool(reading.media or reading.attached)
    return (is_reply, text, calls, results) if text or calls or results or has_attachment else None


def _is_prompt(message: _Listed, log: Log) -> bool:
    """Whether it stands where a context has its pins."""
    is_system = message.origin is _Origin.CALLER and message.role is Role.SYSTEM
    return is_system and log.last_sequence > 0 and message.position < max(len(log.state.pins), 1)


def _is_standing_prompt(text: str, log: Log) -> bool:
    prompts = [_reading(log[sequence], log).text for sequence in log.state.pins.values()]
    return text in (*prompts, "\n\n".join(prompts), "\n".join(prompts))  # several are served as one if merged


def _reading(entry: Entry, log: Log) -> Reading:
    return log.dialect.read(parse(entry.json))
