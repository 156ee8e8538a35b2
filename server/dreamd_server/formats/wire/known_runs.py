"""An agent sends its whole history at every call. Hashing what was split before is far quicker than scanning it."""

import threading
from collections.abc import Sequence

from blake3 import blake3
from cachetools import LRUCache
from msgspec import Struct

from dreamd_server import limits

RUN_BYTES = 32 * limits.KIB
_MOST_MESSAGES = 100_000  # about 18 MB


class _Run(Struct, frozen=True):
    """Whole messages of at least RUN_BYTES, with the comma after the last."""

    length: int
    digest_of_rest: bytes  # past the RUN_BYTES by which it is looked up
    messages: list[slice]
    fingerprints: list[bytes]


class Leading(Struct):
    """The known messages that some data starts with."""

    messages: list[memoryview] = []
    fingerprints: list[bytes] = []
    length: int = 0  # up to the next message


class KnownRuns:
    """Remembers where the messages lie in stretches of earlier bodies. It keeps digests and offsets, and no text."""

    def __init__(self) -> None:
        self._runs: LRUCache[bytes, _Run] = LRUCache(_MOST_MESSAGES, getsizeof=lambda run: len(run.messages))
        self._lock = threading.Lock()

    def leading(self, data: memoryview) -> Leading:
        found = Leading()
        while len(rest := data[found.length :]) > RUN_BYTES:
            key = _digest(rest[:RUN_BYTES])
            with self._lock:
                run = self._runs.get(key)
            if run is None or run.digest_of_rest != _digest(rest[RUN_BYTES : run.length]):
                break
            found.messages += map(rest.__getitem__, run.messages)
            found.fingerprints += run.fingerprints
            found.length += run.length
        return found

    def learn(self, data: memoryview, spans: Sequence[tuple[int, int]], fingerprints: list[bytes]) -> None:
        """`spans` are the offsets in the data of messages that follow each other."""
        first = 0
        for number, (end, _) in enumerate(spans):
            start = spans[first][0]
            if end - start >= RUN_BYTES:
                messages = [slice(left - start, right - start) for left, right in spans[first:number]]
                key = _digest(data[start : start + RUN_BYTES])
                run = _Run(end - start, _digest(data[start + RUN_BYTES : end]), messages, fingerprints[first:number])
                with self._lock:
                    self._runs[key] = run
                first = number


def _digest(data: memoryview) -> bytes:
    """It vouches for the messages' fingerprints, so it must be as hard to forge. It is five times as fast as theirs."""
    return blake3(data).digest()
