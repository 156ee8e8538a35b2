"""An agent sends its whole history at every call. Hashing what was split before is far quicker than scanning it."""

import secrets
import threading
from collections.abc import Sequence

from cachetools import LRUCache
from msgspec import Struct
from xxhash import xxh3_128_digest

from dreamd_server import limits

RUN_BYTES = 128 * limits.KIB
_MOST_MESSAGES = 100_000  # about 12 MB of offsets


class _Run(Struct, frozen=True):
    """Whole messages of at least RUN_BYTES, with the comma after the last."""

    length: int
    digest_of_rest: bytes  # past the RUN_BYTES by which it is looked up
    messages: list[slice]


class KnownRuns:
    """Remembers where the messages lie in stretches of earlier bodies. It keeps digests and offsets, and no text."""

    def __init__(self) -> None:
        self._runs: LRUCache[bytes, _Run] = LRUCache(_MOST_MESSAGES, getsizeof=lambda run: len(run.messages))
        self._lock = threading.Lock()
        self._seed = secrets.randbits(64)

    def leading(self, data: memoryview) -> tuple[list[memoryview], int]:
        """The known messages that the data starts with, and where the next one starts."""
        messages: list[memoryview] = []
        position = 0
        while len(data) - position > RUN_BYTES:
            rest = data[position:]
            key = self._digest(rest[:RUN_BYTES])
            with self._lock:
                run = self._runs.get(key)
            if run is None or run.digest_of_rest != self._digest(rest[RUN_BYTES : run.length]):
                break
            messages += map(rest.__getitem__, run.messages)
            position += run.length
        return messages, position

    def learn(self, data: memoryview, spans: Sequence[tuple[int, int]]) -> None:
        """`spans` are the offsets in the data of messages that follow each other."""
        first = 0
        for number, (end, _) in enumerate(spans):
            start = spans[first][0]
            if end - start >= RUN_BYTES:
                messages = [slice(left - start, right - start) for left, right in spans[first:number]]
                key = self._digest(data[start : start + RUN_BYTES])
                run = _Run(end - start, self._digest(data[start + RUN_BYTES : end]), messages)
                with self._lock:
                    self._runs[key] = run
                first = number

    def _digest(self, data: memoryview) -> bytes:
        return xxh3_128_digest(data, self._seed)
