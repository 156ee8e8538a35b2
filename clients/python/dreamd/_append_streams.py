"""Appends over streams that stay open, which spares each the setting up of a call."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from ._errors import DeadlineExceeded
from ._steps import Call
from .v1 import memory_pb2 as pb

_IDLE_SECONDS = 120  # longer than most model calls
_MOST_KEPT = 64
_PLAIN_CALLS_FIRST = 2  # a client that is made for one request never pays for a stream
_ENDED = (grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.UNIMPLEMENTED)

# Takes the requests, and the deserializer for their responses.
Open = Callable[[Iterator[pb.StreamAppendsRequest], Callable[[bytes], object]], Any]


class _Stream:
    """Carries one append at a time. The caller waits on a queue, since gRPC has no deadline for one message."""

    def __init__(self, open: Open) -> None:
        self._outbox: SimpleQueue[Call | None] = SimpleQueue()
        self._inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self.call = open(self._requests(), self._deliver)
        self.call.add_done_callback(self._end)

    def append(self, step: Call) -> pb.AppendMessageResponse | None:
        """None if the stream has ended. Raises Empty at the deadline."""
        self._outbox.put(step)
        if (data := self._inbox.get(timeout=step.timeout)) is not None:
            return pb.StreamAppendsResponse.FromString(data).append
        if self.call.code() not in _ENDED:
            raise self.call.exception()
        return None

    def _requests(self) -> Iterator[pb.StreamAppendsRequest]:
        """Runs in gRPC's sending thread, which has nothing else to do once a request has gone."""
        with suppress(Empty, StopIteration, grpc.RpcError):
            while step := self._outbox.get(timeout=_IDLE_SECONDS):
                yield pb.StreamAppendsRequest(append=step.request)
                if step.meanwhile:
                    step.meanwhile()
                next(self.call)

    def _deliver(self, data: bytes) -> bytes:
        """Runs in gRPC's receiving thread, so a response reaches the caller without passing through another."""
        self._inbox.put(data)
        return data

    def _end(self, _: object) -> None:
        self._inbox.put(None)
        self._outbox.put(None)


class AppendStreams:
    """A pool. Every append has a request id, so one whose stream breaks can be made again as a plain call."""

    def __init__(self, address: str) -> None:
        self._address = address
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
            stream = _Stream(open)
        response = None
        try:
            response = stream.append(step)
        except Empty:
            raise DeadlineExceeded(f"dreamd at {self._address} did not answer in time") from None
        finally:
            if response and len(self._idle) < _MOST_KEPT:
                self._idle.append(stream)
            else:
                stream.call.cancel()
        return response
