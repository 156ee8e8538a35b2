"""How many calls run at once, and what becomes of one more."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import grpc

from dreamd_server import errors, limits
from dreamd_server.api import reporting
from dreamd_server.api.access import Rpc
from dreamd_server.sessions.cache import SessionName

_SESSIONS_SHARE = 16  # of the turns; its writes run one at a time anyway
_SHARES_KEPT = 1_024  # a busy session is among the most recent, so it keeps its own


class Turns:
    """Limits the calls that end soon. One too many waits, unless those that wait already hold too much RAM."""

    def __init__(self) -> None:
        self._of_all = threading.Semaphore(limits.CONCURRENT_REQUESTS)
        self._share_of = lru_cache(_SHARES_KEPT)(lambda session: threading.Semaphore(_SESSIONS_SHARE))
        self._waiting_bytes = 0
        self._lock = threading.Lock()

    @contextmanager
    def admitted(self, session: SessionName, size: int, call: Rpc) -> Iterator[None]:
        """Calls that name no session have one share between them, in each tenant."""
        taken, has_waited = [], False
        try:
            for turns in (self._share_of(session), self._of_all):
                if not turns.acquire(blocking=False):
                    self._wait(turns, size)
                    has_waited = True
                taken.append(turns)
                if has_waited and not call.is_active():  # its caller has given up meanwhile
                    raise grpc.RpcError
            yield
        finally:
            for turns in taken:
                turns.release()

    def _wait(self, turns: threading.Semaphore, size: int) -> None:
        with self._lock:
            if self._waiting_bytes + size > limits.WAITING_BYTES:
                most = limits.WAITING_BYTES // limits.MIB
                raise errors.Crowded(f"the server is at its limit of {most} MiB of waiting requests; try again")
            self._waiting_bytes += size
        turns.acquire()
        with self._lock:
            self._waiting_bytes -= size


class Slots:
    """Limits the calls that may last. One too many is refused."""

    def __init__(self) -> None:
        self.taken = 0
        self._lock = threading.Lock()

    @contextmanager
    def admitted(self, session: SessionName, size: int, call: Rpc) -> Iterator[None]:
        with self._lock:
            if self.taken >= limits.STREAMS:
                raise errors.Busy(f"the server is at its limit of {limits.STREAMS:,} streams")
            self.taken += 1
        try:
            yield
        finally:
            with self._lock:
                self.taken -= 1


class KeptStreams:
    """Streams of appends. Each holds a thread, so only so many are kept, and a server that stops ends them."""

    def __init__(self) -> None:
        self._unused: set[Rpc] = set()  # apart, so that streams which never send take no place from those that do
        self._idle: set[Rpc] = set()
        self._most = limits.APPEND_STREAMS

    def serve(self, append: Callable[[bytes, Rpc], Any], requests: Iterator[bytes], call: Rpc) -> Iterator[Any]:
        if len(self._unused) >= limits.SILENT_CALLS:
            reporting.note_turned_away("busy", method="StreamAppends")
            call.abort(grpc.StatusCode.UNAVAILABLE, "too many streams have yet to send an append; try again")
        self._unused.add(call)
        try:
            for data in requests:
                self._forget(call)
                response = append(data, call)
                yield response
                # An idle stream holds on to its last request and response.
                if len(self._idle) >= self._most or len(data) + response.ByteSize() > limits.MIB:
                    return
                self._idle.add(call)
        finally:
            self._forget(call)

    def close(self) -> None:
        self._most = 0
        for call in self._unused | self._idle:
            call.cancel()

    def _forget(self, call: Rpc) -> None:
        self._unused.discard(call)
        self._idle.discard(call)
