"""A message that has been read and counted, but has no place yet. This needs no session, and so no lock."""

from collections.abc import Callable
from enum import Enum, auto

from msgspec import Struct, structs

from dreamd_server import limits
from dreamd_server.core.entry import NO_OUTPUT, Facts, Medium, Output
from dreamd_server.core.pointers import is_pointer
from dreamd_server.errors import InvalidInput, OverLimit
from dreamd_server.formats import Format, Reading, Role, read
from dreamd_server.formats.media import Payload, payload
from dreamd_server.formats.media_tokens import Estimator

Count = Callable[[str], int]

MESSAGE_TOKENS = 4  # a role and separators
_UNSEEN_REASONING_TOKENS = 200
_SEALED_CHARS_A_TOKEN = 5  # under four bytes of text, in base64
STUB_TOKENS = 30  # an output no larger than this is not worth replacing
LEAST_PASTE_TOKENS = 100  # a user's text is never clipped to less
UNPINNED = '{"role":"user","content":"[This pin was removed.]"}'  # valid in every format


class Author(Enum):
    """Who wrote a user message. Only the proxy has to guess: other callers say so with their task state."""

    PERSON = auto()
    HARNESS = auto()
    TOOL = auto()


class Incoming(Struct, frozen=True):
    json: str
    facts: Facts
    pin: str = ""
    key: str = ""
    is_unknown: bool = False
    state_name: str = ""
    replaces_state: bool = False
    pointers: tuple[int, ...] = ()  # the positions of results that only point at an earlier one
    name: str = "a message"  # in errors, by the caller's own numbering
    digest: bytes = b""  # of a sync's keys up to it
    author: Author = Author.PERSON
    keeps_its_place: bool = False  # as state
    refers_to: str = ""  # a request for approval


def incoming(
    format: Format, json: str, count: Count, pin: str = "", key: str = "", name: str = "a message"
) -> Incoming:
    """Raises InvalidInput, worded to follow "message 3"."""
    if (size := _utf8_bytes(json, "is")) > limits.MESSAGE_BYTES:
        raise OverLimit(f"has {size:,} bytes; the limit is {limits.MESSAGE_BYTES // limits.MIB} MiB")
    reading = read(format, json)
    is_paired = reading.calls or reading.results or reading.opens_spans or reading.closes_spans or reading.summary
    if pin and (is_paired or reading.is_reasoning):
        raise InvalidInput("is part of a tool call or of reasoning, which cannot be pinned")
    facts = _facts(reading, media_of(reading, Estimator().tokens), count)
    if pin and json == UNPINNED:
        facts = structs.replace(facts, unpins=True)
    pointers = tuple(
        at for at, result in enumerate(reading.results) if is_pointer(result.text, facts.outputs[at].tokens)
    )
    return Incoming(
        json,
        facts,
        pin,
        key,
        reading.is_unknown,
        reading.state_name,
        reading.replaces_state,
        pointers,
        name,
        keeps_its_place=reading.keeps_its_place,
        refers_to=reading.refers_to,
    )


def size_of(reading: Reading, count: Count) -> int:
    return _facts(reading, media_of(reading, Estimator().tokens), count).tokens


def size_without_media(reading: Reading, count: Count) -> int:
    return _facts(reading, (), count).tokens


def media_of(reading: Reading, tokens_of: Callable[[Payload], int]) -> tuple[Medium, ...]:
    """The message's media, in the order of `Reading.all_media`."""
    if not (media := reading.all_media):
        return ()
    outputs = [at for at, result in enumerate(reading.results) for _ in result.media] + [NO_OUTPUT] * len(reading.media)
    is_sent = reading.role is not Role.ASSISTANT  # of a reply's images, the provider keeps those that have no data
    return tuple(
        Medium(tokens_of(found), found.request_bytes, found.family == "image" and (is_sent or bool(found.text)), output)
        for found, output in zip(map(payload, media), outputs, strict=True)
    )


def _utf8_bytes(text: str, subject: str) -> int:
    """Half a surrogate pair can be stored only as a JSON escape."""
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{subject} not valid Unicode") from None


def _storable(id: str) -> str:
    if _utf8_bytes(id, "has a call id that is") > limits.CALL_ID_BYTES:
        raise OverLimit(f"has a call id past the limit of {limits.CALL_ID_BYTES} bytes")
    return id


def _facts(reading: Reading, media: tuple[Medium, ...], count: Count) -> Facts:
    text, media_tokens = reading.text, dict[int, int]()
    for medium in media:
        media_tokens[medium.output] = media_tokens.get(medium.output, 0) + medium.tokens
    outputs = tuple(
        Output(
            _storable(result.call_id),
            count(result.text) + media_tokens.get(at, 0),
            loads_tools=result.loads_tools,
            is_indivisible=result.is_indivisible,
        )
        for at, result in enumerate(reading.results)
    )
    # What can be read of it is the same reasoning, or a summary of it.
    thinking = max(count(reading.thinking), reading.hidden_reasoning_chars // _SEALED_CHARS_A_TOKEN)
    thinking += _UNSEEN_REASONING_TOKENS if reading.has_unseen_reasoning else 0
    sealed = reading.sealed_chars // _SEALED_CHARS_A_TOKEN
    calls = sum(count(f"{call.name} {call.arguments}") for call in reading.calls)
    rest = count(text) + count(reading.attached) + media_tokens.get(NO_OUTPUT, 0) + sealed
    has_text = bool(text) and not text.isspace()
    replies = reading.role is Role.ASSISTANT and (has_text or bool(reading.media))
    return Facts(
        role=reading.role,
        tokens=MESSAGE_TOKENS + thinking + calls + rest + sum(output.tokens for output in outputs),
        has_text=has_text,
        is_answer=replies and not (reading.calls or reading.is_commentary or reading.is_unknown),
        is_reasoning=reading.is_reasoning,
        needs_repair=reading.needs_repair,
        bound_thinking_tokens=max(thinking, 1) if reading.has_bound_thinking else 0,
        calls=tuple((_storable(call.id), _storable(call.kind)) for call in reading.calls),
        outputs=outputs,
        opens_spans=tuple(map(_storable, reading.opens_spans)),
        closes_spans=tuple(map(_storable, reading.closes_spans)),
        loads_tools=reading.loads_tools,
        leaves_running=tuple(map(_storable, reading.leaves_running)),
        is_reference=reading.is_reference,
        summary_tokens=max(count(reading.summary), 1) if reading.summary else 0,
        summary_is_signed=reading.summary_is_signed,
        media=media,
        knows_media=True,
        is_approval=reading.is_approval,
    )
