"""One back-off for all sessions, since an outage of the model is everyone's."""

import random
import threading
import time
from collections.abc import Callable, Hashable

from cachetools import LRUCache

from dreamd_server.memory.protocol import Outage

_FIRST_SECONDS, _MOST_SECONDS = 1.0, 60.0
_SUBJECTS_REMEMBERED = 4_096


class Backoff:
    """While the model is failing, one call at a time probes it, at growing intervals. Any object names a call."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.error = ""  # of the outage that is going on
        self._clock = clock
        self._lock = threading.Lock()
        self._seconds = 0.0
        self._until = 0.0
        self._asked_until = 0.0  # by Retry-After
        self._probe: object = None
        self._answers = 0
        self._answers_at_failure: LRUCache[Hashable, int] = LRUCache(_SUBJECTS_REMEMBERED)

    @property
    def allows_a_call(self) -> bool:
        with self._lock:
            return not self.error or (self._clock() >= max(self._until, self._asked_until) and self._probe is None)

    def begin(self, call: object) -> None:
        with self._lock:
            if self.error:
                self._probe = call

    def admits(self, call: object) -> bool:
        with self._lock:
            return not self.error or (self._probe is call and self._clock() >= self._asked_until)

    def end(self, call: object) -> None:
        with self._lock:
            if self._probe is call:
                self._probe = None

    def answered(self) -> None:
        """Ends the outage, unless the server has asked for a wait that is not over: this call was sent before that."""
        with self._lock:
            self._answers += 1
            if self._clock() >= self._asked_until:
                self.error, self._seconds, self._until, self._probe = "", 0.0, 0.0, None

    def has_answered_since_failing(self, subject: Hashable) -> bool:
        """False for a subject that has not failed in this process: it then knows nothing of the model's health."""
        with self._lock:
            return self._answers > self._answers_at_failure.get(subject, self._answers)

    def failed(self, outage: Outage, subject: Hashable = None) -> None:
        with self._lock:
            self._answers_at_failure[subject] = self._answers
            now = self._clock()
            if now >= self._until:  # calls that fail together count once
                self._seconds = min(max(self._seconds * 2, _FIRST_SECONDS), _MOST_SECONDS)
                self._until = now + self._seconds * random.uniform(0.75, 1.25)
            self._asked_until = max(self._asked_until, now + outage.retry_after_seconds * random.uniform(1, 1.1))
            self.error = str(outage)
