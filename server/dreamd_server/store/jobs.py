"""Pending checkpoints as a queue of leased jobs. A lease's token fences everything that its holder writes."""

import secrets
from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import Struct

from dreamd_server.core.archive import Segment
from dreamd_server.core.memory_text import Memory
from dreamd_server.memory.protocol import Built
from dreamd_server.store import damage, packing, pruning
from dreamd_server.store.archive import StoredArchive, row_segment
from dreamd_server.store.database import Database, Row, Statement, WriteConflict
from dreamd_server.store.records import DEFAULT_TENANT

_DRAFTED_AHEAD = 16  # how many checkpoints past a session's last commit may be drafted
_FEW_TENANTS = 16  # more are first narrowed to those with work: `claim_job` scans their list per job, blocking writes


class JobState(StrEnum):
    """What a pending checkpoint needs next. All but a draft wait for the checkpoint before, and end in a commit."""

    DRAFT = auto()  # notes from the model
    BUILD = auto()  # its memory, for which the model may be asked to condense old notes
    CONDENSE = auto()  # its memory, once it is known that the model must condense old notes
    BUILD_WITHOUT_MODEL = auto()  # its memory, if there is no model, no time to wait for it, or this is a rebuild


class ModelState(StrEnum):
    READY = auto()
    RESTING = auto()  # after an outage
    ABSENT = auto()


class LeaseLost(Exception):
    """The job is no longer its holder's: the lease ran out, or a delete or a rebuild ended it."""


class SetAside(Exception):
    """The job's checkpoint is no longer on the log. It waits there, with any draft, in case the log comes back."""


class Job(Struct):
    segment: Segment
    lease: bytes
    state: JobState
    instructions: str
    notes: str | None  # the model's draft, once there is one
    was_abandoned: bool  # by its previous holder
    session_key: int
    tenant: str
    session_id: str
    run: int  # that holds its row
    age_seconds: float
    summarizer: str
    fallback: str  # why the notes are not the model's; stored as `error`
    failure: str  # what went wrong in the latest attempt
    failures: int  # attempts in a row that were put off; each doubles the wait
    rejections: int  # attempts that were scrapped
    crashes: int  # builds that broke off for a reason other than the store or the model

    @property
    def fence(self) -> tuple[int, int, bytes]:
        return self.run, self.segment.number, self.lease


def claim(
    database: Database, lease_seconds: float, model: ModelState, tenants: Sequence[str] = (DEFAULT_TENANT,)
) -> Job | None:
    """Leases the most urgent job of the first tenant that has one due. Its query alone decides what is due."""
    if len(tenants) > _FEW_TENANTS:
        with_work = {tenant for (tenant,) in database.read("tenants_with_work")}
        tenants = [tenant for tenant in tenants if tenant in with_work]
    lease = secrets.token_bytes(16)
    arguments = (
        lease,
        lease_seconds,
        model.value,
        _DRAFTED_AHEAD if model is ModelState.READY else 1,
        _spaced(tenants),
    )
    for row in database.write([Statement("claim_job", [arguments])], durable=False):
        state, instructions, notes, was_abandoned, run, *plain_columns = row[6:]
        texts = _text(database, run, row[0], instructions) or "", _text(database, run, row[0], notes)
        key, tenant, id = next(iter(database.read("session_of_run", run)), (0, "", ""))  # it may just have been erased
        rest: Row = [bool(was_abandoned), key, tenant, id or "", run, *plain_columns]
        return Job(row_segment(row), lease, JobState(state), *texts, *rest)
    return None


def _spaced(tenants: Iterable[str]) -> str:
    return f" {' '.join(tenants)} "


def _text(database: Database, run: int, number: int, packed: bytes | None) -> str | None:
    """Unpacks a job's notes or instructions. Damaged ones give None, and the job goes on without them."""
    try:
        return None if packed is None else packing.unpack_text(packed)
    except packing.Corrupt:
        damage.report_in_run(database, run, "checkpoint", number)
        return None


def check_lease(database: Database, job: Job) -> None:
    if not database.read("lease", *job.fence):
        raise LeaseLost


def check_on_log(job: Job, archive: StoredArchive) -> None:
    number = job.segment.number
    if number > archive.record.state.last_cut.number or archive.checkpoint_runs.holder(number) != job.run:
        raise SetAside


def renew(database: Database, jobs: Iterable[Job], lease_seconds: float) -> None:
    for job in jobs:
        database.write([Statement("renew_lease", [(*job.fence, lease_seconds)])], durable=False)


def scrap_abandoned_attempt(database: Database, job: Job) -> None:
    scrap = _scrapping(job, 0, "", "abandoned: its server stopped, or its lease ran out")
    _write_as_holder(database, Statement("confirm_lease", [job.fence], must_match=True), scrap)


def release(database: Database, job: Job, delay_seconds: float = 0) -> None:
    """Stores the job as it now stands, and gives it back to the queue."""
    _write_as_holder(database, _releasing(job, delay_seconds))


def release_rejected(database: Database, job: Job, summarizer: str, delay_seconds: float = 0) -> None:
    _write_as_holder(database, _releasing(job, delay_seconds), _scrapping(job, job.rejections, summarizer, job.failure))


def _write_as_holder(database: Database, *statements: Statement) -> None:
    try:
        database.write(statements, durable=False)
    except WriteConflict:
        raise LeaseLost from None


def _scrapping(job: Job, attempt: int, summarizer: str, error: str) -> Statement:
    return Statement("insert_scrap", [(job.run, job.segment.number, attempt, summarizer, error)])


def _releasing(job: Job, delay_seconds: float) -> Statement:
    notes = None if job.notes is None else packing.pack_text(job.notes)
    texts, counts = (job.summarizer, job.fallback, job.failure), (job.failures, job.rejections, job.crashes)
    row = (*job.fence, job.state.value, notes, *texts, *counts, delay_seconds)
    return Statement("release_job", [row], must_match=True)


def committing(job: Job, built: Built, archive: StoredArchive) -> list[Statement]:
    row = (*job.fence, packing.pack_text(built.notes), job.summarizer, job.fallback, job.failure, built.tokens)
    memory = remembering(job.segment, built.memory, built.merge_state, archive)
    return [Statement("commit_job", [row], must_match=True), memory, pruning.merge_state_behind(job.segment, archive)]


def remembering(segment: Segment, memory: Memory, merge_state: bytes | None, archive: StoredArchive) -> Statement:
    """Stores a checkpoint's memory in place of any that it had."""
    run = archive.checkpoint_runs.holder(segment.number)
    return Statement("insert_memory", [(run, segment.number, *packing.pack_memory(memory, merge_state))])


def reopening(runs: Iterable[int], from_sequence: int) -> list[Statement]:
    rows = [(run, from_sequence) for run in runs]
    return [Statement("reopen_checkpoints", rows), Statement("revoke_builds", rows)]


def restoring_commit(
    run: int, segment: Segment, created_at: float, at: float, built: Built, summarizer: str, fallback: str, failure: str
) -> Statement:
    texts = packing.pack_text(built.notes), summarizer, fallback, failure
    return Statement("restore_commit", [(run, segment.number, created_at, at, *texts, built.tokens)])


def restoring_scrap(run: int, segment: Segment, attempt: int, at: float, summarizer: str, error: str) -> Statement:
    """Imported attempts are numbered below zero, out of the way of those still to come."""
    return Statement("restore_scrap", [(run, segment.number, attempt, at, summarizer, error)])


class Backlog(NamedTuple):
    pending: int
    oldest_seconds: float  # since it was cut, or reopened
    rebuilding_sessions: int  # less those that are held up by a failure


def backlog(database: Database, tenants: Iterable[str] = (DEFAULT_TENANT,)) -> Backlog:
    ((pending, age, rebuilding),) = database.read("backlog", _spaced(tenants))
    return Backlog(int(pending), float(age), rebuilding)
