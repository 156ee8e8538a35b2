"""Takes the log to another place in its session's tree. What it leaves behind is set aside."""

import time
from collections.abc import Iterator, Sequence
from copy import copy, deepcopy

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.batches import Batch
from dreamd_server.core.entry import Entry, Phase
from dreamd_server.core.incoming import Count, Incoming
from dreamd_server.core.session import Session
from dreamd_server.core.state import Standing
from dreamd_server.errors import InvalidInput
from dreamd_server.sessions.cache import Held
from dreamd_server.store import branches
from dreamd_server.store.branches import Branch
from dreamd_server.store.runs import Path, Span


class Destination(Struct, frozen=True):
    """A branch, up to one of its messages."""

    path: Path
    standing: Standing
    last_sequence: int

    def with_prompt(self, sequence: int, run: int) -> "Destination":
        return replace(self, path=replace(self.path, prompt={**self.path.prompt, sequence: run}))


def on_log(held: Held, last_sequence: int) -> Destination:
    return Destination(held.record.path, held.session.standing(), last_sequence)


def on_branch(branch: Branch, last_sequence: int) -> Destination:
    left = branch.left
    return Destination(left.path, left.standing, last_sequence)


def for_rewind(held: Held, number: int, last_sequence: int) -> Destination:
    """Where a rewind leads: to that message of branch `number`, or of the log if `number` is 0.

    On a branch, a `last_sequence` of 0 stands for its end. A branch that holds only a replaced system prompt has no end
    of its own, so the log keeps its messages.
    """
    branch = branches.by_number(held.archive, number) if number else None
    if branch and branch.is_prompt and not last_sequence and branch.last <= shared_with_log(held, branch.path):
        return on_log(held, held.session.log.last_sequence).with_prompt(branch.last, branch.prompt_holder)
    end = branch.last if branch else held.session.log.last_sequence
    if not 0 <= last_sequence <= end:
        what = f"branch {number}" if number else "the log"
        raise InvalidInput(f"cannot rewind to {last_sequence}: {what} runs from 0 to {end}")
    last_sequence = last_sequence or (end if number else 0)
    if not branch:
        return on_log(held, last_sequence)
    path = branch.path
    if last_sequence <= shared_with_log(held, path):
        found = on_log(held, last_sequence)
    else:
        found = on_branch(branches.by_run(held.archive, path.messages or held.record.key), last_sequence)
    return replace(found, path=replace(found.path, prompt=path.prompt))


def shared_with_log(held: Held, path: Path) -> int:
    """The log's last message that lies on that path, or further along its last run."""
    if path.messages == held.record.path.messages:
        return held.session.log.last_sequence
    shared = held.archive.message_runs.shared_with(held.archive.along(path).message_runs)
    return min(shared, held.session.log.last_sequence)


def move(
    held: Held, to: Destination, new_prompt: Sequence[tuple[int, Incoming]] = (), phase: Phase | None = None
) -> int:
    """Takes the log to that destination. Returns the sequence through which the old log is kept.

    `new_prompt` has system messages to put in place of those at the given sequences.
    """
    record, session, tree = held.record, held.session, held.tree
    shared, branch_end = shared_with_log(held, to.path), to.standing.log.last_sequence
    if min(shared, to.last_sequence) < session.log.last_sequence:
        tree.leave(session.standing(), time.time())

    at_hand = {
        sequence: entry for sequence, entry in session.log.at_hand.items() if sequence <= min(shared, branch_end)
    }
    for sequence, _ in record.path.prompt.items() ^ to.path.prompt.items():
        at_hand.pop(sequence, None)
    if new_prompt:
        to = _with_new_prompt(held, to, new_prompt, at_hand)
    record.path = to.path
    session.go_to(to.standing, to.last_sequence, at_hand.values(), phase)
    tree.cut_path(branch_end, to.last_sequence, record.state.last_cut.number - len(session.changes.segments))
    return min(shared, to.last_sequence)


def trial(held: Held, to: Destination, count: Count) -> Session:
    """A throwaway copy of the session, moved to that destination. Nothing of it is saved."""
    archive = held.archive.along(held.record.path)
    archive.record.state = deepcopy(held.record.state)
    session = Session(archive.record.state, archive, count, held.session.log.at_hand.values())
    archive.record.path = to.path
    session.go_to(to.standing, to.last_sequence, ())
    return session


def retrace(held: Held, batch: Batch) -> Batch:
    """After a rewind, takes the log along the branch that these messages repeat. Returns the rest of the batch."""
    if not held.record.path.stored_through:
        return batch
    log = held.session.log.as_of(held.session.log.last_sequence)
    run, trial = held.archive.message_runs.tip, copy(batch)
    stored = _stored_after(held, run, log.last_sequence, held.record.path.stored_through)
    reached, phase = 0, log.state.phase
    while entry := trial.add_next(log):
        if not _is_same(entry, next(stored, None)):
            if not (fork := branches.by_digest(held.archive, entry.sequence, held.tree.message_digest(run, entry))):
                break
            run, stored = fork.run, _stored_after(held, fork.run, entry.sequence, fork.last)
        batch, reached, phase = copy(trial), entry.sequence, log.state.phase
    else:
        trial.finish(log)
        phase = log.state.phase
    if reached:
        move(held, on_branch(branches.by_run(held.archive, run), reached), phase=phase)
    return batch


def _stored_after(held: Held, run: int, sequence: int, run_end: int) -> Iterator[Entry]:
    """The run's messages after that one. Pages start small, since most appends after a rewind differ at once."""
    size = 1
    while sequence < run_end:
        yield from (entry for _, entry in held.archive.scan([Span(run, sequence + 1, min(sequence + size, run_end))]))
        sequence, size = sequence + size, size * 4


def _is_same(entry: Entry, stored: Entry | None) -> bool:
    def identity(of: Entry) -> tuple[object, ...]:
        return of.json, of.pin, of.key, of.place.phase_before

    return stored is not None and identity(entry) == identity(stored)


def _with_new_prompt(
    held: Held, to: Destination, new_prompt: Sequence[tuple[int, Incoming]], at_hand: dict[int, Entry]
) -> Destination:
    """Puts the whole prompt at hand, since the archive cannot read the new versions until they are saved."""
    archive, tree = held.archive.along(to.path), held.tree
    at_hand |= {entry.sequence: entry for entry in archive.entries(1, new_prompt[-1][0])}
    for sequence, message in new_prompt:
        old, parent = at_hand[sequence], archive.message_runs.holder(sequence)
        if not tree.prompt_version(sequence, old.key):
            tree.add_prompt_version(parent, old, is_first=True)
        new = at_hand[sequence] = replace(old, json=message.json, facts=message.facts, key=message.key)
        to = to.with_prompt(sequence, tree.add_prompt_version(parent, new))
    return to
