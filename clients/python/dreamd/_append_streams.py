"""Appends over streams that stay open, which spares each the setting up of a call.

The async client uses threads for them too: a grpc.aio stream that outlives its event loop raises in the next one.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import grpc

from ._errors import DeadlineExceeded
from ._steps import Call
from ._tracing import trace_headers
from .v1 import memory_pb2 as pb

_METHOD = "/dreamd.v1.MemoryService/StreamAppends"
_IDLE_SECONDS = 120  # longer than most model calls
_PLAIN_CALLS_FIRST = 2  # a client that is made for one request never pays for a stream
_ENDED = (grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.UNIMPLEMENTED)


class _Stream:
    """Carries one append at a time. The caller waits on a queue, since gRPC has no deadline for one message."""

    def __init__(self, channel: Any, address: str, metadata: Any) -> None:
        self._address = address
        self._outbox: SimpleQueue[tuple[Call, dict[str, str]] | None] = SimpleQueue()
        self._inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._wake: Callable[[], object] | None = None
        method = channel.stream_stream(_METHOD, pb.StreamAppendsRequest.SerializeToString, self._deliver)
        self.call = method(self._requests(), metadata=metadata)
        self.call.add_done_callback(self._end)

    def append(self, step: Call, deadline: float) -> Any:
        """None if the stream has ended."""
        self._outbox.put((step, trace_headers()))
        return self._response(max(0, deadline - time.monotonic()))

    async def append_async(self, step: Call, deadline: float) -> Any:
        woken = asyncio.Event()
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
        with suppress(TimeoutError):  # on a loop that was blocked, the answer may be there all the same
            async with asyncio.timeout(deadline - time.monotonic()):
                self._outbox.put((step, trace_headers()))
                while self._inbox.empty():
                    await woken.wait()
                    woken.clear()
        return self._response(0)

    def _response(self, timeout: float | None) -> Any:
        try:
            data = self._inbox.get(timeout=timeout)
        except Empty:
            raise DeadlineExceeded(f"dreamd at {self._address} did not answer in time") from None
        if data is not None:
            return pb.StreamAppendsResponse.FromString(data).append
        if self.call.code() not in _ENDED:
            raise self.call.exception()
        return None

    def _requests(self) -> Iterator[pb.StreamAppendsRequest]:
        """Runs in gRPC's sending thread, which has nothing else to do once a request has gone."""
        with suppress(Empty, StopIteration, grpc.RpcError):
            while waiting := self._outbox.get(timeout=_IDLE_SECONDS):
                step, trace = waiting
                yield pb.StreamAppendsRequest(append=step.request, **trace)
                if step.meanwhile:
                    step.meanwhile()
                next(self.call)

    def _deliver(self, data: bytes | None) -> bytes | None:
        """As the deserializer, it runs in gRPC's receiving thread: a response passes through no other."""
        self._inbox.put(data)
        if self._wake:
            with suppress(RuntimeError):  # its event loop has closed
                self._wake()
        return data

    def _end(self, _: object) -> None:
        self._deliver(None)
        self._outbox.put(None)


class AppendStreams:
    """A pool. Every append has a request id, so one that gets None here can be made again as a plain call."""

    def __init__(self, address: str, metadata: Any) -> None:
        self._address, self._metadata = address, metadata
        self._open: set[_Stream] = set()
        self._idle: list[_Stream] = []
        self._appends = 0

    def takes(self, step: Call) -> bool:
        is_append = step.method == "AppendMessage" and not step.pause
        self._appends += is_append
        return is_append and self._appends > _PLAIN_CALLS_FIRST

    def append(self, channel: grpc.Channel, step: Call, deadline: float) -> Any:
        stream, response = self._take(channel), None
        try:
            return (response := stream.append(step, deadline))
        finally:
            self._put_back(stream, response)

    async def append_async(self, channel: grpc.Channel, step: Call, deadline: float) -> Any:
        stream, response = self._take(channel), None
        try:
            return (response := await stream.append_async(step, deadline))
        finally:
            self._put_back(stream, response)

    def close(self) -> None:
        for stream in self._open.copy():
            stream.call.cancel()

    def _take(self, channel: grpc.Channel) -> _Stream:
        with suppress(IndexError):
            while (stream := self._idle.pop()) not in self._open:
                pass
            return stream
        self._open.add(stream := _Stream(channel, self._address, self._metadata))
        stream.call.add_done_callback(lambda _: self._open.discard(stream))
        return stream

    def _put_back(self, stream: _Stream, response: object) -> None:
        if response:
            self._idle.append(stream)
        else:  # its answer may still come, and must not reach the next append
            stream.call.cancel()
