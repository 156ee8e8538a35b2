"""Tells who wrote each message of a synced list, the caller or dreamd, and what of it the log would have."""

import re
from collections.abc import Hashable, Mapping
from enum import Enum, auto
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server import limits
from dreamd_server.core import memory_text
from dreamd_server.core.entry import NO_OUTPUT, Entry
from dreamd_server.core.layout import carrying, media, serving
from dreamd_server.core.layout.message_list import OPENER, SEPARATOR
from dreamd_server.core.log import Log
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, Reading, Role, blank_image, parse, read

_FILLERS = (serving.ABANDONED, serving.EMPTY, OPENER, SEPARATOR)
_LATE_OPENING, _, _LATE_CLOSING = serving.LATE.partition("{}")
_MESSAGE = r"message #(\d{1,12})(?:, handle [0-9a-f]{0,64})?"
_WHERE = rf"(\d{{1,12}}) tokens in {_MESSAGE}\.\]"
_MEDIA_STUB = re.compile(re.escape(media.STUB).replace(r"\{\}", _MESSAGE))
_WITHOUT_ITS_CALL = re.compile(re.escape(serving.WITHOUT_ITS_CALL.partition("{}")[0]) + _MESSAGE)
_STUB = re.compile(rf"\[Tool output left out to fit the context: {_WHERE}")
_CLIP = re.compile(rf"\[Clipped here; all {_WHERE}")
# In a context's order. Only the first words count, since a caller may hold a context from another version.
_FRAMES = (
    ("<carried>\nInstructions and pasted material", carrying.CLOSING),
    ("<memory>\nThis is a record of earlier messages", memory_text.CLOSING),
)
# Words that no JSON encoder escapes. Only a message that has some is worth parsing.
_MEMORY_WORDS = tuple(opening.partition("\n")[2] for opening, _ in _FRAMES)
_TELLTALE_WORDS = (
    *_MEMORY_WORDS,
    *_FILLERS,
    " tokens in message #",
    "late_tool_result",
    media.STUB.partition("{}")[0],
    blank_image.BASE64_START,
)


class Origin(Enum):
    CALLER = auto()
    MEMORY = auto()  # or the carried message, or either inside a leading message of the caller's
    REWRITTEN = auto()  # a shortened message or a late result
    FILLER = auto()  # it may be one; only its place in the log can tell


class Listed(Struct, frozen=True):
    position: int
    origin: Origin
    gist: Hashable  # what serving leaves unchanged; None for a message that serving may drop or move
    role: Role
    text: str  # without any memory
    memory: str = ""  # its whole text, if that holds one


def is_memory(format: Format, json: str) -> bool:
    """Whether this valid message is a memory or a carried message, with no word of anyone else's."""
    return any(words in json for words in _MEMORY_WORDS) and _around_memory(read(format, json)) == ("", "")


def may_be_own(json: str) -> bool:
    """A quick test of whether dreamd may have written the message. If not, it is certainly the caller's."""
    return any(words in json for words in _TELLTALE_WORDS)


def listed(texts: Mapping[int, str], format: Format, log: Log, prompt_length: int, has_memory: bool) -> list[Listed]:
    """`texts` has JSON by position. `has_memory` says whether the session's context has one."""
    found: list[Listed] = []
    head_end = prompt_length  # the last position at which a context can have its memory or its opener
    for position, json in texts.items():
        try:
            reading = read(format, json)
        except InvalidInput:  # it matches nothing, and is refused by name if it turns out to be new
            found.append(Listed(position, Origin.CALLER, object(), Role.USER, ""))
            continue
        is_leading, text = position <= head_end, reading.text
        # A user may open a conversation by pasting another's memory.
        is_opening = reading.role is Role.USER and not has_memory and position + 1 not in texts
        around = _around_memory(reading)
        if around and (around == ("", "") or (is_leading and not is_opening)):
            rest = around[1] if reading.role is Role.USER else ""  # the message that the memory was merged into
            paste = _clipped_from(rest, log) or _with_media_stub(rest, log)
            origin, gist = Origin.MEMORY, logged_gist(paste, log) if paste else gist_of_text(rest)
            text = "\n\n".join(filter(None, around))
        elif (
            is_leading
            and text == OPENER
            and log.dialect.takes_system_apart
            and _opens_with_a_reply(texts, position, format)
        ):
            origin, gist = Origin.FILLER, None
        else:
            origin, gist = _origin_and_gist(reading, log)
        memory = reading.text if origin is Origin.MEMORY else ""
        only_carries = bool(memory) and _FRAMES[-1][0] not in memory
        if position == head_end and (reading.role is Role.SYSTEM or only_carries):
            head_end += 1
        found.append(Listed(position, origin, gist, reading.role, text, memory))
    return found


def logged_gist(entry: Entry, log: Log) -> Hashable:
    if entry.pin:
        return None
    facts, reading = entry.facts, logged_reading(entry, log)
    if facts.needs_repair and facts.role in (Role.USER, Role.TOOL) and not log.dialect.repaired(parse(entry.readable)):
        return gist_of_text(serving.EMPTY)
    reading.results = [
        r for r, output in zip(reading.results, facts.outputs, strict=False) if not output.is_late or output.call_round
    ]
    return _gist(reading)


def gist_of_text(text: str) -> Hashable:
    return _gist(Reading(role=Role.USER, texts=[text]))


def logged_reading(entry: Entry, log: Log) -> Reading:
    return log.dialect.read(parse(entry.readable))


def _opens_with_a_reply(texts: Mapping[int, str], position: int, format: Format) -> bool:
    try:
        return position + 1 in texts and read(format, texts[position + 1]).role is Role.ASSISTANT
    except InvalidInput:
        return False


def _origin_and_gist(reading: Reading, log: Log) -> tuple[Origin, Hashable]:
    if source := _with_media_stub(reading.full_text, log):
        plain = replace(reading, texts=[_MEDIA_STUB.sub("", text) for text in reading.texts])
        plain.attached = plain.attached or ("media" if any(m.output == NO_OUTPUT for m in source.facts.media) else "")
        if _gist(plain) == logged_gist(source, log):  # anyone may quote a stub
            return Origin.REWRITTEN, logged_gist(source, log)
    if reading.role is Role.ASSISTANT:
        return Origin.CALLER, _gist(reading)
    if reading.role is Role.SYSTEM and reading.text == SEPARATOR:
        return Origin.FILLER, None
    if source := next(filter(None, (_quoted_from(text, log) for text in reading.texts)), None):
        return Origin.REWRITTEN, logged_gist(source, log)
    if paste := _clipped_from(f"{reading.text}\n{reading.attached}", log):
        return Origin.REWRITTEN, logged_gist(paste, log)
    outputs = [(result.call_id, result.text) for result in reading.results]
    if (
        outputs
        and not reading.text
        and all(text == serving.ABANDONED and _is_abandoned(id, log) for id, text in outputs)
    ):
        return Origin.FILLER, None
    if not outputs and reading.text == serving.EMPTY:
        return Origin.FILLER, _gist(reading)
    if not outputs and (source := _shortened_from("", reading.text, log)):  # a command's output, sent as the user's
        return Origin.REWRITTEN, logged_gist(source, log)
    texts = [text for text in reading.texts if not (text.startswith(_LATE_OPENING) and text.endswith(_LATE_CLOSING))]
    is_shortened = any(_STUB.fullmatch(text) or _shortened_from(call_id, text, log) for call_id, text in outputs)
    origin = Origin.REWRITTEN if is_shortened or texts != reading.texts else Origin.CALLER
    reading.texts = texts
    return origin, _gist(reading)


def _is_abandoned(call_id: str, log: Log) -> bool:
    """The log knows only the latest such calls."""
    abandoned = log.state.abandoned
    return len(abandoned) >= limits.LATE_CALLS or any(id == call_id for id, _ in abandoned)


def _around_memory(reading: Reading) -> tuple[str, str] | None:
    """The text before and after the carried message and the memory that a message holds. None if it has neither."""
    if reading.role not in (Role.USER, Role.SYSTEM):
        return None
    before, rest = [], reading.text
    for opening, closing in _FRAMES:
        if (start := rest.find(opening)) >= 0 and (end := rest.find(closing, start)) >= 0:
            before.append(rest[:start].strip())
            rest = rest[end + len(closing) :]
    return ("\n\n".join(filter(None, before)), rest.strip()) if before else None


def _shortened_from(call_id: str, text: str, log: Log) -> Entry | None:
    """The logged message that a shortened output names. The log must agree, since a tool may print such a mark."""
    if mark := _STUB.fullmatch(text) or _CLIP.search(text):
        tokens, sequence = map(int, mark.groups())
        if 1 <= sequence <= log.last_sequence:
            outputs = log[sequence].facts.outputs
            return log[sequence] if any((o.call_id, o.tokens) == (call_id, tokens) for o in outputs) else None
    return None


def _with_media_stub(text: str, log: Log) -> Entry | None:
    entry = _named(_MEDIA_STUB.search(text), log)
    return entry if entry and entry.facts.media else None


def _quoted_from(text: str, log: Log) -> Entry | None:
    """The logged result of a running call, which a context quotes once that call has left it."""
    entry = _named(_WITHOUT_ITS_CALL.match(text), log)
    return entry if entry and any(output.call_round for output in entry.facts.outputs) else None


def _named(mark: re.Match[str] | None, log: Log) -> Entry | None:
    return log[int(mark[1])] if mark and 1 <= int(mark[1]) <= log.last_sequence else None


def _clipped_from(text: str, log: Log) -> Entry | None:
    """The user message that a clipped one names. It must have the line before the mark, since a user may quote one."""
    for before, line in pairwise(text.split("\n") if " tokens in message #" in text else ()):
        if (mark := _CLIP.fullmatch(line)) and 1 <= (sequence := int(mark[2])) <= log.last_sequence:
            entry = log[sequence]
            if 0 < int(mark[1]) == entry.facts.user_tokens:
                return entry if before in logged_reading(entry, log).full_text else None
    return None


def _gist(reading: Reading) -> Hashable:
    """What identifies a message however it was served: without thinking, outputs, or a system message's role."""
    is_reply, text = reading.role is Role.ASSISTANT, "\n".join(filter(None, map(str.strip, reading.texts)))
    calls, results = tuple(reading.calls), tuple(result.call_id for result in reading.results)
    has_attachment = reading.role is Role.USER and bool(reading.media or reading.attached) and not reading.summary
    if reading.state_name:
        return None
    return (is_reply, text, calls, results) if text or calls or results or has_attachment else None
