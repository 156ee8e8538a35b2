"""Changes to one session's trees: which runs its new rows go into, and what must be saved about those runs."""

from collections.abc import Sequence

from msgspec import structs

from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Entry
from dreamd_server.core.state import Standing
from dreamd_server.store import branches, conversations, jobs, packing, records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.branches import Branch, Left
from dreamd_server.store.database import Statement
from dreamd_server.store.runs import Path


def prompt_digest(key: str) -> bytes:
    return branches.digest("prompt", key)


class Tree:
    """Updates the record's path, and collects statements until `saving`. After an exception it must be thrown away."""

    def __init__(self, archive: StoredArchive) -> None:
        self.archive, self._record, self._database = archive, archive.record, archive.database
        self._unsaved: list[Statement] = []

    def leave(self, standing: Standing, at: float) -> None:
        """Saves where the log stands, so that it can return. In the middle of a run, that is saved already."""
        record = self._record
        if record.path.stored_through or not standing.log.last_sequence:
            return
        self.add_root()
        left = packing.encode(Left(record.path, standing))
        row = (self.archive.message_runs.tip, standing.log.last_sequence, at, left, standing.due_cuts is not None)
        self._unsaved.append(Statement("leave_branch", [row]))

    def run_end(self, run: int, log_end: int) -> int:
        """The last message of a run on the path of a log that ends at `log_end`."""
        if run == self.archive.message_runs.tip:
            return self._record.path.stored_through or log_end
        return branches.by_run(self.archive, run).last

    def cut_path(self, log_end: int, last_sequence: int, last_checkpoint: int) -> None:
        """Shortens the path of a log that ended at `log_end`."""
        archive, record = self.archive, self._record
        run_end = self.run_end(run := archive.message_runs.holder(last_sequence), log_end)
        prompt = {sequence: holder for sequence, holder in record.path.prompt.items() if sequence <= last_sequence}
        checkpoints = archive.checkpoint_runs.holder(last_checkpoint)
        record.path = Path(run, checkpoints, prompt, run_end if run_end > last_sequence else 0)

    def message_digest(self, parent: int, entry: Entry) -> bytes:
        """Names a run by its first message: by the keys up to it if it was synced, and otherwise by its content."""
        return entry.digest or branches.digest(
            self._record.salt, parent, entry.json, entry.pin, entry.place.phase_before
        )

    def prompt_version(self, sequence: int, key: str) -> Branch | None:
        """The version of that system message with this key. Only a message that has been replaced has versions."""
        if not self._record.branches:
            return None
        found = branches.starting_with(self.archive, [(at, prompt_digest(key)) for at in (sequence, sequence + 1)])
        return next((branch for branch in found if branch.last == sequence), None)

    def add_prompt_version(self, parent: int, entry: Entry, is_first: bool = False, number: int = 0) -> int:
        """Returns the run that holds its text. `parent` is the run with the first version."""
        sequence = entry.sequence
        first = sequence + 1 if is_first else sequence  # the first version stays in `parent`, so its own run is empty
        run = self._add_run(parent, first, prompt_digest(entry.key), self._number(number), sequence)
        if not is_first:
            self._unsaved.append(Statement("insert_message", [packing.entry_row(run, entry, 0)]))
        return parent if is_first else run

    def add_messages(self, entries: Sequence[Entry], number: int = 0, at: float = 0) -> None:
        """Appends to the path. In the middle of a run that starts a branch, which gets `number` or else the next."""
        if not entries:
            return
        archive, first = self.archive, entries[0].sequence
        if self._record.path.stored_through:
            parent = archive.message_runs.tip
            archive.fork_messages(
                self._add_run(parent, first, self.message_digest(parent, entries[0]), self._number(number)), first
            )
        run = self._record.path.messages or self._record.key
        self._unsaved.append(Statement("insert_message", [packing.entry_row(run, entry, at) for entry in entries]))
        if self._record.state.conversation:
            digests = [(entry.digest, entry.sequence) for entry in entries]
            self._unsaved.append(conversations.indexing(self._record, run, digests))

    def add_checkpoints(self, segments: Sequence[Segment], instructions: str = "", may_share: bool = True) -> int:
        """Adds checkpoints, sharing any that another branch has cut alike. Returns the last shared number, or 0."""
        shared = 0
        while shared < len(segments) and self._record.branches and self._joins(segments[shared], may_share):
            shared += 1
        if new := segments[shared:]:
            run, holder = self.archive.checkpoint_runs.tip, self.archive.message_runs.holder
            focus = packing.pack_text(instructions)
            rows = [(run, *structs.astuple(segment), focus, holder(segment.last_sequence)) for segment in new]
            self._unsaved.append(Statement("insert_checkpoint", rows))
        return segments[shared - 1].number if shared else 0

    def reopen(self, from_sequence: int) -> None:
        """Reopens checkpoints on every branch, as each memory is made from the one before. Only the log's are built."""
        self._unsaved += jobs.reopening(branches.checkpoint_runs(self._database, self._record.key), from_sequence)

    def also_save(self, statement: Statement) -> None:
        self._unsaved.append(statement)

    def saving(self) -> list[Statement]:
        record, state = self._record, self._record.state
        next_jobs = None
        if record.branches and state.pending:
            next_jobs = self.archive.checkpoint_runs.spans(state.committed + 1, state.due)[0]
        statements, self._unsaved = [records.saving(record, next_jobs), *self._unsaved], []
        return statements

    def _joins(self, segment: Segment, may_share: bool) -> bool:
        """Takes the path to a stored checkpoint that equals this one, or else to a run that has room for it."""
        archive, number = self.archive, segment.number
        parent = archive.checkpoint_runs.tip
        if not (taken := self._database.read("checkpoint_end", parent, number)):
            return False
        ending = (segment.last_sequence, segment.ends_task, archive.message_runs.holder(segment.last_sequence))
        if may_share and tuple(taken[0]) == ending:
            return True
        digest = branches.digest("checkpoint", parent, *ending)
        stored = branches.by_digest(archive, number, digest) if may_share else None
        archive.fork_checkpoints(stored.run if stored else self._add_run(parent, number, digest), number)
        return stored is not None

    def _number(self, given: int) -> int:
        self.add_root()
        self._record.branches = max(self._record.branches, given) if given else self._record.branches + 1
        return given or self._record.branches

    def add_root(self, number: int = 1) -> None:
        record = self._record
        if not record.branches:
            record.branches = number
            self._unsaved.append(Statement("insert_run", [(record.key, record.key, None, 1, b"", number, False, 0)]))

    def _add_run(self, parent: int, first: int, digest: bytes, number: int | None = None, prompt_at: int = 0) -> int:
        run = records.reserve_key(self._database)
        row = (run, self._record.key, parent, first, digest, number, prompt_at > 0, prompt_at)
        self._unsaved += [records.releasing_key(run), Statement("insert_run", [row])]
        return run
