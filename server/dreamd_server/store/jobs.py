"""Pending checkpoints as a queue of leased jobs. A lease's token fences everything that its holder writes."""

import secrets
from collections.abc import Iterable, Mapping

from msgspec import Struct

from dreamd_server.core.archive import Segment
from dreamd_server.memory.protocol import Built
from dreamd_server.store import packing
from dreamd_server.store.archive import row_segment
from dreamd_server.store.database import Database, Statement

MOST_REJECTIONS = 3
_DRAFTED_AHEAD = 16  # of one session's last commit


class Job(Struct):
    session_key: int
    session_id: str
    segment: Segment
    lease: bytes
    instructions: str
    notes: str | None  # once drafted
    summarizer: str
    error: str
    was_abandoned: bool  # by its previous holder
    rejections: int
    delays: int
    age_seconds: float

    @property
    def fence(self) -> tuple[int, int, bytes]:
        return self.session_key, self.segment.number, self.lease


def claim(database: Database, lease_seconds: float, model_is_usable: bool, drafts_ahead: bool = True) -> Job | None:
    lease = secrets.token_bytes(16)
    arguments = (lease, lease_seconds, model_is_usable, _DRAFTED_AHEAD if drafts_ahead else 1, MOST_REJECTIONS)
    for row in database.write([Statement("claim_job", [arguments])], durable=False):
        key, id, instructions, notes, summarizer, error, claims, rejections, delays, age = row[6:]
        focus, drafted = packing.unpack_text(instructions), None if notes is None else packing.unpack_text(notes)
        return Job(
            key, id, row_segment(row), lease, focus, drafted, summarizer, error, claims > 1, rejections, delays, age
        )
    return None


def is_leased(database: Database, job: Job) -> bool:
    return bool(database.read("lease", *job.fence))


def renew(database: Database, jobs: Iterable[Job], lease_seconds: float) -> None:
    for job in jobs:
        database.write([Statement("renew_lease", [(*job.fence, lease_seconds)])], durable=False)


def _scrapping(job: Job, attempt: int, summarizer: str, error: str) -> Statement:
    return Statement("insert_scrap", [(job.session_key, job.segment.number, attempt, summarizer, error)])


def scrap_abandoned_attempt(database: Database, job: Job) -> None:
    scrap = _scrapping(job, 0, "", "abandoned: its server stopped, or its lease ran out")
    database.write([Statement("confirm_lease", [job.fence], must_match=True), scrap], durable=False)


def release(database: Database, job: Job, delay_seconds: float = 0) -> None:
    database.write([_releasing(job, delay_seconds)], durable=False)


def release_rejected(database: Database, job: Job) -> None:
    scrap = _scrapping(job, job.rejections, job.summarizer, job.error)
    database.write([_releasing(job, 0), scrap], durable=False)


def _releasing(job: Job, delay_seconds: float) -> Statement:
    notes = None if job.notes is None else packing.pack_text(job.notes)
    row = (*job.fence, notes, job.summarizer, job.error, job.rejections, job.delays, delay_seconds)
    return Statement("release_job", [row], must_match=True)


def committing(job: Job, built: Built, terms: Mapping[int, str]) -> list[Statement]:
    row = (*job.fence, packing.pack_text(built.notes), job.summarizer, job.error, built.tokens)
    return [Statement("commit_job", [row], must_match=True), *remembering(job.session_key, job.segment, built, terms)]


def remembering(key: int, segment: Segment, built: Built, terms: Mapping[int, str]) -> list[Statement]:
    """Stores a checkpoint's memory, and indexes its messages."""
    memory = (key, segment.number, packing.pack_memory(built.memory), packing.compress(built.merge_state))
    return [
        Statement("insert_memory", [memory]),
        Statement("insert_terms", [(key, sequence, text) for sequence, text in terms.items()]),
    ]


def restoring_commit(
    key: int, segment: Segment, created_at: float, at: float, notes: str, summarizer: str, error: str, tokens: int
) -> Statement:
    row = (key, segment.number, created_at, at, packing.pack_text(notes), summarizer, error, tokens)
    return Statement("restore_commit", [row])


def restoring_scrap(key: int, segment: Segment, attempt: int, at: float, summarizer: str, error: str) -> Statement:
    """Imported attempts are numbered below zero, out of the way of those still to come."""
    return Statement("restore_scrap", [(key, segment.number, attempt, at, summarizer, error)])


def backlog(database: Database) -> tuple[int, float]:
    """How many checkpoints are pending in the whole store, and the age of the oldest."""
    ((pending, age),) = database.read("backlog")
    return int(pending), float(age)
