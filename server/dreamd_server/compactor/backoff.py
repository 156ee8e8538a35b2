"""Whose trouble a failed call to the model is, and the one back-off for when it is everyone's."""

import random
import threading
import time
from collections.abc import Callable
from enum import Enum, auto

from cachetools import LRUCache
from msgspec import Struct

from dreamd_server.memory.protocol import Outage

_FIRST_SECONDS, _MOST_SECONDS = 1.0, 60.0
_NEVER_THE_INPUT = ("throttled", "quota", "auth", "connection")
_SESSIONS_THAT_MAKE_AN_OUTAGE = 3
_JOBS_REMEMBERED = 4_096
_FOR_OTHER_TENANTS = "the model is failing, and will be tried again"

_JobKey = tuple[int, int]  # its session's key and its checkpoint's number


def wait_seconds(failures: int) -> float:
    """The wait after so many failures in a row, jittered so that what failed together does not return together."""
    return min(_FIRST_SECONDS * 2.0 ** min(failures - 1, 20), _MOST_SECONDS) * random.uniform(0.75, 1.25)


class Blame(Enum):
    MODEL = auto()  # all sessions back off
    UNKNOWN = auto()  # this job waits
    SEGMENT = auto()  # it fails while the model answers for others


class SummarizerCall(Struct, eq=False):
    """One attempt's use of the model."""

    job: _JobKey
    tenant: str
    failures_before: int  # in this process, which orders the call among them


class Backoff:
    """During an outage, one call at a time probes the model, at growing intervals."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.error = ""  # of the outage that is going on
        self._private_to: str | None = None  # the tenant whose segment may have caused that error
        self._clock = clock
        self._lock = threading.Lock()
        self._waits = 0
        self._until = 0.0
        self._asked_until = 0.0  # by Retry-After
        self._probe: SummarizerCall | None = None
        self._failures = 0
        self._failures_before_answered_call = 0
        self._first_failure: LRUCache[_JobKey, int] = LRUCache(_JOBS_REMEMBERED)
        self._failed_since_answer: set[_JobKey] = set()

    @property
    def allows_a_call(self) -> bool:
        with self._lock:
            return not self.error or (self._clock() >= max(self._until, self._asked_until) and self._probe is None)

    def error_for(self, tenant: str) -> str:
        with self._lock:
            return self.error if not self.error or self._private_to in (None, tenant) else _FOR_OTHER_TENANTS

    def begin(self, job: _JobKey, may_probe: bool = True, tenant: str = "") -> SummarizerCall:
        with self._lock:
            call = SummarizerCall(job, tenant, self._failures)
            if self.error and may_probe:
                self._probe = call
            return call

    def admits(self, call: SummarizerCall) -> bool:
        with self._lock:
            return not self.error or (self._probe is call and self._clock() >= self._asked_until)

    def end(self, call: SummarizerCall) -> None:
        with self._lock:
            if self._probe is call:
                self._probe = None

    def answered(self, call: SummarizerCall) -> None:
        """Ends the outage, unless the server has asked for a wait that is not over: this call was sent before that."""
        with self._lock:
            self._failures_before_answered_call = max(self._failures_before_answered_call, call.failures_before)
            self._first_failure.pop(call.job, None)
            self._failed_since_answer.clear()
            if self._clock() >= self._asked_until:
                self.error, self._waits, self._until, self._probe = "", 0, 0.0, None

    def failed(self, call: SummarizerCall, outage: Outage) -> Blame:
        with self._lock:
            self._failures += 1
            blame = Blame.MODEL if outage.reason in _NEVER_THE_INPUT else self._blame(call.job, outage)
            if blame is Blame.MODEL:
                self._back_off(outage)
                self._private_to = None if outage.reason in _NEVER_THE_INPUT else call.tenant
            return blame

    def _blame(self, job: _JobKey, outage: Outage) -> Blame:
        first_failure = self._first_failure.setdefault(job, self._failures)
        if self.error:
            return Blame.MODEL
        self._failed_since_answer.add(job)
        if len({session for session, _ in self._failed_since_answer}) >= _SESSIONS_THAT_MAKE_AN_OUTAGE:
            return Blame.MODEL
        # An answer to a call that was sent earlier proves nothing: the model may have gone down in between.
        others_succeed = first_failure <= self._failures_before_answered_call and self._failed_since_answer == {job}
        return Blame.SEGMENT if others_succeed and not outage.retry_after_seconds else Blame.UNKNOWN

    def _back_off(self, outage: Outage) -> None:
        now = self._clock()
        if now >= self._until:  # calls that fail together count once
            self._waits += 1
            self._until = now + wait_seconds(self._waits)
        self._asked_until = max(self._asked_until, now + outage.retry_after_seconds * random.uniform(1, 1.1))
        self.error = str(outage)
