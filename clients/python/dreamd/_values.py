"""What calls return, as plain values, and the words for the proto's enums."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.resources import files
from operator import attrgetter
from typing import Any, Literal, TypedDict, TypeVar

from ._errors import InvalidInput
from ._messages import Json, decode
from .v1 import memory_pb2 as pb

T = TypeVar("T")

Format = Literal["openai_chat", "openai_responses", "anthropic"]
Kind = Literal["verbatim", "memory", "shortened", "filler", "carried", "redacted"]
TaskState = Literal["running", "finished"]


class _Words:
    """An enum of the proto as lower-case words without their prefix. None is its unspecified value."""

    def __init__(self, name: str, enum: Any) -> None:
        self._name = name
        self.word_of: dict[int, Any] = {
            number: label.lower().removeprefix(f"{name}_") if number else None for label, number in enum.items()
        }
        self._number_of = {word: number for number, word in self.word_of.items()}

    def number(self, word: str | None) -> Any:
        if word not in self._number_of:
            raise InvalidInput(f"{self._name} is {word!r}, but must be {' or '.join(filter(None, self._number_of))}")
        return self._number_of[word]


FORMATS = _Words("format", pb.Format)
KINDS = _Words("kind", pb.Kind)
TASK_STATES = _Words("task_state", pb.TaskState)
_MEMORY_ROLES = _Words("memory_role", pb.MemoryRole)
_STATES = _Words("state", pb.State)
_CACHE_BREAKS = _Words("cache_break", pb.CacheBreak)


class Policy(TypedDict, total=False):
    """When a session is compacted, and how far. What is left out takes the server's default."""

    max_context_tokens: int
    window_tokens: int
    dream_tokens: int
    memory_tokens: int
    keep_tasks: int
    memory_role: Literal["system", "user", "merged"] | None
    model_window_tokens: int
    max_context_images: int
    max_context_bytes: int


def policy_message(policy: Mapping[str, Any]) -> pb.Policy:
    if unknown := policy.keys() - Policy.__annotations__.keys():
        raise TypeError(
            f"unexpected keyword argument {min(unknown)!r}; a policy has {', '.join(Policy.__annotations__)}"
        )
    fields = {name: value for name, value in policy.items() if value is not None}
    if "memory_role" in fields:
        fields["memory_role"] = _MEMORY_ROLES.number(fields["memory_role"])
    return pb.Policy(**fields)


def recall_tool(format: Format = "openai_chat", *, across_sessions: bool = False) -> Any:
    """The tool's definition, for `tools=`. Answer its calls with `session.recall(arguments)`.

    If you give that `labels`, set `across_sessions`, which tells the model of the other sessions.
    """
    FORMATS.number(format)
    tools = json.loads(files(__package__).joinpath("recall_tool.json").read_bytes())
    return tools[(format or "openai_chat") + "_across_sessions" * across_sessions]


@dataclass(frozen=True, slots=True)
class Usage:
    """A session's size, in tokens."""

    history_tokens: int
    context_tokens: int
    memory_tokens: int
    pinned_tokens: int
    max_context_tokens: int
    tokenizer: str
    carried_tokens: int = 0  # a part of pinned_tokens
    request_tokens: int = 0  # what the provider is expected to count for the whole request
    model_window_tokens: int = 0  # the policy's, or a smaller one that a refusal has shown


@dataclass(frozen=True, slots=True)
class Note:
    """A correction, which outranks the memory and the messages before it."""

    name: str  # for `unpin`
    text: str
    last_sequence: int  # of the log when it was added


@dataclass(frozen=True, slots=True)
class Removal:
    """What a redaction or a delete took from one session, or would take."""

    session_id: str
    messages: int = 0  # a redaction counts those of all branches, and a delete those of the log
    notes: int = 0  # the caller's, a model's, and instructions for compaction


@dataclass(frozen=True, slots=True)
class SessionInfo:
    session_id: str
    format: Format
    last_sequence: int
    usage: Usage
    policy: Policy
    labels: dict[str, str]
    create_time: datetime | None
    update_time: datetime | None
    memory: str  # empty in a listing
    memory_last_sequence: int
    pending_checkpoints: int
    last_error: str
    calls: int = 0
    pins: list[str] = field(default_factory=list)  # their names
    notes: list[Note] = field(default_factory=list)  # empty in a listing


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The compacted form of a run of messages, or an attempt at it."""

    name: str
    number: int
    state: Literal["pending", "committed", "scrap"]
    first_sequence: int
    last_sequence: int
    source_tokens: int
    memory_tokens: int
    summarizer: str
    notes: str
    error: str
    create_time: datetime | None
    commit_time: datetime | None


@dataclass(frozen=True, slots=True)
class LogEntry:
    """A message as it was appended."""

    sequence: int
    message: Json
    tokens: int
    pin: str
    create_time: datetime | None = None  # None if dreamd 0.1 stored it
    kind: Kind = "verbatim"  # or "redacted", in a synced session


@dataclass(frozen=True, slots=True)
class ContextEntry:
    """A message as it was served."""

    sequence: int
    kind: Kind
    tokens: int
    message: Json


@dataclass(frozen=True, slots=True)
class InputTokens:
    """A whole request as the provider counts it. The cached tokens are parts of the total."""

    total: int
    cache_read: int
    cache_write: int


@dataclass(frozen=True, slots=True)
class Bill:
    sent: InputTokens
    baseline: InputTokens  # the same call without dreamd
    output_tokens: int
    is_measured: bool  # `sent` is the provider's own figure, and not an estimate
    model: str
    is_long_lived: bool  # its cache writes last an hour


@dataclass(frozen=True, slots=True)
class Call:
    """A context that a write handed out. Outside its bill, tokens are by dreamd's count."""

    number: int
    create_time: datetime | None
    last_sequence: int
    context_tokens: int
    history_tokens: int
    memory_tokens: int
    stood_tokens: int  # its start, as far as the previous model call had that too
    checkpoint: int  # that its memory is from, or 0
    memory_last_sequence: int
    tail_first_sequence: int  # where its recent messages start
    branch: int  # 0 if the log has its messages; else the branch that does, or -1 if that has expired
    bill: Bill | None  # None unless a model answered it
    cache_break: Literal["dreamd", "caller", "time"] | None


@dataclass(frozen=True, slots=True)
class Hit:
    sequence: int
    role: str
    snippet: str
    branch: int = 0  # 0 if the log holds it
    session_id: str = ""
    exact: bool = False  # it has the whole query, and not inside a longer word or id
    create_time: datetime | None = None


class Hits(list[Hit]):
    """What a search across sessions found, best first."""

    searched_sessions: int = 0
    is_partial: bool = False  # there were too many sessions, so it covered only those that changed last


@dataclass(frozen=True, slots=True)
class Branch:
    """Messages that a sync or a rewind took off the log."""

    branch: int
    first_sequence: int  # of the first that the log lacks
    last_sequence: int
    update_time: datetime | None


@dataclass(frozen=True, slots=True)
class Event:
    """A session's latest state, and the checkpoints that changed since the previous event."""

    last_sequence: int
    usage: Usage
    checkpoints: list[Checkpoint]


@dataclass(frozen=True, slots=True)
class Imported:
    session_id: str
    created: bool  # False if the store already held these messages
    last_sequence: int


def value_of(cls: type[T], message: Any) -> T:
    """One of the classes above, from the proto's message that has the same fields."""
    return cls(**_fields(cls, message))


def _fields(cls: type, message: Any) -> dict[str, Any]:
    return {name: _FIELDS.get(name, attrgetter(name))(message) for name in cls.__annotations__}


def _time(name: str) -> Callable[[Any], datetime | None]:
    return lambda message: getattr(message, name).ToDatetime(UTC) if getattr(message, name).seconds else None


def _notes(holder: Any) -> object:
    """A checkpoint's are text, and a removal's are a count."""
    return [value_of(Note, note) for note in holder.notes] if isinstance(holder, pb.Session) else holder.notes


# The fields that are not taken as they are.
_FIELDS: dict[str, Callable[[Any], object]] = {
    **{name: _time(name) for name in ("create_time", "update_time", "commit_time")},
    "message": decode,
    "kind": lambda message: KINDS.word_of[message.kind],
    "bill": lambda call: value_of(Bill, call.bill) if call.HasField("bill") else None,
    "sent": lambda bill: value_of(InputTokens, bill.sent),
    "baseline": lambda bill: value_of(InputTokens, bill.baseline),
    "cache_break": lambda call: _CACHE_BREAKS.word_of[call.cache_break],
    "format": lambda session: FORMATS.word_of[session.format],
    "labels": lambda session: dict(session.labels),
    "pins": lambda session: list(session.pins),
    "notes": _notes,
    "policy": lambda session: _fields(Policy, session.policy),
    "memory_role": lambda policy: _MEMORY_ROLES.word_of[policy.memory_role],
    "state": lambda checkpoint: _STATES.word_of[checkpoint.state],
    "usage": lambda holder: value_of(Usage, holder.usage),
    "checkpoints": lambda event: [value_of(Checkpoint, checkpoint) for checkpoint in event.checkpoints],
}
