"""Ends calls whose caller does not send. Each holds a thread while it waits."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import grpc

from dreamd_server import limits, metrics
from dreamd_server.api.access import Rpc
from dreamd_server.logs import log

if TYPE_CHECKING:
    Handler = grpc.RpcMethodHandler[Any, Any]

SWEEP_SECONDS = 1
_GRACE_SECONDS = 5  # in a burst, a message that was sent at once can take a while to be read
_APPENDS = "/StreamAppends"  # idle between steps by design, and limited by KeptStreams

_SILENT = metrics.RPC_ERRORS.labels("silent_caller")


class Silence(grpc.ServerInterceptor):
    """gRPC would wait for a call's one request without limit, so here every call's requests are read as a stream."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._waiting_since: dict[Rpc, float] = {}  # oldest first
        self._lock = threading.Lock()

    def intercept_service(
        self,
        continuation: "Callable[[grpc.HandlerCallDetails], Handler | None]",
        handler_call_details: grpc.HandlerCallDetails,
    ) -> "Handler | None":
        if (handler := continuation(handler_call_details)) is None:
            return None
        behaviour: Any = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        may_idle = handler_call_details.method.endswith(_APPENDS)
        read = partial(self._each, may_idle=may_idle) if handler.request_streaming else self._only

        @wraps(behaviour)  # the health service marks its Watch as one that takes a callback, and no thread
        def timed(requests: Iterator[Any], call: Rpc, *callback: object) -> Any:
            return behaviour(read(requests, call), call, *callback)

        coding = handler.request_deserializer, handler.response_serializer
        if handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(timed, *coding)
        return grpc.stream_unary_rpc_method_handler(timed, *coding)

    def sweep(self) -> None:
        """Cancels those that have waited too long, and the oldest of too many. No other status can reach them."""
        now = self._clock()
        with self._lock:
            silent = [
                (call, now - since) for call, since in self._waiting_since.items() if now - since > _GRACE_SECONDS
            ]
        excess = len(silent) - limits.SILENT_CALLS
        ended = [call for at, (call, seconds) in enumerate(silent) if at < excess or seconds > limits.SILENCE_SECONDS]
        for call in ended:
            call.cancel()
        if ended:
            _SILENT.inc(len(ended))
            log.warning("silent calls cancelled", calls=len(ended))

    def _only(self, requests: Iterator[Any], call: Rpc) -> Any:
        if (request := self._next(requests, call)) is None:
            call.abort(grpc.StatusCode.INVALID_ARGUMENT, "the call ended without a request")
        return request

    def _each(self, requests: Iterator[Any], call: Rpc, may_idle: bool) -> Iterator[Any]:
        while (request := self._next(requests, call)) is not None:
            yield request
            if may_idle:
                yield from requests
                return

    def _next(self, requests: Iterator[Any], call: Rpc) -> Any:
        with self._lock:
            self._waiting_since[call] = self._clock()
        try:
            return next(requests, None)
        finally:
            with self._lock:
                del self._waiting_since[call]
