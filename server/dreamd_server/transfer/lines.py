"""The lines of an export. Part of what a release stores: add fields only with a default."""

from enum import Enum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from dreamd_server.core.memory_text import Memory
from dreamd_server.core.view import View
from dreamd_server.errors import InvalidInput

VERSION = 2

Seconds = Annotated[float, Meta(ge=0, le=1e11)]
PhaseName = Literal["between_tasks", "running", "awaiting_text_output"]
FormatName = Literal["openai_chat", "openai_responses", "anthropic"]


class _Line(Struct, tag_field="type", omit_defaults=True, kw_only=True):
    pass


class Standing(Struct):
    """Where a session stood, so that its context is the same after an import."""

    phase: PhaseName
    view: View
    adopt_through: int
    appended_digest: bytes
    fits_through: int
    keys_digest: bytes


class SessionLine(_Line, tag="dreamd.session"):
    version: int
    session_id: str
    format: FormatName
    is_typed: bool = False
    policy: dict[str, int] = {}
    labels: dict[str, str] = {}
    created_at: Seconds | None = None
    updated_at: Seconds | None = None
    standing: Standing | None = None  # without it, the messages are compacted as if they were appended


class MessageLine(_Line, tag="message"):
    sequence: int
    json: str  # as text, to keep its bytes
    pin: str = ""
    key: str = ""
    phase_before: PhaseName = "running"
    basis: bytes = b""


class Scrap(Struct):
    created_at: Seconds
    summarizer: str
    error: str


class Committed(Struct):
    at: Seconds
    notes: str
    summarizer: str
    error: str  # why its notes are not the model's
    memory_tokens: Annotated[int, Meta(ge=0, lt=2**31)]
    memory: Memory
    merge_state: bytes
    failure: str = ""  # why its memory is a plain one
    is_reopened: bool = False  # the memory stands until it has been built again


class CheckpointLine(_Line, tag="checkpoint"):
    last_sequence: int
    created_at: Seconds
    instructions: str = ""
    scraps: list[Scrap] = []
    committed: Committed | None = None


class EndLine(_Line, tag="end"):
    """Shows that nothing was cut off."""

    messages: int
    checkpoints: int = 0


Line = SessionLine | MessageLine | CheckpointLine | EndLine


class _Heading(Struct):
    type: object = None
    version: object = None


_decode = msgspec.json.Decoder(Line).decode
_decode_heading = msgspec.json.Decoder(_Heading).decode


def written(line: Line) -> str:
    return msgspec.json.encode(line).decode()


def word(member: Enum) -> Any:
    """How the lines spell a format or a phase."""
    return member.name.lower()


def opens_a_session(text: bytes) -> bool:
    return _is_of_type(text, "dreamd.session")


def ends_a_session(text: bytes) -> bool:
    return _is_of_type(text, "end")


def _is_of_type(text: bytes, tag: str) -> bool:
    try:
        return f'"{tag}"'.encode() in text and _decode_heading(text).type == tag
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False


def read(text: str) -> Line:
    try:
        if "dreamd.session" in text and isinstance(version := _decode_heading(text).version, int) and version > VERSION:
            raise InvalidInput(f"is export format {version}, and this dreamd knows {VERSION}; upgrade dreamd")
        line: Line = _decode(text)
    except msgspec.DecodeError as error:
        raise InvalidInput(f"is not a line of an export: {str(error)[:200]}") from None
    except RecursionError:
        raise InvalidInput("is nested too deep") from None
    return line
