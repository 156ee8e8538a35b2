"""What is stored about a session beside its messages and checkpoints."""

from msgspec import Struct, field

from dreamd_server.core.archive import Archive, Segment
from dreamd_server.core.calls import Account
from dreamd_server.core.gauge import Gauge, Size
from dreamd_server.core.log import LogState
from dreamd_server.core.notes import Notes
from dreamd_server.core.policy import Policy
from dreamd_server.core.room import UNLIMITED, Limits, Model, Room
from dreamd_server.core.view import View
from dreamd_server.formats import Format

VERSION = 2
_BUDGET_OF_VERSION_1 = 128_000  # its default


class Usage(Struct, frozen=True, array_like=True):
    history_tokens: int = 0
    context_tokens: int = 0
    memory_tokens: int = 0
    pinned_tokens: int = 0
    max_context_tokens: int = 0
    carried_tokens: int = 0  # a part of `pinned_tokens`
    request_tokens: int = 0  # as the provider is expected to count
    model_window_tokens: int = 0


class Conversation(Struct):
    """What a session has if it came through the proxy."""

    caller: bytes  # a hash of its session header, or empty
    called_at: float = 0  # the latest request; 0 before the first
    first_length: int = 0  # of its first request
    is_extended: bool = False  # a later one has shared at least as many messages with an earlier one
    model: bytes = b""  # a hash of the upstream and model that `State.limits` are of
    counts_the_reply: bool = False  # that provider refuses a request which leaves the reply less than it asks for
    first_reply: int = 0  # the sequence of the first reply that dreamd saw the provider give
    first_mark: bytes = b""  # of that reply
    changed_from: int = 0  # the length of the first list that dreamd changed


class State(Struct):
    """It is saved with every write, so nothing in it may grow with the log."""

    format: Format
    policy: Policy
    epoch: int  # any change to the log but an append starts another, which voids cursors
    is_typed: bool = False
    is_live: bool = True  # not just imported; such sessions are compacted first
    log: LogState = field(default_factory=LogState)
    last_cut: Segment = Segment()
    committed: int = 0  # how many checkpoints are committed
    committed_through: int = 0  # the last message of any checkpoint that has been committed
    view: View = View()
    adopt_through: int = 0  # checkpoints up to this message are adopted at commit
    appended_digest: bytes = b""  # of the context at the previous append
    fits_through: int = 0  # where to rewind to if no context fits
    usage: Usage = Usage()
    reopened_through: int = 0  # checkpoints up to this number keep their memory while they are built again
    fed_back_digest: bytes = b""  # of the keys of the last synced list, if that was a context fed back
    keys_offset: int = 0  # how much longer the log is than that list
    prompt_growth: int = 0  # the tokens that the synced system prompt has gained since it was first stored
    synced_context_length: int = 0  # how many messages the context had after the last sync
    spec_revision: str = ""  # see sessions/specs.py
    spec_prompt: int = 0  # the latest system prompt that came from a spec
    version: int = 1  # of the schema that wrote it
    appended_size: Size = Size(0)  # of the context at the previous append
    gauge: Gauge = Gauge()
    limits: Limits = Limits()
    conversation: Conversation | None = None
    due_cuts: int | None = None  # set while no request has extended a proxied branch: later cuts start no job
    account: Account = field(default_factory=Account)
    notes: Notes = ()
    redactions: int = 0  # how many there have been; nothing else changes a stored message

    @property
    def remembered(self) -> int:
        """How many checkpoints have a memory that a context may use."""
        return max(self.committed, self.reopened_through)

    @property
    def due(self) -> int:
        """How many checkpoints are committed or wanted."""
        cuts = self.last_cut.number
        return cuts if self.due_cuts is None else min(max(self.due_cuts, self.committed), cuts)

    @property
    def pending(self) -> int:
        return self.due - self.committed

    @property
    def shown_model(self) -> Model:
        """The model, with only the limits that the provider has shown."""
        return Model(self.format, self.gauge, self.limits)

    def model(self, policy: Policy) -> Model:
        """The model within the policy's limits. A proxied conversation's user chose none, so the provider's hold."""
        return self.shown_model if self.conversation else self.shown_model.within(policy)

    def room(self, policy: Policy) -> Room:
        return self.model(policy).room(UNLIMITED if self.conversation else policy.max_context_tokens)

    def reopen_after(self, number: int) -> None:
        """Makes the later checkpoints due again. Each keeps a memory until it is replaced."""
        self.reopened_through, self.committed = self.remembered, number
        self.due_cuts = None if self.due_cuts is None else max(self.due_cuts, self.reopened_through)

    def count_built(self, archive: Archive, last_number: int) -> None:
        """Branches share checkpoints, so only the archive knows how far those up to that number have come."""
        numbers = range(1, last_number + 1)
        remembered = archive.newest_built(numbers) or Segment()
        self.committed = (archive.newest_built(numbers, and_not_reopened=True) or Segment()).number
        self.committed_through = remembered.last_sequence
        self.reopened_through = remembered.number if remembered.number > self.committed else 0


class Standing(Struct, frozen=True, array_like=True):
    """The part of the state that belongs to one branch. How far its checkpoints are built is read from them."""

    log: LogState
    last_cut: Segment
    view: bytes  # packed
    adopt_through: int
    appended_digest: bytes
    due_cuts: int | None = None


def upgraded_policy(policy: Policy) -> Policy:
    """Version 1 did not record whether a budget was chosen, so its default gives way to today's."""
    is_default = policy.max_context_tokens == _BUDGET_OF_VERSION_1
    return policy.changed({"max_context_tokens": Policy().max_context_tokens}) if is_default else policy
