"""One session: applies the rules to each change, and collects what must be saved.

After an exception it may be half changed, and must be loaded again.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core import adoption, notes
from dreamd_server.core import view as views
from dreamd_server.core.archive import Archive, Segment
from dreamd_server.core.batches import Batch, TaskState
from dreamd_server.core.budget import fitted, last_that_fits, within_reach
from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.entry import Entry, Phase
from dreamd_server.core.incoming import Count, Incoming
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.notes import Notes
from dreamd_server.core.policy import MemoryRole, Policy
from dreamd_server.core.room import Limits
from dreamd_server.core.segments import cut_before, dream_cut, window_cut
from dreamd_server.core.state import Standing, State, Usage
from dreamd_server.core.view import View
from dreamd_server.formats import DIALECTS


class Changes(Struct):
    has_moved: bool = False
    entries: list[Entry] = []
    segments: list[Segment] = []
    reopened_from: int = 0  # the message from which checkpoints are to be built again
    budget_steps: list[str] = []
    frees_jobs: bool = False


class Session:
    def __init__(self, state: State, archive: Archive, count: Count, at_hand: Iterable[Entry] = ()) -> None:
        self.state = state
        self.log = Log(state.log, DIALECTS[state.format], archive, at_hand, notes.standing(state.notes))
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
            self.log.keep_at_hand(
                view.start - 1,
                (*view.pins, *(served.sequence for served in self.context.history)),
                self.context.messages_with_media,
            )
            self._trimmed_for = view

    def batch(self, messages: Sequence[Incoming], task_state: TaskState, cursor: Cursor | None) -> Batch:
        return Batch(messages, task_state, self.log, cursor.digest if cursor else self.state.appended_digest)

    def append(self, batch: Batch) -> None:
        state, log = self.state, self.log
        while True:
            was_running = not log.is_between_tasks
            served = views.packed(state.view, state.policy) if batch.follows_a_context else b""
            if not (entry := batch.add_next(log, served)):
                break
            self.changes.entries.append(entry)
            state.gauge = state.gauge.grown(entry.facts.tokens)
            self._decide(was_running)
        batch.finish(log)
        if was_running and log.is_between_tasks:
            self._decide(was_running)
        self._lay_out()
        self._find_way_back()
        self._note_served()

    def fit_again(self) -> None:
        """Lays out the context anew, after the model's limits have changed."""
        self._lay_out()
        self._note_served()

    def loosen(self, limits: Limits) -> None:
        """Takes back limits that do not hold, with any shortening that they caused."""
        was_limited, self.state.limits = self.state.limits != limits, limits
        if was_limited and not self.state.view.only_adopts:
            self._rebuild()

    def use(self, view: View) -> None:
        """Switches to another view, unless the context fits now and would overflow with that one."""
        self.state.view = view
        self._lay_out_if_it_fits()
        self._note_served()

    def give_handles(self, names_recall: bool) -> None:
        """Makes each pointer into the log carry a recall handle, for an agent that knows no session id."""
        marks = self.state.log
        if not marks.gives_handles or marks.names_recall != names_recall:
            marks.gives_handles, marks.names_recall = True, names_recall
            self.context = self._context(self.state.policy)

    def expect_end_of_task(self) -> None:
        """Cuts the dream for a task whose answer is not in the log yet, so that it is drafted in the user's pause."""
        policy = self.state.policy
        if not self.log.is_between_tasks:
            self._cut(dream_cut(self.log, replace(policy, keep_tasks=policy.keep_tasks - 1), self.state.last_cut))

    def commit(self, checkpoint: Segment, memory: Memory) -> None:
        state = self.state
        self.log.memories_at_hand[checkpoint.number] = memory
        state.committed = checkpoint.number
        state.committed_through = max(state.committed_through, checkpoint.last_sequence)
        if checkpoint.number <= state.view.checkpoint.number:  # built again, so the memory in use may have changed
            self.context = self._context(state.policy)
        elif checkpoint.last_sequence <= state.adopt_through:
            state.view = adoption.adopting(checkpoint, state.view, self.log)
        elif self.log.is_between_tasks and not state.conversation:
            state.view = adoption.between_tasks(state.view, self.log, state.policy, state.remembered)
        self._lay_out_if_it_fits()

    def take_up(self, number: int) -> None:
        """Takes over the checkpoints up to that number, which another branch has stored and may have committed."""
        state, archive = self.state, self.log.archive
        was_just_appended, was_committed = state.appended_digest == self.context.digest, state.committed
        state.count_built(archive, number)
        committed, state.committed = state.committed, was_committed
        for checkpoint in archive.segments(range(was_committed + 1, committed + 1)):
            self.commit(checkpoint, archive.memory(checkpoint.number))
        if was_just_appended:
            self._note_served()

    def reopen(self, sequence: int) -> None:
        """Makes the committed checkpoints from that message on due again. Each memory stands until it is replaced."""
        state = self.state
        untouched = self.log.archive.newest_segment(range(1, state.committed + 1), sequence) or Segment()
        self.changes.reopened_from = sequence
        state.reopen_after(untouched.number)

    def compact(self) -> None:
        state = self.state
        kept_start, state.due_cuts = self.log.kept_start(state.policy.keep_tasks), None
        self.changes.frees_jobs = True
        self._cut(cut_before(kept_start, self.log, state.last_cut))
        state.adopt_through = kept_start - 1
        state.view = adoption.adopting_before(kept_start, state.view, self.log, state.remembered)
        self._lay_out_if_it_fits()

    def standing(self) -> Standing:
        state = self.state
        view = views.packed(state.view, state.policy)
        return Standing(
            state.log.copy(), state.last_cut, view, state.adopt_through, state.appended_digest, state.due_cuts
        )

    def go_to(self, branch: Standing, last_sequence: int, at_hand: Iterable[Entry], phase: Phase | None = None) -> None:
        """Makes the log that branch up to that message, with the view that was served there if it still fits.

        The archive must already read that branch, and `at_hand` be of it. `phase` overrides what the branch had.
        """
        state, archive = self.state, self.log.archive
        state.log = branch.log.copy()
        log = self.log = Log(state.log, self.log.dialect, archive, at_hand, self.log.notes)
        served = log[last_sequence + 1].view_before if last_sequence < log.last_sequence else branch.view
        log.rewind(last_sequence)
        if phase is not None and phase is not state.log.phase:
            state.log.phase, served = phase, b""
        # A cut depends on the message after it, so one that ends right at this point is left behind too.
        state.last_cut = archive.newest_segment(range(1, branch.last_cut.number + 1), last_sequence) or Segment()
        state.count_built(archive, state.last_cut.number)
        kept_start = log.kept_start(state.policy.keep_tasks)
        state.adopt_through = min(branch.adopt_through, state.last_cut.last_sequence, kept_start - 1)
        state.epoch += 1
        state.due_cuts = branch.due_cuts
        state.fed_back_digest, state.keys_offset, state.prompt_growth = b"", 0, log.prompt_growth()
        self.changes, self._trimmed_for = Changes(has_moved=True), None

        if view := views.unpacked(served, log, state.policy, state.remembered):
            state.view = view
            self.context = self._context(state.policy)
        if view and self.context.fits:
            self._fit()
        else:
            self._rebuild()
        self._note_served()

    def change_policy(self, policy: Policy) -> None:
        if policy != self.state.policy:
            if policy.model_window_tokens != self.state.policy.model_window_tokens:  # another model, presumably
                self.state.limits = Limits()
            self.state.policy = policy
            self._rebuild()

    def change_notes(self, changed: Notes) -> None:
        self.state.notes, self.log.notes = changed, notes.standing(changed)
        self.context = self._context(self.state.policy)
        self._fit()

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
        model = self.state.model(context.policy)
        return Usage(
            history_tokens=self.log.end.history_tokens + self.state.prompt_growth,
            context_tokens=context.tokens,
            memory_tokens=context.memory_tokens,
            pinned_tokens=context.pinned_tokens,
            max_context_tokens=context.policy.max_context_tokens,
            carried_tokens=context.carried_tokens,
            request_tokens=model.request_tokens(context.size),
            model_window_tokens=model.limits.window,
        )

    def _note_served(self) -> None:
        self.state.appended_digest, self.state.appended_size = self.context.digest, self.context.size

    def _decide(self, was_running: bool) -> None:
        """Cuts and adoption. It runs after each message, so that batching changes nothing."""
        state, log, policy = self.state, self.log, self.state.policy
        self._cut(window_cut(log, min(policy.window, self.context.room.tokens // 2), state.last_cut))
        if log.is_between_tasks:
            self._cut(dream_cut(log, policy, state.last_cut))
            if was_running and self._shortens_the_kept_tasks():
                state.view = adoption.rebuilt(log, policy, state.remembered, state.adopt_through)
            if not state.conversation:
                state.view = adoption.between_tasks(state.view, log, policy, state.remembered)
        elif policy.memory_role == MemoryRole.MERGED or views.ends_with_system_prompt(log):
            # A new prompt replaces the old at once, and templates that need MERGED take no system message further down.
            state.view = views.with_pins_leading(state.view, log)

    def _shortens_the_kept_tasks(self) -> bool:
        """Whether the view shortens the kept tasks, so that it is worth rebuilding now that a task has ended."""
        view, log = self.state.view, self.log
        if self.state.conversation and not view.left_out:  # in the proxy, undoing an adoption would never pay
            view = replace(view, checkpoint=Segment(), start=1)
        kept_start = log.kept_start(self.state.policy.keep_tasks)
        # Tasks that cannot all be whole would only be shortened anew after each one, and the provider's cache lost.
        are_far_too_large = log.tokens_from(kept_start) > 2 * self.context.room.tokens
        return view.shortens_from(log.kept_start(1) if are_far_too_large else kept_start)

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
        """If the context overflows, finds the latest message to which a rewind would make it fit.

        A rewind may have to rebuild the view, so a context that once fitted at some point may not fit there again.
        """
        state, log = self.state, self.log
        if not self.context.fits:
            latest = min(state.fits_through, log.last_sequence)
            state.fits_through = last_that_fits(latest, self.context, state.remembered, state.adopt_through)

    def _context(self, policy: Policy) -> Context:
        room = self.state.room(policy)
        return Context(self.log, within_reach(self.state.view, self.log, room), policy, room, self._count)

    def _lay_out_if_it_fits(self) -> None:
        """Lays out the new view, but goes back to the old one if only the old one fits.

        A memory can be larger than the little that it replaces, and no append is there to report the overflow.
        """
        before = self.context
        self._lay_out()
        if before.fits and not self.context.fits:
            self.context, self.state.view = before, before.view
            self._lay_out()

    def _lay_out(self) -> None:
        self.context.room = self.state.room(self.state.policy)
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
