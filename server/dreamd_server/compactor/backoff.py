"""One back-off for all sessions, since an outage of the model is everyone's."""

import random
import threading
import time
from collections.abc import Callable

from dreamd_server.memory.protocol import Outage

_FIRST_SECONDS, _MOST_SECONDS = 1.0, 60.0
_LONGEST_RETRY_AFTER_SECONDS = 3_600.0


class Backoff:
    """While the model is failing, one job at a time tries it, at growing intervals."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.error = ""  # of the outage that is going on
        self._clock = clock
        self._lock = threading.Lock()
        self._seconds = 0.0
        self._until = 0.0
        self._is_probing = False

    @property
    def allows_a_call(self) -> bool:
        return not self.error or (self._clock() >= self._until and not self._is_probing)

    def begin_call(self) -> None:
        self._is_probing = bool(self.error)

    def end_call(self) -> None:
        self._is_probing = False

    def answered(self) -> None:
        with self._lock:
            self.error, self._seconds, self._until = "", 0.0, 0.0

    def failed(self, outage: Outage) -> None:
        with self._lock:
            now = self._clock()
            if now >= self._until:  # calls that fail together count once
                self._seconds = min(max(self._seconds * 2, _FIRST_SECONDS), _MOST_SECONDS)
                self._until = now + self._seconds * random.uniform(0.75, 1.25)
            asked = min(outage.retry_after_seconds, _LONGEST_RETRY_AFTER_SECONDS)
            self._until = max(self._until, now + asked * random.uniform(1, 1.1))
            self.error = str(outage)
