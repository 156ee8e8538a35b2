"""One session: applies the rules to each change, and collects what must be saved.

After an exception it may be half changed, and must be loaded again.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import takewhile

from msgspec import Struct, field

from dreamd_server.core import adoption
from dreamd_server.core import view as views
from dreamd_server.core.archive import Archive, Segment
from dreamd_server.core.budget import fitted, last_that_fits, within_reach
from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor, chained
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import Count, Incoming
from dreamd_server.core.log import Log, LogState
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.policy import MemoryRole, Policy
from dreamd_server.core.segments import cut_before, dream_cut, window_cut
from dreamd_server.core.view import View
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, Dialect, Format, Role


class TaskState(IntEnum):
    """Numbered as in the proto."""

    UNSPECIFIED = 0
    RUNNING = 1
    FINISHED = 2


class Usage(Struct, frozen=True, array_like=True):
    history_tokens: int = 0
    context_tokens: int = 0
    memory_tokens: int = 0
    pinned_tokens: int = 0
    max_context_tokens: int = 0
    carried_tokens: int = 0  # a part of `pinned_tokens`


class State(Struct):
    """All that is stored about a session beside its messages and checkpoints. Its size is bounded."""

    format: Format
    policy: Policy
    epoch: int  # a rewind starts another, which voids cursors
    is_typed: bool = False
    is_live: bool = True  # not just imported; such sessions are compacted first
    log: LogState = field(default_factory=LogState)
    last_cut: Segment = Segment()
    committed: int = 0  # how many checkpoints
    committed_through: int = 0  # the last message that a checkpoint has ever indexed
    view: View = View()
    adopt_through: int = 0  # checkpoints up to this message are adopted at commit
    appended_digest: bytes = b""  # of the context at the previous append
    fits_through: int = 0  # where to rewind to if no context fits
    keys_digest: bytes = b""  # of a synced session's keys
    usage: Usage = Usage()
    reopened_through: int = 0  # checkpoints up to this number keep their memory while they are built again
    keys_offset: int = 0  # how much longer the log is than the last synced list, if that was a context fed back
    synced_context_length: int = 0  # how many messages the context had after the last sync
    spec_revision: str = ""  # see sessions/specs.py
    spec_prompt: int = 0  # the latest system prompt that came from a spec

    @property
    def remembered(self) -> int:
        """How many checkpoints have a memory that a context may use."""
        return max(self.committed, self.reopened_through)

    @property
    def pending(self) -> int:
        return self.last_cut.number - self.committed


class Remainder(Struct, frozen=True):
    """What a rewind leaves."""

    last_sequence: int
    last_cut: int
    committed_through: int  # the last message of a committed checkpoint


class Changes(Struct):
    rewound_to: Remainder | None = None
    entries: list[Entry] = []
    segments: list[Segment] = []
    reopened: range = range(0)  # checkpoints to build again
    budget_steps: list[str] = []


class Session:
    def __init__(self, state: State, archive: Archive, count: Count, at_hand: Iterable[Entry] = ()) -> None:
        self.state = state
        self.log = Log(state.log, DIALECTS[state.format], archive, at_hand)
        self.changes = Changes()
        self._count = count
        self._trimmed_for: View | None = None
        self.context = self._context(state.policy)
        self._fit()
        self.saved()

    def saved(self) -> None:
        """Forgets the changes, and the messages that the context no longer needs."""
        self.changes = Changes()
        self.log.memories_at_hand.clear()
        view = self.state.view
        if view != self._trimmed_for:
            self.log.keep_at_hand(view.start - 1, (*view.pins, *(served.sequence for served in self.context.history)))
            self._trimmed_for = view

    def append(self, messages: Sequence[Incoming], task_state: TaskState, cursor: Cursor | None) -> None:
        # A reply was generated from the cursor's context, and whatever precedes it in this append.
        basis = cursor.digest if cursor else self.state.appended_digest
        binds = any(message.facts.bound_thinking_tokens for message in messages)
        goes_on = _model_goes_on(messages, task_state)
        is_mid_task = task_state is TaskState.RUNNING and not self.log.is_between_tasks
        command = _text_command(messages, self.log.dialect) if is_mid_task else None
        for index, message in enumerate(messages):
            if message.pin and self.log.repeats_a_pin(message):
                continue
            was_running = not self.log.is_between_tasks
            own_basis = basis if message.facts.bound_thinking_tokens else b""
            try:
                entry = self.log.add(message, own_basis, goes_on[index] or index == command)
            except InvalidInput as error:
                raise InvalidInput(f"{message.name} {error}") from None
            self.changes.entries.append(entry)
            basis = chained(basis, entry.sequence, entry.json) if binds else basis
            self._decide(was_running)
            if index == command:
                self.log.mark_running()
        if task_state is TaskState.RUNNING:
            self.log.mark_running()
        elif task_state is TaskState.FINISHED and not self.log.is_between_tasks:
            self.log.mark_finished()
            self._decide(was_running=True)
        self._lay_out()
        self._find_way_back()
        self.state.appended_digest = self.context.digest

    def commit(self, checkpoint: Segment, memory: Memory) -> None:
        state = self.state
        self.log.memories_at_hand[checkpoint.number] = memory
        state.committed = checkpoint.number
        state.committed_through = max(state.committed_through, checkpoint.last_sequence)
        if checkpoint.number <= state.view.checkpoint.number:  # built again, so the memory in use may have changed
            self.context = self._context(state.policy)
        elif checkpoint.last_sequence <= state.adopt_through:
            state.view = adoption.adopting(checkpoint, state.view, self.log)
        elif self.log.is_between_tasks:
            state.view = adoption.between_tasks(state.view, self.log, state.policy, state.remembered)
        self._lay_out_if_it_fits()

    def reopen(self, sequence: int) -> None:
        """Makes the committed checkpoints from that message on due again. Each memory stands until it is replaced."""
        state = self.state
        untouched = self.log.archive.newest_segment(range(1, state.committed + 1), sequence) or Segment()
        self.changes.reopened = range(untouched.number + 1, state.committed + 1)
        state.reopened_through, state.committed = state.remembered, untouched.number

    def compact(self) -> None:
        state = self.state
        kept_start = self.log.kept_start(state.policy.keep_tasks)
        self._cut(cut_before(kept_start, self.log, state.last_cut))
        state.adopt_through = kept_start - 1
        state.view = adoption.adopting_before(kept_start, state.view, self.log, state.remembered)
        self._lay_out_if_it_fits()

    def rewind(self, last_sequence: int) -> None:
        state = self.state
        if not 0 <= last_sequence <= self.log.last_sequence:
            raise InvalidInput(f"cannot rewind to {last_sequence}: the log runs from 0 to {self.log.last_sequence}")
        # A cut depends on the message after it, so one that ends right at this point goes too.
        state.last_cut = (
            self.log.archive.newest_segment(range(1, state.last_cut.number + 1), last_sequence) or Segment()
        )
        self.log.rewind(last_sequence)
        state.committed = min(state.committed, state.last_cut.number)
        state.reopened_through = min(state.reopened_through, state.last_cut.number)
        state.committed_through = min(state.committed_through, state.last_cut.last_sequence)
        state.adopt_through = min(state.adopt_through, state.last_cut.last_sequence)
        state.epoch += 1
        state.keys_digest, state.keys_offset = b"", 0
        self.changes.rewound_to = Remainder(last_sequence, state.last_cut.number, state.committed_through)
        self._rebuild()
        state.appended_digest = self.context.digest

    def change_policy(self, policy: Policy) -> None:
        if policy != self.state.policy:
            self.state.policy = policy
            self._rebuild()

    def within(self, max_tokens: int) -> Context:
        """The context under a one-off smaller budget."""
        policy = self.state.policy
        if not max_tokens or self.context.tokens <= max_tokens or max_tokens >= policy.max_context_tokens:
            return self.context
        policy = policy.changed({"max_context_tokens": max_tokens})
        return fitted(self._context(policy), self.state.remembered)[0]

    def is_as_seen(self, cursor: Cursor | None) -> bool:
        """Whether the log has not changed since that cursor."""
        return cursor is not None and (cursor.epoch, cursor.last_sequence) == (self.state.epoch, self.log.last_sequence)

    def usage(self, context: Context) -> Usage:
        history, budget = self.log.end.history_tokens, context.policy.max_context_tokens
        return Usage(
            history, context.tokens, context.memory_tokens, context.pinned_tokens, budget, context.carried_tokens
        )

    def _decide(self, was_running: bool) -> None:
        """Cuts and adoption. It runs after each message, so that batching changes nothing."""
        state, log, policy = self.state, self.log, self.state.policy
        self._cut(window_cut(log, policy, state.last_cut))
        if log.is_between_tasks:
            self._cut(dream_cut(log, policy, state.last_cut))
            if was_running and state.view.shortens_from(log.kept_start(policy.keep_tasks)):
                state.view = adoption.rebuilt(log, policy, state.remembered, state.adopt_through)
            state.view = adoption.between_tasks(state.view, log, policy, state.remembered)
        elif policy.memory_role == MemoryRole.MERGED or views.ends_with_system_prompt(log):
            # A new prompt replaces the old at once, and templates that need MERGED take no system message further down.
            state.view = views.with_pins_leading(state.view, log)

    def _cut(self, segment: Segment | None) -> None:
        if segment:
            self.state.last_cut = segment
            self.changes.segments.append(segment)

    def _rebuild(self) -> None:
        state = self.state
        state.view = adoption.rebuilt(self.log, state.policy, state.remembered, state.adopt_through)
        state.adopt_through = min(state.adopt_through, self.log.kept_start(state.policy.keep_tasks) - 1)
        state.fits_through = self.log.last_sequence
        self._decide(was_running=False)
        self.context = self._context(state.policy)
        self._fit()
        self._find_way_back()

    def _find_way_back(self) -> None:
        """A rewind rebuilds the view, so a context that fitted at some point may not fit there again."""
        state, log = self.state, self.log
        if not self.context.fits:
            latest = min(state.fits_through, log.last_sequence)
            state.fits_through = last_that_fits(
                latest, log, state.policy, self._count, state.remembered, state.adopt_through
            )

    def _context(self, policy: Policy) -> Context:
        return Context(self.log, within_reach(self.state.view, self.log, policy), policy, self._count)

    def _lay_out_if_it_fits(self) -> None:
        """A memory can be larger than the little that it replaces, and no append is there to report the overflow."""
        before = self.context
        self._lay_out()
        if before.fits and not self.context.fits:
            self.context, self.state.view = before, before.view
            self._lay_out()

    def _lay_out(self) -> None:
        is_same_view = self.state.view == self.context.view
        self.context = self.context.caught_up() if is_same_view else self._context(self.state.policy)
        self._fit()

    def _fit(self) -> None:
        state = self.state
        self.context, steps = fitted(self.context, state.remembered)
        self.changes.budget_steps += steps
        state.view, state.usage = self.context.view, self.usage(self.context)
        if self.context.fits:
            state.fits_through = self.log.last_sequence


def _model_goes_on(messages: Sequence[Incoming], task_state: TaskState) -> list[bool]:
    """For each message: whether more model output follows in this append, so that an answer finishes nothing."""
    follows, answers = task_state is TaskState.RUNNING, []
    for message in reversed(messages):
        answers.append(follows)
        if _takes_a_turn(message):
            follows = message.facts.role is Role.ASSISTANT
    return answers[::-1]


def _text_command(messages: Sequence[Incoming], dialect: Dialect) -> int | None:
    """The index at which the reply ends, if these are one reply without calls and then only user messages."""
    turns = {index: message.facts for index, message in enumerate(messages) if _takes_a_turn(message)}
    reply = list(takewhile(lambda index: turns[index].role is Role.ASSISTANT, turns))
    if not reply or {facts.role for index, facts in turns.items() if index > reply[-1]} != {Role.USER}:
        return None
    is_one = len(reply) == 1 or (dialect.reply_is_several_items and not any(turns[i].is_answer for i in reply[:-1]))
    return reply[-1] if is_one and not any(turns[index].calls for index in reply) else None


def _takes_a_turn(message: Incoming) -> bool:
    return not (message.pin or message.is_unknown or message.facts.role is Role.SYSTEM)
