"""What callers ask of a session, what they get back, and the limits on their names."""

import re
import time
from collections.abc import Mapping

from msgspec import Struct, field

from dreamd_server import limits
from dreamd_server.core.batches import TaskState
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.incoming import Author
from dreamd_server.core.layout.serving import Served
from dreamd_server.core.state import Usage
from dreamd_server.errors import InvalidInput, OverLimit
from dreamd_server.formats import Format
from dreamd_server.formats.refusals import TooLarge
from dreamd_server.formats.usage import ReportedUsage
from dreamd_server.sessions.proxied.calls import ProxiedCall, Sendable

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Posted(Struct, frozen=True, gc=False):
    """A message as the caller sent it, not yet parsed or checked."""

    json: str
    pin: str = ""
    key: str = ""
    is_response: bool = False
    author: Author = Author.PERSON


class Spec(Struct, frozen=True, kw_only=True):
    """The policy, labels and system prompt that a caller wants its session to have."""

    policy: dict[str, int] = {}
    labels: dict[str, str] = {}
    prompt: str = ""  # the system message, as JSON


class Write(Struct, kw_only=True):
    """An append, a sync (which has `keys`), or a request for the context (which has no messages)."""

    session_id: str
    messages: list[Posted]
    keys: list[str] | None = None  # one for each message of the caller's whole list; `messages` is the end of that list
    format: Format | None = None
    is_typed: bool = False
    task_state: TaskState = TaskState.UNSPECIFIED
    spec: Spec | None = None
    spec_digest: str = ""
    policy: dict[str, int] = {}  # from a caller without a spec; only a new session takes it
    labels: dict[str, str] = {}  # from a caller without a spec; an existing session takes them too
    request_id: str = ""
    expected_sequence: int | None = None
    cursor: Cursor | None = None
    return_context: bool = False
    max_tokens: int = 0  # a smaller budget for the context that is returned
    usage: ReportedUsage | None = None  # for the context that `cursor` names
    refusal: TooLarge | None = None  # the provider's, of the context that `cursor` names
    proxied: ProxiedCall | None = None
    at: float = field(default_factory=lambda: time.time())
    is_a_call: bool = True  # whether the returned context is recorded as a model call

    @property
    def length(self) -> int:
        """How many messages the caller's list has. A sync may send only the last of them."""
        return len(self.messages if self.keys is None else self.keys)

    @property
    def first_body(self) -> int:
        """The position in the caller's list at which `messages` start."""
        return self.length - len(self.messages)

    def check(self) -> None:
        check_name("session_id", self.session_id)
        check_name("request_id", self.request_id, may_be_empty=True)
        if self.keys is None:
            return
        if self.first_body < 0 or any(message.pin for message in self.messages):
            raise InvalidInput("a sync needs a key for each message, and takes no pins")
        self.check_no_prompt()

    def check_no_prompt(self) -> None:
        if self.spec and self.spec.prompt:
            raise InvalidInput("a sync takes the whole list: put the system prompt first in it, not in the spec")


class Difference(Struct):
    """A context, less what the caller already has."""

    messages: list[Served]
    system: list[Served]
    reused: int
    cursor: str
    last_sequence: int
    usage: Usage
    is_typed: bool = False


class Answer(Struct, kw_only=True):
    """The outcome of a `Write`."""

    last_sequence: int = 0
    usage: Usage = Usage()
    context: Difference | None = None
    overflow: tuple[str, int] | None = None  # why no context fits, and where to rewind to
    policy_differs: bool = False
    spec_digest: str = ""
    matched: int = 0  # how many leading keys of a sync the session knew
    set_aside: int = 0  # how many messages a sync took off the log
    sendable: Sendable | None = None  # for a proxied call
    # With either of these nothing was done, and the caller must send more.
    needs_spec: bool = False
    needs_messages: bool = False


def check_name(what: str, name: str, most_bytes: int = limits.NAME_BYTES, may_be_empty: bool = False) -> None:
    if not name and not may_be_empty:
        raise InvalidInput(f"{what} is empty")
    check_size(what, name, most_bytes)
    if _CONTROL.search(name):
        raise InvalidInput(f"{what} has a control character")


def check_size(what: str, text: str, most_bytes: int) -> None:
    if (size := len(text.encode())) > most_bytes:
        raise OverLimit(f"{what} has {size:,} bytes; the limit is {most_bytes:,}")


def relabelled(labels: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
    """An empty value removes a label."""
    merged = {name: value for name, value in {**labels, **changes}.items() if value}
    if len(merged) > limits.LABELS:
        raise OverLimit(f"there would be {len(merged):,} labels; the limit is {limits.LABELS}")
    for name, value in changes.items():
        check_name("a label's name", name)
        check_name("a label's value", value, may_be_empty=True)
    return merged
