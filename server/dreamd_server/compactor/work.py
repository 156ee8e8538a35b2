"""One job, from its claim to its commit or release."""

import threading
import time
from collections.abc import Callable

from msgspec import Struct, structs

from dreamd_server import metrics
from dreamd_server.compactor.backoff import Backoff
from dreamd_server.compactor.condensing import CondenserInTurn, MustWait
from dreamd_server.logs import described, log
from dreamd_server.memory import building
from dreamd_server.memory.protocol import BUILTIN, Offload, Outage, Rejected, Source, Summarizer
from dreamd_server.search import terms
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import jobs, records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Conflict
from dreamd_server.store.jobs import MOST_REJECTIONS, Job
from dreamd_server.store.records import Record

_LONGEST_DELAY_SECONDS = 300
_TAKEN_OVER = "the built-in summariser wrote this"
# A segment that meets these again and again, while the model answers for others, is itself the cause.
_MAY_BE_THE_INPUT = ("timeout", "server_error", "bad_response", "bad_request")


class _Claim(Struct):
    job: Job
    record: Record | None
    summarizer: Summarizer | None
    model_was_failing: bool
    cannot_wait: bool  # for the model


class Compactor:
    """Safe for several threads, each of which calls `step`."""

    def __init__(
        self,
        sessions: Sessions,
        summarizer: Summarizer | None,
        offload: Offload,
        backoff: Backoff,
        lease_seconds: float,
    ) -> None:
        self.lease_seconds = lease_seconds
        self._sessions, self._database = sessions, sessions.database
        self._summarizer = summarizer
        self._offload = offload
        self._backoff = backoff
        self._claiming = threading.Lock()
        self._running: dict[bytes, Job] = {}

    def step(self, on_claim: Callable[[], None] = lambda: None) -> bool:
        """Takes one job as far as it can go now. False if there was none."""
        claim = self._claim()
        if not claim:
            return False
        on_claim()  # there may be more, for another thread
        job, started = claim.job, time.perf_counter()
        try:
            outcome = self._run(claim)
        except Conflict:
            outcome = "stale"
        except BaseException as error:  # a panic in a Rust library is no Exception
            outcome = "error"
            self._put_off(job, error)
        finally:
            del self._running[job.lease]
            self._backoff.end(job)
        metrics.COMPACTION_SECONDS.labels(outcome).observe(time.perf_counter() - started)
        return True

    def renew_leases(self) -> None:
        jobs.renew(self._database, list(self._running.values()), self.lease_seconds)

    def _claim(self) -> _Claim | None:
        with self._claiming:
            is_usable, is_failing = self._backoff.allows_a_call, bool(self._backoff.error)
            job = jobs.claim(self._database, self.lease_seconds, is_usable, bool(self._summarizer))
            if not job:
                return None
            try:
                record = records.find(self._database, job.session_id)
            except Exception as error:
                self._put_off(job, error)
                raise
            left_out = record.state.view.left_out if record else range(0)
            is_missed = bool(left_out) and job.segment.first_sequence <= left_out[-1]
            cannot_wait = job.rejections >= MOST_REJECTIONS or (is_missed and (is_failing or job.delays > 0))
            falls_back = cannot_wait or not is_usable or (job.notes is not None and not job.delays)
            if not falls_back:
                self._backoff.begin(job)
            self._running[job.lease] = job
            return _Claim(job, record, None if falls_back else self._summarizer, is_failing, cannot_wait)

    def _run(self, claim: _Claim) -> str:
        job, record = claim.job, claim.record
        if not record or record.key != job.session_key:
            return "stale"
        if job.was_abandoned:
            jobs.scrap_abandoned_attempt(self._database, job)
        archive = StoredArchive(self._database, record.key)
        segment, state = job.segment, record.state
        entries = archive.entries(segment.first_sequence, segment.last_sequence)
        source = Source(
            state.format,
            segment.first_sequence,
            segment.last_sequence,
            [entry for entry in entries if not entry.pin],
            [],
            state.policy.memory_limit(segment.covered_tokens, state.usage.pinned_tokens),
            job.instructions,
            number=segment.number,
            window_tokens=state.policy.window,
            carried_limit=state.policy.carried_limit,
        )
        if job.notes is None and claim.summarizer:
            before = segment.first_sequence - 1
            lead_in = archive.entries(archive.entries(before, before)[0].place.round, before) if before else []
            led_in = structs.replace(source, lead_in=[entry for entry in lead_in if not entry.pin])
            if failure := self._draft(claim, claim.summarizer, led_in):
                return failure
        if job.notes is not None or not self._summarizer:
            job.error = ""
        elif not job.error.startswith(_TAKEN_OVER):
            cause = f"{job.rejections} rejected drafts" if job.rejections >= MOST_REJECTIONS else "an outage"
            job.error = f"{_TAKEN_OVER} after {cause}: {job.error or self._backoff.error}"
        if job.notes is None:
            job.summarizer = BUILTIN

        latest = records.find(self._database, job.session_id)
        if not latest or latest.state.committed != segment.number - 1:
            jobs.release(self._database, job)  # whoever commits the one before it picks it up
            return "drafted"
        previous = archive.merge_state(segment.number - 1) if segment.number > 1 else None
        goes_without_model = claim.cannot_wait and (self._backoff.error or job.delays)
        model = None if goes_without_model else self._summarizer
        condenser = CondenserInTurn(model, self._backoff, job) if model else None
        try:
            built = building.build(previous, source, job.notes, condenser, self._sessions.tokenizer, self._offload)
        except Outage as outage:
            return self._release_after(outage, claim)
        except MustWait:
            job.delays = max(job.delays, 1)
            jobs.release(self._database, job)
            return "drafted"
        texts = {entry.sequence: entry.json for entry in entries}
        if not self._sessions.commit(job, built, self._offload(terms.index, state.format, texts, record.salt)):
            return "stale"
        metrics.COMPACTION_TOKENS.labels("input").inc(segment.tokens)
        metrics.COMPACTION_TOKENS.labels("output").inc(built.tokens)
        sizes = {"source_tokens": segment.tokens, "memory_tokens": built.tokens}
        log.info("checkpoint committed", **_about(job), **sizes, summarizer=job.summarizer)
        return "committed"

    def _draft(self, claim: _Claim, summarizer: Summarizer, source: Source) -> str | None:
        """Puts notes on the job, or releases it and says why not."""
        job = claim.job
        if not (job.rejections or job.delays):
            metrics.QUEUE_SECONDS.observe(max(job.age_seconds, 0))
        job.summarizer = summarizer.name
        try:
            job.notes = summarizer.draft(source)
        except (Rejected, Outage) as failure:
            return self._release_after(failure, claim)
        job.delays = 0
        self._backoff.answered()
        return None

    def _release_after(self, failure: Rejected | Outage, claim: _Claim) -> str:
        job = claim.job
        job.error = str(failure)
        metrics.SUMMARIZER_ERRORS.labels(failure.reason).inc()
        log.warning("draft failed", **_about(job), reason=failure.reason, error=job.error)
        if isinstance(failure, Outage) and not self._is_the_inputs_fault(failure, claim):
            self._backoff.failed(failure, _subject(job))
            job.delays += 1
            jobs.release(self._database, job)
            return "outage"
        if isinstance(failure, Rejected):
            self._backoff.answered()
        job.rejections += 1
        jobs.release_rejected(self._database, job)
        return "rejected"

    def _is_the_inputs_fault(self, outage: Outage, claim: _Claim) -> bool:
        job = claim.job
        fails_alone = not claim.model_was_failing and self._backoff.has_answered_since_failing(_subject(job))
        may_be = outage.reason in _MAY_BE_THE_INPUT and not outage.retry_after_seconds
        return may_be and fails_alone and job.delays >= MOST_REJECTIONS

    def _put_off(self, job: Job, error: BaseException) -> None:
        cause = described(error)
        log.error("compaction failed", **_about(job), error=cause)
        job.error, job.delays = f"compaction failed: {cause}", job.delays + 1
        try:
            jobs.release(self._database, job, min(2 ** min(job.delays, 20) / 4, _LONGEST_DELAY_SECONDS))
        except Conflict:
            pass  # it is no longer ours, or its commit landed after all
        except Exception as second:  # its lease runs out instead
            log.error("job not released", **_about(job), error=described(second))


def _subject(job: Job) -> tuple[int, int]:
    return job.session_key, job.segment.number


def _about(job: Job) -> dict[str, object]:
    segment = job.segment
    return {
        "session_id": job.session_id,
        "checkpoint": segment.number,
        "first_sequence": segment.first_sequence,
        "last_sequence": segment.last_sequence,
    }
