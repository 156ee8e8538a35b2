"""The lines of an export. Part of what a release stores: add fields only with a default."""

from enum import Enum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from dreamd_server.core.billing import Bill
from dreamd_server.core.calls import Call
from dreamd_server.core.gauge import Gauge
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.notes import Notes
from dreamd_server.core.room import Limits
from dreamd_server.core.view import View
from dreamd_server.errors import InvalidInput

VERSION = 2

Seconds = Annotated[float, Meta(ge=0, le=1e11)]
PhaseName = Literal["between_tasks", "running", "awaiting_text_output"]
Number = Annotated[int, Meta(ge=0, lt=2**31)]
PackedView = Annotated[bytes, Meta(max_length=4_096)]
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
    fed_back_digest: bytes = b""
    keys_offset: int = 0
    prompt: dict[int, int] = {}  # by sequence, the branches whose version of the system prompt it has
    gauge: Gauge = Gauge()
    limits: Limits = Limits()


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
    branch: Number = 0  # the number of the branch that the log is on, if there are any
    notes: Notes = ()
    is_redacted: bool = False


class MessageLine(_Line, tag="message"):
    sequence: int
    json: str  # as text, to keep its bytes
    pin: str = ""
    key: str = ""
    phase_before: PhaseName = "running"
    basis: bytes = b""
    digest: Annotated[bytes, Meta(max_length=32)] = b""
    view_before: PackedView = b""
    created_at: Seconds | None = None
    is_late: bool = False  # it has a result that no open call waits for
    damaged: bool = False  # in the store; if that took its text, `json` is a stand-in which says so


class Scrap(Struct):
    created_at: Seconds
    summarizer: str
    error: str


class Committed(Struct):
    at: Seconds
    notes: str
    summarizer: str
    error: str  # why its notes are not the model's
    memory_tokens: Number
    memory: Memory
    merge_state: bytes | None  # null if it was pruned
    failure: str = ""  # why its memory is a plain one
    is_reopened: bool = False  # the memory stands until it has been built again


class CheckpointLine(_Line, tag="checkpoint"):
    last_sequence: int
    created_at: Seconds
    instructions: str = ""
    scraps: list[Scrap] = []
    committed: Committed | None = None
    lost_its_memory: bool = False  # to damage, or for its size; it and those after it are compacted again


class PromptLine(_Line, tag="prompt"):
    """A version of a synced system message, after the log or branch that has the message."""

    branch: Number
    sequence: Number
    key: str
    json: str = ""  # empty for the version that its `message` line has


class BranchLine(_Line, tag="branch"):
    """Opens a branch that is set aside. Its own messages and checkpoints follow. As a source, 0 stands for the log."""

    branch: Number
    parent: Number  # has the messages before `first_sequence`
    first_sequence: Number
    updated_at: Seconds
    phase: PhaseName
    checkpoints_from: Number = 0  # has its first `shared_checkpoints`
    shared_checkpoints: Number = 0
    view: PackedView = b""
    adopt_through: int = 0
    appended_digest: bytes = b""
    prompt: dict[int, int] = {}


class CallLine(_Line, tag="call"):
    """One model call. Calls come last in an export, in the order of their numbers."""

    call: Call
    view: View
    policy: dict[str, int]  # the fields that differ from the session's
    branch: Number | None = 0  # that has its messages; null if that has expired
    prompt: dict[int, int] = {}
    gives_handles: bool = False
    names_recall: bool = False
    bill: Bill | None = None
    model: str = ""
    is_long_lived: bool = False


class EndLine(_Line, tag="end"):
    """Shows that nothing was cut off."""

    messages: int
    checkpoints: int = 0
    branches: int = 0  # with the versions of the prompt
    calls: int = 0
    damaged: list[str] = []  # names all that was damaged in the store

    def count(self, line: "Line") -> None:
        self.messages += isinstance(line, MessageLine)
        self.checkpoints += isinstance(line, CheckpointLine)
        self.branches += isinstance(line, BranchLine | PromptLine)
        self.calls += isinstance(line, CallLine)


Line = SessionLine | MessageLine | CheckpointLine | PromptLine | BranchLine | CallLine | EndLine


class _Heading(Struct):
    type: object = None
    version: object = None


_decode = msgspec.json.Decoder(Line).decode
_decode_heading = msgspec.json.Decoder(_Heading).decode


def written(line: Line) -> str:
    """The line as JSON. It escapes three more characters than JSON must, since some readers end a line at them."""
    text = msgspec.json.encode(line).decode()
    return text.replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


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
