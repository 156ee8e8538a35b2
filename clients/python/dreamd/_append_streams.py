"""Appends over streams that stay open, which spares each the setting up of a call."""

import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import grpc

from ._errors import DeadlineExceeded
from ._steps import Call
from .v1 import memory_pb2 as pb

_IDLE_SECONDS = 120  # longer than most model calls
_MOST_KEPT = 64
_PLAIN_CALLS_FIRST = 2  # a client that is made for one request never pays for a stream
_BROKEN = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.UNIMPLEMENTED)

Open = Callable[[Iterator[pb.StreamAppendsRequest]], Any]


class _Stream:
    """Carries one append at a time. gRPC has no deadline for one message, so a thread keeps it."""

    def __init__(self, open: Open, timeout: float) -> None:
        self.is_overdue = False
        self._timeout = timeout
        self._outbox: SimpleQueue[Call | None] = SimpleQueue()
        self._doing = (False, time.monotonic())  # whether an answer is awaited, and since when
        self._call = open(self._requests())
        threading.Thread(target=self._keep_time, daemon=True).start()

    def append(self, step: Call) -> pb.AppendMessageResponse:
        self._doing = (True, time.monotonic())
        self._outbox.put(step)
        response: pb.AppendMessageResponse = next(self._call).append
        self._doing = (False, time.monotonic())
        return response

    def close(self) -> None:
        self._call.cancel()

    def _requests(self) -> Iterator[pb.StreamAppendsRequest]:
        """Runs in gRPC's sending thread, which has nothing else to do once a request has gone."""
        while step := self._outbox.get():
            yield pb.StreamAppendsRequest(append=step.request)
            if step.meanwhile:
                step.meanwhile()

    def _keep_time(self) -> None:
        ended = threading.Event()
        self._call.add_done_callback(lambda _: ended.set())
        while True:
            is_awaited, since = self._doing
            left = since + (self._timeout if is_awaited else _IDLE_SECONDS) - time.monotonic()
            # Looking again within the timeout is soon enough for any append that starts meanwhile.
            if left <= 0 or ended.wait(min(left, self._timeout)):
                break
        self.is_overdue = is_awaited and left <= 0
        self.close()
        self._outbox.put(None)


class AppendStreams:
    """A pool. Every append has a request id, so one whose stream breaks can be made again as a plain call."""

    def __init__(self, timeout: float, address: str) -> None:
        self._timeout, self._address = timeout, address
        self._idle: list[_Stream] = []
        self._appends = 0

    def append(self, open: Open, step: Call) -> pb.AppendMessageResponse | None:
        """None if the caller should make a plain call."""
        self._appends += 1
        if self._appends <= _PLAIN_CALLS_FIRST:
            return None
        try:
            stream = self._idle.pop()
        except IndexError:
            stream = _Stream(open, self._timeout)
        response = None
        try:
            response = stream.append(step)
        except (grpc.RpcError, StopIteration) as failure:
            if stream.is_overdue:
                raise DeadlineExceeded(f"dreamd at {self._address} did not answer in time") from None
            if isinstance(failure, grpc.RpcError) and failure.code() not in _BROKEN:
                raise
        finally:
            if response and len(self._idle) < _MOST_KEPT:
                self._idle.append(stream)
            else:
                stream.close()
        return response
