"""What calls return, as plain values, and the words for the proto's enums."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp

from ._errors import InvalidInput
from ._messages import Json, decode
from .v1 import memory_pb2 as pb

T = TypeVar("T")

Format = Literal["openai_chat", "openai_responses", "anthropic"]
Kind = Literal["verbatim", "memory", "shortened", "filler", "carried"]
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


class Policy(TypedDict, total=False):
    """When a session is compacted, and how far. What is left out takes the server's default."""

    max_context_tokens: int
    window_tokens: int
    dream_tokens: int
    memory_tokens: int
    keep_tasks: int
    memory_role: Literal["system", "user", "merged"] | None


def policy_message(policy: Mapping[str, Any]) -> pb.Policy | None:
    if unknown := policy.keys() - Policy.__annotations__.keys():
        raise TypeError(
            f"unexpected keyword argument {min(unknown)!r}; a policy has {', '.join(Policy.__annotations__)}"
        )
    fields = {name: value for name, value in policy.items() if value is not None}
    if "memory_role" in fields:
        fields["memory_role"] = _MEMORY_ROLES.number(fields["memory_role"])
    return pb.Policy(**fields) if fields else None


def _time(time: Timestamp) -> datetime | None:
    return time.ToDatetime(UTC) if time.seconds else None


def _from_fields(cls: type[T], message: Any, **converted: Any) -> T:
    return cls(*[converted[name] if name in converted else getattr(message, name) for name in cls.__annotations__])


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


@dataclass(frozen=True, slots=True)
class Hit:
    sequence: int
    role: str
    snippet: str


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


def usage_of(usage: pb.Usage) -> Usage:
    return _from_fields(Usage, usage)


def entry_of(message: pb.Message) -> LogEntry:
    return LogEntry(message.sequence, decode(message), message.tokens, message.pin)


def hit_of(hit: pb.Hit) -> Hit:
    return _from_fields(Hit, hit)


def imported_of(response: pb.ImportSessionResponse) -> Imported:
    return _from_fields(Imported, response)


def session_of(session: pb.Session) -> SessionInfo:
    policy = {name: getattr(session.policy, name) for name in Policy.__annotations__}
    return _from_fields(
        SessionInfo,
        session,
        format=FORMATS.word_of[session.format],
        usage=usage_of(session.usage),
        policy=policy | {"memory_role": _MEMORY_ROLES.word_of[session.policy.memory_role]},
        labels=dict(session.labels),
        create_time=_time(session.create_time),
        update_time=_time(session.update_time),
    )


def checkpoint_of(checkpoint: pb.Checkpoint) -> Checkpoint:
    return _from_fields(
        Checkpoint,
        checkpoint,
        state=_STATES.word_of[checkpoint.state],
        create_time=_time(checkpoint.create_time),
        commit_time=_time(checkpoint.commit_time),
    )


def event_of(event: pb.WatchSessionResponse) -> Event:
    return Event(event.last_sequence, usage_of(event.usage), [checkpoint_of(each) for each in event.checkpoints])
