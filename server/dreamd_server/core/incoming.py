"""A message that has been read and counted, but has no place yet. This needs no session, and so no lock."""

from collections.abc import Callable
from enum import Enum, auto

from msgspec import Struct

from dreamd_server import limits
from dreamd_server.core.entry import Facts, Output
from dreamd_server.core.pointers import is_pointer
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, Reading, Role, read

Count = Callable[[str], int]

MESSAGE_TOKENS = 4  # a role and separators
MEDIA_TOKENS = 1_600  # a large image
OPAQUE_REASONING_TOKENS = 200
_SEALED_CHARS_A_TOKEN = 5  # about four of text, in base64
STUB_TOKENS = 30  # an output no larger than this is not worth replacing
LEAST_PASTE_TOKENS = 100  # a user's text is never clipped to less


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


def incoming(
    format: Format, json: str, count: Count, pin: str = "", key: str = "", name: str = "a message"
) -> Incoming:
    """Raises InvalidInput, worded to follow "message 3"."""
    if (size := _utf8_bytes(json, "is")) > limits.MESSAGE_BYTES:
        raise InvalidInput(f"has {size:,} bytes; the limit is {limits.MESSAGE_BYTES // limits.MIB} MiB")
    reading = read(format, json)
    is_paired = reading.calls or reading.results or reading.opens_spans or reading.closes_spans
    if pin and (is_paired or reading.is_reasoning):
        raise InvalidInput("is part of a tool call or of reasoning, which cannot be pinned")
    facts = _facts(reading, count)
    pointers = tuple(
        at for at, result in enumerate(reading.results) if is_pointer(result.text, facts.outputs[at].tokens)
    )
    return Incoming(
        json, facts, pin, key, reading.is_unknown, reading.state_name, reading.replaces_state, pointers, name
    )


def size_of(reading: Reading, count: Count) -> int:
    return _facts(reading, count).tokens


def _utf8_bytes(text: str, subject: str) -> int:
    """Half a surrogate pair can be stored only as a JSON escape."""
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{subject} not valid Unicode") from None


def _storable(id: str) -> str:
    if _utf8_bytes(id, "has a call id that is") > limits.CALL_ID_BYTES:
        raise InvalidInput(f"has a call id past the limit of {limits.CALL_ID_BYTES} bytes")
    return id


def _facts(reading: Reading, count: Count) -> Facts:
    text = reading.text
    outputs = tuple(
        Output(
            _storable(result.call_id), count(result.text) + result.media * MEDIA_TOKENS, loads_tools=result.loads_tools
        )
        for result in reading.results
    )
    thinking = count(reading.thinking) + reading.opaque_reasoning * OPAQUE_REASONING_TOKENS
    calls = sum(count(f"{call.name} {call.arguments}") for call in reading.calls)
    rest = count(text) + count(reading.attached) + reading.media * MEDIA_TOKENS
    rest += reading.sealed_chars // _SEALED_CHARS_A_TOKEN
    has_text = bool(text) and not text.isspace()
    replies = reading.role is Role.ASSISTANT and (has_text or reading.media > 0)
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
    )
