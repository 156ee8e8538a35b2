"""What passes between the proxy's HTTP side and the side that knows conversations."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Protocol

from msgspec import Struct

from dreamd_server.formats.wire.values import Body, Piece, Reply


class AgentCall(Struct, frozen=True):
    """One model call, as the agent sent it."""

    tenant: str
    body: Body
    upstream: str  # its base URL
    headers: Mapping[str, str]  # with names in lower case, and without credentials
    labels: Mapping[str, str] = {}  # for a conversation that it starts
    only_counts: bool = False  # it asks for the number of tokens, not for a reply


class Outcome(StrEnum):
    """What was done with a request. It is told in the reply's header and counted."""

    PASSED = auto()  # no model call of a known shape, or the caller turned dreamd off
    SHORT = auto()  # too short to store
    WHOLE = auto()  # stored, and sent as it came
    COMPACTED = auto()
    FAILED_OPEN = auto()  # dreamd had a fault, and sent the last context plus what is new, or the original
    ORIGINAL = auto()  # the provider has refused dreamd's context, and takes the original


class Attempt(Struct, frozen=True):
    outcome: Outcome
    body: list[Piece] | None = None  # None for the caller's own bytes
    session_id: str = ""
    history_tokens: int = 0  # of the caller's messages, by dreamd's count; 0 if they were not counted
    context_tokens: int = 0  # of those that are sent
    is_outgrown: bool = False  # the caller's own request may be more than the model takes


class Exchange(Protocol):
    """Decides what the provider gets for one call. No method raises, or waits long for the store."""

    async def first(self) -> Attempt: ...

    async def after_refusal(self, status: int, error: bytes) -> Attempt | None:
        """For a 400, 413 or 422: what to try next. With None, the caller gets the first refusal."""

    def accepted(self, reply: Reply | None) -> None:
        """The latest attempt got a 2xx, and its reply has ended; None if that was unreadable. It returns at once."""


class Conversations(Protocol):
    def exchange(self, call: AgentCall) -> Exchange: ...

    def recall(self, tenant: str, handle: str, arguments: str) -> str:
        """Answers the recall tool from the messages that the handle stands for. It blocks, and may raise a Refusal."""
