"""What becomes of a job whose attempt has failed. A function that releases it returns the attempt's outcome."""

from dreamd_server import metrics
from dreamd_server.compactor.backoff import Blame, wait_seconds
from dreamd_server.compactor.child import ChildFailed
from dreamd_server.errors import Refusal
from dreamd_server.logs import described, log
from dreamd_server.memory.protocol import BUILTIN, Outage, Rejected
from dreamd_server.store import jobs
from dreamd_server.store.database import Database
from dreamd_server.store.jobs import Job, JobState

_MOST_REJECTIONS = 3


def await_turn(database: Database, job: Job) -> str:
    _need_model(job)
    jobs.release(database, job)
    return "deferred"


def after_rejection(database: Database, job: Job, rejected: Rejected) -> str:
    _note_model_failure(job, rejected)
    _scrap(database, job)
    return "rejected"


def after_outage(database: Database, job: Job, outage: Outage, blame: Blame) -> str:
    metrics.SUMMARIZER_ERRORS.labels(outage.reason).inc()
    _note_model_failure(job, outage)
    _need_model(job)
    job.failures += 1
    if blame is Blame.SEGMENT:
        _scrap(database, job, wait_seconds(job.failures))
        return "rejected"
    own_wait = max(wait_seconds(job.failures), outage.retry_after_seconds)
    jobs.release(database, job, 0 if blame is Blame.MODEL else own_wait)
    return "outage"


def after_fault(database: Database, job: Job, error: BaseException) -> str:
    """A Refusal, from the store or a stopping server, only puts the job off. Anything else counts against it."""
    log.error("compaction failed", **log_fields(job), error=_cause_of(error))
    job.failure, job.failures = f"compaction failed: {_cause_of(error)}", job.failures + 1
    if job.state is JobState.DRAFT and not isinstance(error, Refusal):
        _scrap(database, job, wait_seconds(job.failures))
    else:
        job.crashes += not isinstance(error, Refusal)
        jobs.release(database, job, wait_seconds(job.failures))
    return "error"


def take_builtin_notes(job: Job, cause: str) -> None:
    """Gives the job's notes to the built-in summariser. An empty cause means that no model was configured."""
    job.summarizer = BUILTIN
    job.fallback = f"the built-in summariser wrote this after {cause}" if cause else ""


def _cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, ChildFailed) else described(error)


def log_fields(job: Job) -> dict[str, object]:
    segment = job.segment
    return {
        "tenant": job.tenant,
        "session_id": job.session_id,
        "checkpoint": segment.number,
        "first_sequence": segment.first_sequence,
        "last_sequence": segment.last_sequence,
    }


def _note_model_failure(job: Job, failure: Rejected | Outage) -> None:
    job.failure = str(failure)
    log.warning("draft failed", **log_fields(job), reason=failure.reason, error=job.failure)


def _need_model(job: Job) -> None:
    if job.state is JobState.BUILD:
        job.state = JobState.CONDENSE


def _scrap(database: Database, job: Job, delay_seconds: float = 0) -> None:
    """Records a rejected attempt. After the last one allowed, the job goes on at once without the model's text."""
    summarizer = job.summarizer
    job.rejections += 1
    if job.rejections >= _MOST_REJECTIONS:
        job.failures, delay_seconds = 0, 0
        if job.state is JobState.DRAFT:
            job.state = JobState.BUILD
            take_builtin_notes(job, f"{job.rejections} rejected drafts: {job.failure}")
        else:
            job.state = JobState.BUILD_WITHOUT_MODEL
    jobs.release_rejected(database, job, summarizer, delay_seconds)
