"""Imports an export: its branches, cuts, checkpoints and views stand as they were. Tokens are counted anew."""

from typing import NamedTuple

from msgspec.structs import astuple, replace

from dreamd_server import limits
from dreamd_server.core import view as views
from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Phase
from dreamd_server.core.incoming import Incoming
from dreamd_server.core.log import Log, LogState, is_prompt_pin
from dreamd_server.core.room import UNLIMITED
from dreamd_server.core.segments import cut_before
from dreamd_server.core.session import Session
from dreamd_server.core.state import Standing
from dreamd_server.core.view import View
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, Role
from dreamd_server.memory.building import is_current
from dreamd_server.memory.protocol import Built
from dreamd_server.sessions.requests import Posted, check_name
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import calls, jobs
from dreamd_server.store.database import Statement
from dreamd_server.store.runs import Path
from dreamd_server.transfer import lines
from dreamd_server.transfer.restored_calls import RestoredCalls
from dreamd_server.transfer.staging import Staging

_LOG = 0
_STATEMENTS_AT_ONCE = 1_000


class _Restored(NamedTuple):
    path: Path
    log: LogState
    last_cut: Segment


class Restoring(Staging):
    """The record's state and path are those of the branch that is being read, until `finish`."""

    def __init__(self, sessions: Sessions, heading: lines.SessionLine) -> None:
        super().__init__(sessions, heading)
        assert heading.standing
        self._standing = heading.standing
        self._log = Log(self._state.log, DIALECTS[self._state.format], self._archive)
        self._branch: lines.BranchLine | None = None  # None for the log
        self._restored: dict[int, _Restored] = {}
        self._prompts: dict[int, tuple[int, int, int]] = {}  # by branch: the sequence, its run, and the text's run
        self._calls: RestoredCalls | None = None  # None until the first call's line
        # Set by a damaged message, or one that an older dreamd stored: rounds may then start elsewhere than they did.
        self._may_differ = False
        self._lacks_a_memory = False
        if heading.branch:
            self._tree.add_root(heading.branch)

    def finish(self) -> None:
        super().finish()
        if self._calls:
            self._save(self._calls.statements())
        else:
            self._end_branch()
        state, standing = self._state, self._standing
        self.record.path, state.log, state.last_cut = self._restored[_LOG]
        state.count_built(self._archive, state.last_cut.number)
        log = Log(state.log, self._log.dialect, self._archive)
        view = views.matched(standing.view, log, state.remembered)
        if not (view or self._may_differ or self._lacks_a_memory):
            raise InvalidInput("the view in the export's first line does not fit its messages and checkpoints")
        state.view, state.fits_through = view or View(), standing.fits_through
        state.adopt_through = max(standing.adopt_through, 0 if view else standing.view.checkpoint.last_sequence)
        state.appended_digest, state.fed_back_digest = standing.appended_digest, standing.fed_back_digest
        state.keys_offset, state.prompt_growth = standing.keys_offset, log.prompt_growth()
        state.gauge, state.limits = standing.gauge, standing.limits
        gauge = state.gauge
        steps = (*astuple(gauge.text), *astuple(gauge.media), gauge.size.text_tokens)
        figures = (*gauge.size, gauge.reported, gauge.unmeasured, gauge.doubted, *steps, *astuple(state.limits))
        if not all(0 <= figure < UNLIMITED for figure in figures):
            raise InvalidInput("the provider's figures in the export's first line are out of range")
        Session(state, self._archive, self._count)  # lays out the context, for its usage

    def _add_messages(self, batch: list[tuple[lines.MessageLine, Incoming]]) -> None:
        entries = []
        for line, message in batch:
            check_name("a key", line.key, limits.KEY_BYTES, may_be_empty=True)
            self._state.log.phase = Phase[line.phase_before.upper()]
            self._may_differ |= line.damaged or line.created_at is None
            # The proxy's flag is borrowed here, because it makes the log accept a result whose call it lacks.
            self._state.log.gives_handles = line.is_late or self._may_differ
            try:
                entry = self._log.add(replace(message, digest=line.digest), line.basis, False, line.view_before)
            except InvalidInput as error:
                raise error.said_of(f"message {line.sequence}") from None
            entries.append(replace(entry, at=line.created_at or 0))
        self._state.log.gives_handles = False
        self._tree.add_messages(entries, self._branch.branch if self._branch else 0)
        self._save()
        self._log.keep_at_hand(self._log.last_sequence, ())

    def _add_other(self, line: lines.Line) -> None:
        if isinstance(line, lines.CallLine):
            self._add_call(line)
        elif self._calls:
            raise InvalidInput("the export's calls must come last")
        elif isinstance(line, lines.CheckpointLine):
            self._add_checkpoint(line)
        elif isinstance(line, lines.PromptLine):
            self._add_prompt(line)
        elif isinstance(line, lines.BranchLine):
            self._end_branch()
            self._begin_branch(line)

    def _add_call(self, line: lines.CallLine) -> None:
        if not self._calls:
            self._end_branch()
            self._calls = RestoredCalls(self.record)
        path = calls.GONE
        if line.branch is not None:
            on = self._restored.get(line.branch)
            versions = {at: self._prompts.get(branch, (0, 0, 0)) for at, branch in line.prompt.items()}
            if not (on and 0 < line.call.last_sequence <= on.log.last_sequence) or any(
                at != sequence for at, (sequence, _, _) in versions.items()
            ):
                raise InvalidInput(f"call {line.call.number} has messages that the lines before it lack")
            run = self._archive.along(on.path).message_runs.holder(line.call.last_sequence)
            path = Path(run, on.path.checkpoints, {at: holder for at, (_, _, holder) in versions.items()})
        if self._calls.add(line, path) >= _STATEMENTS_AT_ONCE:
            self._save(self._calls.statements())

    def _begin_branch(self, line: lines.BranchLine) -> None:
        record, state, fork = self.record, self._state, line.first_sequence - 1
        unfit = InvalidInput(f"branch {line.branch} does not follow from the lines before it")
        parent, source = self._restored.get(line.parent), self._restored.get(line.checkpoints_from)
        if not (parent and source and self._is_free(line.branch) and line.shared_checkpoints <= source.last_cut.number):
            raise unfit
        end = parent.log.last_sequence
        if line.branch == self._heading.branch:  # it goes on where the log ends
            is_placed = len(self._restored) == 1 and fork == end
        else:
            is_placed = 0 <= fork <= end and fork < (parent.path.stored_through or end)
        if not is_placed:
            raise unfit

        self._branch, state.log = line, parent.log.copy()
        record.path = Path(parent.path.messages, source.path.checkpoints, {}, parent.path.stored_through)
        self._log = Log(state.log, self._log.dialect, self._archive)
        self._log.rewind(fork)
        self._tree.cut_path(end, fork, line.shared_checkpoints)
        shared = range(1, line.shared_checkpoints + 1)
        state.last_cut = self._archive.segments(shared[-1:])[0] if shared else Segment()
        state.count_built(self._archive, state.last_cut.number)
        source_runs = self._archive.along(source.path).message_runs
        if state.last_cut.last_sequence > min(fork, source_runs.shared_with(self._archive.message_runs)):
            raise unfit

    def _end_branch(self) -> None:
        record, state, line = self.record, self._state, self._branch
        about = line or self._standing
        if line and state.log.last_sequence < max(line.first_sequence, state.last_cut.last_sequence + 1):
            raise InvalidInput(f"branch {line.branch} lacks its messages")
        state.log.phase = Phase[about.phase.upper()]
        record.path = replace(record.path, prompt=dict(map(self._prompt_in_use, about.prompt.items())))
        if record.branches:
            view, left_at = (line.view, line.updated_at) if line else (b"", 0)
            self._tree.leave(
                Standing(state.log, state.last_cut, view, about.adopt_through, about.appended_digest), left_at
            )
            self._save()
        self._restored[line.branch if line else _LOG] = _Restored(record.path, state.log, state.last_cut)
        if line and line.branch == self._heading.branch:
            log = self._restored[_LOG]
            self._restored[_LOG] = log._replace(path=replace(log.path, stored_through=state.log.last_sequence))

    def _is_free(self, number: int) -> bool:
        return bool(number and self.record.branches) and number not in self._restored and number not in self._prompts

    def _add_prompt(self, line: lines.PromptLine) -> None:
        check_name("a key", line.key, limits.KEY_BYTES)
        is_free = self._is_free(line.branch) and line.branch not in (
            self._heading.branch,
            self._branch and self._branch.branch,
        )
        entry = self._log.whole(self._log[line.sequence]) if 1 <= line.sequence <= self._log.last_sequence else None
        message = self._read(line.sequence, Posted(line.json)) if line.json else None
        if not (is_free and entry and is_prompt_pin(entry.pin)) or (message and message.facts.role is not Role.SYSTEM):
            raise InvalidInput(f"branch {line.branch} is no version of a system prompt in the lines before it")
        if message:
            entry = replace(entry, json=message.json, facts=message.facts, key=line.key)
        parent = self._archive.message_runs.holder(line.sequence)
        holder = self._tree.add_prompt_version(parent, entry, is_first=not message, number=line.branch)
        self._prompts[line.branch] = (line.sequence, parent, holder)
        self._save()

    def _prompt_in_use(self, choice: tuple[int, int]) -> tuple[int, int]:
        sequence, branch = choice
        at, parent, holder = self._prompts.get(branch, (0, 0, 0))
        if not (0 < at == sequence <= self._log.last_sequence and parent == self._archive.message_runs.holder(at)):
            raise InvalidInput(f"the system prompt of branch {branch} is used where the export lacks it")
        return sequence, holder

    def _add_checkpoint(self, line: lines.CheckpointLine) -> None:
        state, after = self._state, line.last_sequence + 1
        self._lacks_a_memory |= line.lost_its_memory
        if self._may_differ and 1 < after <= self._log.last_sequence:
            start = self._log.place(after).round
            after = start if cut_before(start, self._log, state.last_cut) else self._next_round(after)
        segment = cut_before(after, self._log, state.last_cut) if self._log.starts_round(after) else None
        if not segment or (line.committed and state.remembered < state.last_cut.number):
            raise InvalidInput(f"checkpoint {state.last_cut.number + 1} does not follow from the lines before it")
        state.last_cut = segment
        self._tree.add_checkpoints([segment], line.instructions, may_share=False)
        run = self._archive.checkpoint_runs.tip
        more = [jobs.restoring_scrap(run, segment, -n, *astuple(scrap)) for n, scrap in enumerate(line.scraps, 1)]
        if line.committed:
            more += self._restoring_commit(run, segment, line.created_at, line.committed)
        self._save(more)

    def _carried_through(self, segment: Segment) -> int:
        return self._log.last_sequence if self._may_differ else segment.last_sequence

    def _next_round(self, sequence: int) -> int:
        return next(filter(self._log.starts_round, range(sequence, self._log.last_sequence + 1)), 0)

    def _restoring_commit(
        self, run: int, segment: Segment, created_at: float, done: lines.Committed
    ) -> list[Statement]:
        for carried in done.memory.carried:
            if not (
                0 <= carried.stored_in <= segment.number and 1 <= carried.sequence <= self._carried_through(segment)
            ):
                raise InvalidInput(f"checkpoint {segment.number} carries something that the lines before it lack")
        state, built = self._state, Built(done.memory, done.memory_tokens, b"", done.notes)
        statements = [
            jobs.remembering(segment, done.memory, done.merge_state, self._archive),
            jobs.restoring_commit(run, segment, created_at, done.at, built, done.summarizer, done.error, done.failure),
        ]
        state.committed_through = segment.last_sequence
        is_outdated = done.merge_state is not None and not is_current(done.merge_state)
        if done.is_reopened or state.reopened_through or is_outdated:
            state.reopened_through = segment.number
            return [*statements, *jobs.reopening([run], segment.last_sequence)]
        state.committed = segment.number
        return statements
