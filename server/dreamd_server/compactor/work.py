"""One attempt at a job: a draft, or a build and its commit."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from dreamd_server import metrics
from dreamd_server.compactor import setbacks, sources
from dreamd_server.compactor.backoff import Backoff, SummarizerCall, wait_seconds
from dreamd_server.compactor.setbacks import log_fields
from dreamd_server.compactor.shares import Shares
from dreamd_server.compactor.turns import ModelInTurn, MustWait
from dreamd_server.core.memory_text import Memory
from dreamd_server.errors import NotFound, Refusal
from dreamd_server.logs import described, log
from dreamd_server.memory import building
from dreamd_server.memory.protocol import BUILTIN, Built, Condenser, Offload, Outage, Rejected, Source, Summarizer
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import jobs, records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import StaleRead
from dreamd_server.store.jobs import Job, JobState, LeaseLost, ModelState, SetAside

_MOST_CRASHES = 2  # then the checkpoint gets a plain memory


class Compactor:
    """Safe for several threads, each of which calls `step`."""

    def __init__(
        self,
        sessions: Sessions,
        model: Summarizer | None,
        offload: Offload,
        backoff: Backoff,
        lease_seconds: float,
        shares: Shares | None = None,
    ) -> None:
        self.lease_seconds = lease_seconds
        self._sessions, self._database = sessions, sessions.database
        self._model = model
        self._offload = offload
        self._backoff = backoff
        self._shares = shares or Shares()
        self._claiming = threading.Lock()
        self._running: dict[bytes, Job] = {}
        self._is_stopped = False

    def step(self, on_claim: Callable[[], None] = lambda: None) -> bool:
        """Makes one attempt at the most urgent job. False if none is due."""
        claimed = self._claim()
        if not claimed:
            return False
        on_claim()  # there may be more, for another thread
        (job, call), started = claimed, time.perf_counter()
        try:
            outcome = self._attempt(job, call)
        except LeaseLost:
            outcome = "stale"
        except Exception as error:  # its lease runs out instead
            outcome = "error"
            if not self._is_stopped:
                log.error("job not released", **log_fields(job), error=described(error))
        finally:
            del self._running[job.lease]
            self._backoff.end(call)
        metrics.COMPACTION_SECONDS.labels(outcome).observe(time.perf_counter() - started)
        return True

    def renew_leases(self) -> None:
        jobs.renew(self._database, list(self._running.values()), self.lease_seconds)

    def stop(self) -> None:
        """Ends the leases of running jobs, so that another server need not wait for them to run out."""
        self._is_stopped = True
        with suppress(Refusal):
            jobs.renew(self._database, list(self._running.values()), 0)

    def _claim(self) -> tuple[Job, SummarizerCall] | None:
        with self._claiming:  # so that an outage has one probe
            model = (
                ModelState.ABSENT
                if not self._model
                else ModelState.READY
                if self._backoff.allows_a_call
                else ModelState.RESTING
            )
            tenants = self._shares.in_line([job.tenant for job in list(self._running.values())])
            job = jobs.claim(self._database, self.lease_seconds, model, tenants) if tenants else None
            if not job:
                return None
            self._shares.take_turn(job.tenant)
            if job.notes is None and job.summarizer != BUILTIN:
                self._begin_notes(job)
            self._running[job.lease] = job
            needs_model = job.state in (JobState.DRAFT, JobState.CONDENSE)
            return job, self._backoff.begin((job.session_key, job.segment.number), needs_model, job.tenant)

    def _begin_notes(self, job: Job) -> None:
        if not (job.failures or job.rejections):
            metrics.QUEUE_SECONDS.observe(max(job.age_seconds, 0))
        if job.state is JobState.BUILD_WITHOUT_MODEL:
            outage = self._model and (job.failure or self._backoff.error_for(job.tenant))
            setbacks.take_builtin_notes(job, f"an outage: {outage}" if outage else "")

    def _attempt(self, job: Job, call: SummarizerCall) -> str:
        """Ends in a commit or a release, and returns the outcome."""
        database = self._database
        may_use_model = job.state is not JobState.BUILD_WITHOUT_MODEL
        model = ModelInTurn(self._model, self._backoff, call) if self._model and may_use_model else None
        try:
            record = records.find(database, job.tenant, job.session_id)
            if not record or record.key != job.session_key:
                raise LeaseLost
            # Branches share checkpoints, so each is built with the system prompt as it was first stored.
            archive = StoredArchive(database, record).along(structs.replace(record.path, prompt={})).salvaging()
            jobs.check_on_log(job, archive)
            if job.was_abandoned:
                jobs.scrap_abandoned_attempt(database, job)
            if model and job.state is JobState.DRAFT:
                return self._draft(job, archive, model)
            return self._build(job, archive, model)
        except (LeaseLost, NotFound):
            raise LeaseLost from None
        except SetAside:
            jobs.release(database, job)
            return "stale"
        except StaleRead:
            jobs.release(database, job, wait_seconds(1))
            return "stale"
        except MustWait:
            return setbacks.await_turn(database, job)
        except Rejected as rejected:
            return setbacks.after_rejection(database, job, rejected)
        except Outage as outage:
            return setbacks.after_outage(database, job, outage, self._backoff.failed(call, outage))
        except BaseException as error:  # a panic in a Rust library is no Exception
            if self._is_stopped:  # the store or the child process was closed under it
                raise LeaseLost from None
            return setbacks.after_fault(database, job, error)

    def _draft(self, job: Job, archive: StoredArchive, model: Summarizer) -> str:
        source = sources.with_lead_in(sources.source_of(archive, job.segment, job.instructions), archive)
        if previous := self._latest_merge_state(archive):
            source = structs.replace(source, known_secrets=building.known_secrets(previous))
        job.summarizer = model.name
        job.notes = model.draft(source)
        job.state, job.failure, job.failures = JobState.BUILD, "", 0
        jobs.release(self._database, job)
        return "drafted"

    def _build(self, job: Job, archive: StoredArchive, condenser: Condenser | None) -> str:
        segment, state = job.segment, archive.record.state
        if state.committed != segment.number - 1:  # a rebuild began as the job was claimed
            raise StaleRead
        previous = self._latest_merge_state(archive)
        if previous is not None and not building.is_current(previous):
            self._sessions.of(job.tenant).rebuild(job.session_id, 1)  # which ends this lease
            return "deferred"

        source = sources.source_of(archive, segment, job.instructions)
        built = self._full_memory(job, previous, source, condenser) if job.crashes < _MOST_CRASHES else None
        if not built:
            earlier = archive.memory(state.committed) if state.committed else Memory()
            built = building.build_plain(previous, earlier, source, job.notes, self._sessions.tokenizer)
            job.failure = f"the memory lacks these messages, because {job.failure}"
        self._sessions.commit(job, built)

        if job.failure:
            metrics.DEGRADED_CHECKPOINTS.inc()
            log.error("plain memory committed", **log_fields(job), error=job.failure)
        if job.fallback and segment.number > state.reopened_through:  # a rebuild only reuses them
            metrics.FALLBACK_NOTES.inc()
            log.warning("built-in notes committed", **log_fields(job), error=job.fallback)
        metrics.COMPACTION_TOKENS.labels("input").inc(segment.tokens)
        metrics.COMPACTION_TOKENS.labels("output").inc(built.tokens)
        sizes = {"source_tokens": segment.tokens, "memory_tokens": built.tokens}
        log.info("checkpoint committed", **log_fields(job), **sizes, summarizer=job.summarizer)
        return "committed"

    def _latest_merge_state(self, archive: StoredArchive) -> bytes | None:
        return sources.merge_state(archive, archive.record.state.committed, self._sessions.tokenizer, self._offload)

    def _full_memory(self, job: Job, previous: bytes | None, source: Source, model: Condenser | None) -> Built | None:
        """Builds the memory. None if the build fails on this segment, which another attempt would not change."""
        try:
            built = building.build(previous, source, job.notes, model, self._sessions.tokenizer, self._offload)
        except (Outage, MustWait, *sources.PASSING_FAULTS):
            raise
        except BaseException as error:
            job.failure = f"compaction failed: {described(error)}"
            return None
        job.failure = ""
        return built
