"""What the compactor hands to this package, and what it gets back."""

from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

from msgspec import Struct, msgpack

from dreamd_server.core.entry import Entry
from dreamd_server.core.memory_text import Memory
from dreamd_server.formats import Format

P = ParamSpec("P")
T = TypeVar("T")

BUILTIN = "builtin"


class Offload(Protocol):
    """Runs a module-level function in the low-priority child process, off the GIL that requests need."""

    def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...


class Source(Struct, frozen=True):
    """One segment, as a summariser sees it."""

    format: Format
    first_sequence: int
    last_sequence: int
    entries: list[Entry]  # without pins
    lead_in: list[Entry]  # the last round of the previous segment
    memory_limit: int  # for the whole memory that this segment joins
    instructions: str = ""
    number: int = 1  # of its checkpoint
    window_tokens: int = 32_000  # a paste is carried until so much newer history has passed
    carried_limit: int = 32_000
    known_secrets: list[str] = []  # from earlier segments, for masking a model's prompt

    def __reduce__(self) -> tuple[Callable[[bytes], "Source"], tuple[bytes]]:
        """Pickling so many small structures one by one would hold the GIL against requests."""
        return _decoded_source, (msgpack.encode(self),)


def _decoded_source(data: bytes) -> Source:
    return msgpack.decode(data, type=Source)


class Built(Struct, frozen=True):
    """The whole memory as of one checkpoint."""

    memory: Memory
    tokens: int
    merge_state: bytes  # the little that the next merge needs; the store compresses it
    notes: str = ""  # on this segment alone, masked: what its checkpoint shows


class Rejected(Exception):
    """This draft is unusable, or the model refused this input. The text is safe to log and to store."""

    def __init__(self, reason: str, text: str) -> None:
        super().__init__(text)
        self.reason = reason  # one of REJECTION_REASONS

    def __reduce__(self) -> tuple[type["Rejected"], tuple[str, str]]:
        """Validation raises it in the child process."""
        return Rejected, (self.reason, str(self))


class Outage(Exception):
    """The model cannot be used now, whatever the input. The text is safe to log and to store."""

    def __init__(self, reason: str, text: str, retry_after_seconds: float = 0) -> None:
        super().__init__(text)
        self.reason = reason  # one of OUTAGE_REASONS
        self.retry_after_seconds = retry_after_seconds


# Metric labels.
REJECTION_REASONS = ("invalid_draft", "input_refused")
OUTAGE_REASONS = ("throttled", "quota", "auth", "timeout", "connection", "server_error", "bad_response", "bad_request")


class Condenser(Protocol):
    @property
    def name(self) -> str: ...

    def condense(self, notes: str, tokens: int) -> str:
        """Validated notes that say what these say, in about so many tokens."""


class Summarizer(Condenser, Protocol):
    """Writes a memory's notes. Called from several threads at once. Both methods raise Rejected or Outage."""

    def draft(self, source: Source) -> str:
        """Validated notes on one segment."""
