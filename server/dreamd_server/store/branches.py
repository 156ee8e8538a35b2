"""Finds a session's branches: its runs of messages, and the versions of its system prompt."""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec import Struct

from dreamd_server.core.state import Standing
from dreamd_server.errors import NotFound
from dreamd_server.store import packing
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Database, Row, StaleRead
from dreamd_server.store.runs import Path, Span


class Left(Struct, frozen=True, array_like=True):
    """A branch as it was when the log left it."""

    path: Path
    standing: Standing


_decode_left = msgspec.msgpack.Decoder(Left).decode


class Branch(NamedTuple):
    """A row of dreamd_runs. While the log ends where the run does, `last`, `left_at` and `standing` are out of date."""

    run: int
    parent: int | None
    first: int
    last: int
    number: int
    is_prompt: bool  # it is one version of the message `last`, which is part of a synced system prompt
    left_at: float
    standing: bytes | None

    @property
    def left(self) -> Left:
        if not self.standing:  # it has become the log since the session's row was read
            raise StaleRead
        return _decode_left(self.standing)

    @property
    def prompt_holder(self) -> int:
        """The run with this version's text. The first version stays where it was stored, and its own run is empty."""
        return self.run if self.first <= self.last else self.parent or 0

    @property
    def path(self) -> Path:
        return Path(self.parent or 0, prompt={self.last: self.prompt_holder}) if self.is_prompt else self.left.path


class SideBranch(NamedTuple):
    branch: Branch
    first_sequence: int  # its first message that the log lacks


def digest(*identity: object) -> bytes:
    """Names the first row of a run, so that the same row is found and not stored again."""
    return sha256(packing.encode(identity)).digest()[:16]


def by_run(archive: StoredArchive, run: int) -> Branch:
    if not (branch := _first(archive.database.read("branch_by_key", run))):
        raise StaleRead
    return branch


def by_digest(archive: StoredArchive, first: int, digest: bytes) -> Branch | None:
    return _first(archive.database.read("run_by_digest", archive.record.key, first, digest))


def by_number(archive: StoredArchive, number: int) -> Branch | None:
    """The branch with that number, or None if the log is on it."""
    record = archive.record
    if not (branch := _first(archive.database.read("branch_by_number", record.key, number))):
        raise NotFound(f"session {record.id!r} has no branch {number}")
    return None if _is_log(branch, archive) else branch


def along(archive: StoredArchive, number: int) -> tuple[StoredArchive, int]:
    """The archive of that branch, or of the log for 0, and its last message."""
    if branch := by_number(archive, number) if number else None:
        return archive.along(branch.path), branch.last
    return archive, archive.record.state.log.last_sequence


def message_spans(database: Database, session_key: int) -> list[Span]:
    """Every run of messages, whole. Some are empty."""
    others = database.read("runs", session_key)
    runs = [(session_key, 1), *((run, first) for run, first, holds_checkpoints in others if not holds_checkpoints)]
    lasts = database.read_each("last_sequence", [(run,) for run, _ in runs])
    return [Span(run, first, last) for (run, first), (last,) in zip(runs, lasts, strict=True)]


def checkpoint_runs(database: Database, session_key: int) -> list[int]:
    """The keys of the session's runs of checkpoints, parents first."""
    others = (run for run, _, holds_checkpoints in database.read("runs", session_key) if holds_checkpoints)
    return [session_key, *sorted(others)]


def starts(archive: StoredArchive, first: int, last: int) -> list[int]:
    """The positions in that range at which some run starts."""
    return [start for (start,) in archive.database.read("run_starts", archive.record.key, first, last)]


def starting_with(archive: StoredArchive, digests: Iterable[tuple[int, bytes]]) -> list[Branch]:
    """The branches whose first message has one of these pairs of sequence and digest."""
    rows = archive.database.read_each("run_by_digest", [(archive.record.key, *pair) for pair in digests])
    return [Branch(*row) for row in rows]


def every(archive: StoredArchive) -> list[Branch]:
    """All branches by number, the log's own included. Any that is newer than the record is left out."""
    record = archive.record
    found = (Branch(*row) for row in archive.database.read("branches", record.key)) if record.branches else ()
    return [branch for branch in found if branch.number <= record.branches]


def set_aside(archive: StoredArchive) -> list[SideBranch]:
    """The branches that the log is not on, by number."""
    record, branches = archive.record, every(archive)
    end = record.state.log.last_sequence
    shared = {record.key: 0} | {span.run: span.last for span in archive.message_runs.spans(1, end)}
    for branch in sorted(branches):  # parents first
        if branch.parent and branch.run not in shared:
            shared[branch.run] = min(shared[branch.parent], branch.first - 1)

    found = []
    for branch in branches:
        if not branch.is_prompt:
            if not _is_log(branch, archive):
                found.append(SideBranch(branch, shared[branch.run] + 1))
        elif branch.last > end or archive.spans(branch.last, branch.last)[0].run != branch.prompt_holder:
            found.append(SideBranch(branch, min(shared[branch.run] + 1, branch.last)))
    return found


def _is_log(branch: Branch, archive: StoredArchive) -> bool:
    return branch.run == archive.message_runs.tip and not archive.record.path.stored_through


def _first(rows: Iterable[Row]) -> Branch | None:
    return next((Branch(*row) for row in rows), None)
