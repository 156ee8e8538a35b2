"""Writes a session as it stood at one moment, a page at a time, while it stays in use.

The log comes first and whole. Each branch follows with only what nothing before it has.
"""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import json, structs

from dreamd_server import limits
from dreamd_server.core.entry import Entry
from dreamd_server.errors import MovedOn
from dreamd_server.sessions.browsing import browse
from dreamd_server.sessions.history import past
from dreamd_server.sessions.matching import StoredDigests
from dreamd_server.store import branches, calls, damage, records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.branches import Branch, SideBranch
from dreamd_server.store.calls import StoredCall
from dreamd_server.store.database import Database, StaleRead
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Span
from dreamd_server.transfer import lines

_LOG = 0
_MOST_COMMIT_BYTES = limits.IMPORT_PART_BYTES // 3  # before the last escaping


def export(database: Database, tenant: str, session_id: str) -> Iterator[lines.Line]:
    """The session's lines. Rows never move, so only a delete or a redaction can disturb it once it has begun."""
    session, end = browse(database, tenant, session_id, _Export), lines.EndLine(messages=0)
    try:
        for line in session.all_lines():
            end.count(line)
            yield line
        if (latest := session.latest()).key != session.key:
            raise StaleRead
        if latest.state.redactions != session.redactions:
            raise MovedOn(f"session {session_id!r} was redacted during its export; discard this one, and export again")
    except StaleRead:
        raise MovedOn(f"session {session_id!r} was deleted during its export") from None
    end.damaged = [damage.name(session_id, *each) for each in dict.fromkeys(session.damaged)]
    yield end


class _Export:
    def __init__(self, record: Record, archive: StoredArchive) -> None:
        self.key, self.redactions, self._archive = record.key, record.state.redactions, archive.salvaging()
        assert self._archive.salvaged is not None
        self.damaged = self._archive.salvaged
        every, self._set_aside = branches.every(archive), branches.set_aside(archive)
        if record.branches and self.latest().state.epoch != record.state.epoch:
            raise StaleRead
        self._numbers = {branch.run: branch.number for branch in every}
        self._prompts: defaultdict[int, dict[int, Branch]] = defaultdict(dict)  # by sequence, then by holder
        for version in (branch for branch in every if branch.is_prompt):
            self._prompts[version.last][version.prompt_holder] = version
        self._written: dict[int, tuple[int, int]] = {}  # by run: its last checkpoint so far, and whose that is
        self._committed: dict[int, int] = {}  # by branch: how many of its checkpoints were written as committed

    def latest(self) -> Record:
        record = self._archive.record
        if not (found := records.find(self._archive.database, record.tenant, record.id)):
            raise StaleRead
        return found

    def all_lines(self) -> Iterator[lines.Line]:
        archive, state = self._archive, self._archive.record.state
        aside = [each for each in self._set_aside if not each.branch.is_prompt]
        tip = archive.message_runs.tip
        yield self._heading()
        yield from self._messages(archive, 1, state.log.last_sequence)
        yield from self._checkpoints(archive, _LOG, _LOG, 0, state.last_cut.number)
        # What goes on where the log ends comes first, and parents before their children.
        for each in sorted(aside, key=lambda each: (each.branch.run != tip, each.branch.run)):
            archive = archive.along(each.branch.path)
            yield from self._branch(archive, each)
        yield from map(self._call, calls.every(archive.database, self.key, state.account.calls))

    def _call(self, stored: StoredCall) -> lines.CallLine:
        record, scene = self._archive.record, stored.scene
        usual = structs.asdict(record.state.policy)
        line = lines.CallLine(
            call=stored.call,
            view=scene.view,
            policy={name: value for name, value in structs.asdict(scene.whole_policy).items() if value != usual[name]},
            branch=past.branch_of(stored, record, self._archive),
            gives_handles=scene.gives_handles,
            names_recall=scene.names_recall,
        )
        if line.branch is not None:
            line.prompt = self._prompt(self._archive.along(scene.path), stored.call.last_sequence)
        if stored.billed:
            line.bill, line.model, line.is_long_lived = stored.billed
        return line

    def _heading(self) -> lines.SessionLine:
        record, state = self._archive.record, self._archive.record.state
        return lines.SessionLine(
            version=lines.VERSION,
            session_id=record.id,
            format=lines.word(state.format),
            is_typed=state.is_typed,
            policy=structs.asdict(state.policy),
            labels=record.labels,
            notes=state.notes,
            is_redacted=state.redactions > 0,
            created_at=record.created_at,
            updated_at=record.updated_at,
            branch=self._numbers.get(self._archive.message_runs.tip, 0),
            standing=lines.Standing(
                lines.word(state.log.phase),
                state.view,
                state.adopt_through,
                state.appended_digest,
                state.fits_through,
                state.fed_back_digest,
                state.keys_offset,
                self._prompt(self._archive, state.log.last_sequence),
                state.gauge,
                state.limits,
            ),
        )

    def _branch(self, archive: StoredArchive, found: SideBranch) -> Iterator[lines.Line]:
        branch, standing = found.branch, found.branch.left.standing
        first = max(branch.first, found.first_sequence)
        source, shared = self._shared_checkpoints(archive, standing.last_cut.number)
        yield lines.BranchLine(
            branch=branch.number,
            parent=_LOG if first == found.first_sequence else self._numbers[branch.parent or 0],
            first_sequence=first,
            updated_at=branch.left_at,
            phase=lines.word(standing.log.phase),
            checkpoints_from=source,
            shared_checkpoints=shared,
            view=standing.view,
            adopt_through=standing.adopt_through,
            appended_digest=standing.appended_digest,
            prompt=self._prompt(archive, branch.last),
        )
        yield from self._messages(archive, first, branch.last)
        yield from self._checkpoints(archive, branch.number, source, shared, standing.last_cut.number)

    def _messages(self, archive: StoredArchive, first: int, last: int) -> Iterator[lines.Line]:
        known = len(self.damaged)
        for page in archive.pages(first, last):
            damaged, known = set(self.damaged[known:]), len(self.damaged)
            for entry in page:
                if entry.sequence == first > 1 and entry.key and not entry.digest:  # a sync finds a branch by this
                    entry = structs.replace(entry, digest=StoredDigests(archive, first).digest(first))
                yield _message(entry, ("message", entry.sequence) in damaged)
        for sequence in sorted(sequence for sequence in self._prompts if first <= sequence <= last):
            in_use, parent = archive.spans(sequence, sequence)[0].run, archive.message_runs.holder(sequence)
            for holder, version in self._prompts[sequence].items():
                if version.parent == parent:
                    ((_, entry),) = archive.scan([Span(holder, sequence, sequence)])
                    text = "" if holder == in_use else entry.json
                    yield lines.PromptLine(branch=version.number, sequence=sequence, key=entry.key, json=text)

    def _prompt(self, archive: StoredArchive, last_sequence: int) -> dict[int, int]:
        holders = ((at, archive.spans(at, at)[0].run) for at in sorted(self._prompts) if at <= last_sequence)
        return {at: self._prompts[at][run].number for at, run in holders if run in self._prompts[at]}

    def _shared_checkpoints(self, archive: StoredArchive, count: int) -> tuple[int, int]:
        """The branch, among those written so far, that shares the most of these checkpoints, and how many."""
        for span in reversed(archive.checkpoint_runs.spans(1, count)):
            if span.run in self._written:
                last, branch = self._written[span.run]
                return branch, min(last, span.last)
        return _LOG, 0

    def _checkpoints(
        self, archive: StoredArchive, branch: int, source: int, shared: int, count: int
    ) -> Iterator[lines.Line]:
        committed = min(self._committed.get(source, 0), shared)
        for number in range(shared + 1, count + 1):
            # One that is committed meanwhile must not follow one that was written as pending.
            line = _checkpoint(archive, number, may_be_committed=committed == number - 1)
            committed += line.committed is not None
            self._written[archive.checkpoint_runs.holder(number)] = (number, branch)
            yield line
        self._committed[branch] = committed


def _message(entry: Entry, is_damaged: bool) -> lines.MessageLine:
    return lines.MessageLine(
        sequence=entry.sequence,
        json=entry.json,
        pin=entry.pin,
        key=entry.key,
        phase_before=lines.word(entry.place.phase_before),
        basis=entry.basis,
        digest=entry.digest,
        view_before=entry.view_before,
        created_at=entry.at or None,
        is_late=any(output.is_late for output in entry.facts.outputs),
        damaged=is_damaged,
    )


def _checkpoint(archive: StoredArchive, number: int, may_be_committed: bool) -> lines.CheckpointLine:
    if not (found := archive.checkpoints(range(number, number + 1))):
        raise StaleRead
    *scraps, stored = found
    line = lines.CheckpointLine(
        last_sequence=stored.segment.last_sequence,
        created_at=stored.created_at,
        instructions=stored.instructions,
        scraps=[lines.Scrap(scrap.created_at, scrap.summarizer, scrap.error) for scrap in scraps],
    )
    if may_be_committed and stored.committed_at:
        about = (stored.committed_at, stored.notes, stored.summarizer, stored.fallback, stored.memory_tokens)
        memory = archive.memory(number)
        is_sound = ("checkpoint", number) not in (archive.salvaged or ())
        done = lines.Committed(*about, memory, archive.merge_state(number), stored.failure, stored.is_reopened)
        line.committed = done if is_sound and len(json.encode(done)) <= _MOST_COMMIT_BYTES else None
        line.lost_its_memory = not line.committed
    return line
