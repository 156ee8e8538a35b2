"""A message in the log: its text, the facts that the rules need, and its place.

These structures are stored by field position. Add fields only at the end, with a default.
"""

from enum import IntEnum

from msgspec import Struct

from dreamd_server.formats import Role

REDACTED_KEY_PREFIX = "redacted:"
NO_OUTPUT = -1


class Phase(IntEnum):
    BETWEEN_TASKS = 0
    RUNNING = 1
    AWAITING_TEXT_OUTPUT = 2  # the next user message is a tool's output


class Original(Struct, frozen=True, array_like=True, gc=False):
    """The earlier output that a result only points at."""

    sequence: int
    position: int  # among that message's outputs
    tokens: int
    nearest: int  # the latest earlier message that is this output, or points at it too


class Output(Struct, frozen=True, array_like=True, gc=False):
    """One result in a message, or the whole of a user message that counts as tool output."""

    call_id: str
    tokens: int
    is_late: bool = False  # it answers no call that is open in its round
    loads_tools: bool = False
    original: Original | None = None
    call_round: int = 0  # for a late result of a call that was still running, and not abandoned
    is_indivisible: bool = False  # the provider takes no text in its place


class Medium(Struct, frozen=True, array_like=True, gc=False):
    """An image, a recording or a file."""

    tokens: int
    size: int  # in bytes as it is sent; 0 if the provider fetches it
    is_image: bool
    output: int = NO_OUTPUT  # the position of the result that holds it


class Facts(Struct, frozen=True, array_like=True, gc=False):
    role: Role  # as the log sees it: TOOL for a user message that counts as tool output
    tokens: int
    has_text: bool = False  # from its author; beside results, that is the user
    is_answer: bool = False
    is_reasoning: bool = False
    needs_repair: bool = False
    bound_thinking_tokens: int = 0
    calls: tuple[tuple[str, str], ...] = ()  # id and kind
    outputs: tuple[Output, ...] = ()
    opens_spans: tuple[str, ...] = ()
    closes_spans: tuple[str, ...] = ()
    is_text_output: bool = False
    abandons_spans: tuple[str, ...] = ()  # of the round that was the newest when it came
    loads_tools: bool = False  # by a search that the provider ran itself
    leaves_running: tuple[str, ...] = ()  # the ids of calls and requests that a later round may answer
    refers_to_round: int = 0  # it is valid only with a request that was made there
    is_reference: bool = False  # it may stand for a call
    summary_tokens: int = 0  # of the provider's own summary in it
    replaced_pin: int = 0  # the message that had its pin's name before
    media: tuple[Medium, ...] = ()
    knows_media: bool = False  # False only for a message that schema 1 stored
    summary_is_signed: bool = False
    is_approval: bool = False
    unpins: bool = False  # it only records that the pin of its name was removed

    @property
    def is_from_the_model(self) -> bool:
        return self.role is Role.ASSISTANT and not self.is_approval

    @property
    def user_tokens(self) -> int:
        """What the user said and attached, results aside."""
        is_the_users = self.role is Role.USER or (self.role is Role.TOOL and self.has_text)
        return self.tokens - sum(output.tokens for output in self.outputs) if is_the_users else 0

    @property
    def is_late(self) -> bool:
        """Whether it has results, and all of them late."""
        return bool(self.outputs) and all(output.is_late for output in self.outputs)


class Place(Struct, frozen=True, array_like=True, gc=False):
    """Where the log stood after a message, so that any point can be resumed without reading what came before."""

    round: int = 0  # the sequence at which its round starts
    task: int = 0  # the sequence at which its task starts; 0 before the first task
    asks: tuple[int, ...] = ()  # the task's first three user messages and its latest one
    history_tokens: int = 0
    unpinned_tokens: int = 0
    phase_before: Phase = Phase.BETWEEN_TASKS
    firm_tokens: int = 0  # what would be left of `unpinned_tokens` with all stubbed and clipped, and no thinking
    last_unpinned: int = 0  # or the last pin that keeps its place
    tool_load_end: int = 0  # the last message so far of the latest round that loaded a tool
    last_summary: int = 0  # the latest message with a summary of the provider's own
    last_reply: int = 0  # the model has seen all before it
    media_tokens: int = 0  # a part of `unpinned_tokens`


class Entry(Struct, frozen=True, gc=False):
    sequence: int
    json: str  # empty where the log has let go of it: see `Log.whole`
    facts: Facts
    place: Place
    pin: str = ""
    key: str = ""  # the caller's content hash, in a synced session
    basis: bytes = b""  # the digest of the context that its bound thinking was generated from
    digest: bytes = b""  # of the keys up to it, in a synced session
    view_before: bytes = b""  # the view of the context that was served just before it, if one was
    at: float = 0  # when it was stored; 0 until it has been read back, or if an older dreamd stored it
    outline: str = ""  # if `json` is empty, that without the data of its media

    @property
    def readable(self) -> str:
        """JSON with all of its words. Empty for a replaced pin that the log has let go of."""
        return self.json or self.outline

    @property
    def replaces_callers_copy(self) -> bool:
        """Whether it was synced and then redacted, so that the caller's list still has the original."""
        return self.key.startswith(REDACTED_KEY_PREFIX)

    @property
    def keeps_its_place(self) -> bool:
        """Whether a context has it where it came, for as long as it has what is around it."""
        return not self.pin or self.place.last_unpinned == self.sequence
