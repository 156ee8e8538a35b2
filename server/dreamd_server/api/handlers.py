"""What surrounds every RPC: a limit on how many run at once, status codes, timing and the error log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from grpc import StatusCode

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import errors, metrics, tracing
from dreamd_server.api import reporting, spans
from dreamd_server.api.access import grant_of
from dreamd_server.api.decoding import decoded
from dreamd_server.limits import APPEND_STREAMS, MIB
from dreamd_server.logs import described

Call = grpc.ServicerContext

SERVICE = pb.DESCRIPTOR.services_by_name["MemoryService"]

_CODES: dict[type[Exception], StatusCode] = {
    errors.InvalidInput: StatusCode.INVALID_ARGUMENT,
    errors.Unauthenticated: StatusCode.UNAUTHENTICATED,
    errors.NotFound: StatusCode.NOT_FOUND,
    errors.AlreadyExists: StatusCode.ALREADY_EXISTS,
    errors.MovedOn: StatusCode.ABORTED,
    errors.WrongState: StatusCode.FAILED_PRECONDITION,
    errors.Exhausted: StatusCode.RESOURCE_EXHAUSTED,
    errors.Unavailable: StatusCode.UNAVAILABLE,
    errors.Damaged: StatusCode.DATA_LOSS,
}
_OUR_FAULTS = (StatusCode.RESOURCE_EXHAUSTED, StatusCode.UNAVAILABLE, StatusCode.INTERNAL, StatusCode.DATA_LOSS)
_WAITS_FOR_A_SUMMARIZER = "CompactSession"  # counted with the streams, so that an outage cannot crowd out appends
_MAY_TAKE_LONG = (_WAITS_FOR_A_SUMMARIZER, "ImportSession", "Redact", "DeleteSessions")
_APPENDS = "StreamAppends"  # each of its appends is limited, timed and logged as an AppendMessage
_BULKY_BYTES = 8 * MIB
_bulky_turn = threading.Semaphore(2)  # such a request takes several times its size while it is handled
_no_turn = nullcontext()


class Slots:
    """Counts calls in progress, and refuses one too many rather than queue it."""

    def __init__(self, what: str, most: int) -> None:
        self.taken = 0
        self._what, self._most = what, most
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self.taken >= self._most:
                raise errors.Busy(f"the server is at its limit of {self._most:,} {self._what}")
            self.taken += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.taken -= 1


class _Method:
    """Takes requests as bytes: gRPC would decode them in the one thread that serves all calls."""

    def __init__(self, descriptor: MethodDescriptor, behaviour: Callable[[Any, Call], Any], slots: Slots) -> None:
        name = "AppendMessage" if descriptor.name == _APPENDS else descriptor.name
        if tracing.is_on() and (descriptor.name == _APPENDS or not descriptor.server_streaming):
            behaviour = spans.traced(SERVICE.full_name, name, behaviour)
        self._name, self._behaviour, self._slots = name, behaviour, slots
        self._decoded = partial(decoded, message_factory.GetMessageClass(descriptor.input_type))
        for code in _OUR_FAULTS:
            metrics.RPC_SECONDS.labels(name, code.name)
        self._observe_success = metrics.RPC_SECONDS.labels(name, StatusCode.OK.name).observe

    def single(self, data: bytes | Iterator[bytes], call: Call) -> Any:
        started, request = time.perf_counter(), None
        try:
            with self._slots, _bulky_turn if isinstance(data, bytes) and len(data) > _BULKY_BYTES else _no_turn:
                request = self._decoded(data) if isinstance(data, bytes) else map(self._decoded, data)
                response = self._behaviour(request, call)
        except Exception as error:
            self._fail(error, request, call, started)
        finally:
            if (seconds := time.perf_counter() - started) > metrics.SLOW_SECONDS and self._name not in _MAY_TAKE_LONG:
                metrics.note_slow("grpc", seconds, **reporting.about(self._name, grant_of(call).tenant, request))
        self._observe_success(seconds)
        return response

    def stream(self, data: bytes, call: Call) -> Iterator[Any]:
        started, request = time.perf_counter(), None
        try:
            with self._slots:
                request = self._decoded(data)
                yield from self._behaviour(request, call)
        except Exception as error:
            self._fail(error, request, call, started)
        self._observe_success(time.perf_counter() - started)

    def _fail(self, error: Exception, request: Any, call: Call, started: float) -> NoReturn:
        code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), StatusCode.INTERNAL)
        if isinstance(error, grpc.RpcError):  # the caller left in the middle of its stream
            code = StatusCode.CANCELLED
        metrics.RPC_SECONDS.labels(self._name, code.name).observe(time.perf_counter() - started)
        if code not in (StatusCode.CANCELLED, StatusCode.UNAUTHENTICATED):  # `access` tells of tokens
            about = reporting.about(self._name, grant_of(call).tenant, request)
            reporting.note_error(error, code in _OUR_FAULTS, code=code.name, **about)
        call.abort(code, described(error))


class KeptStreams:
    """Streams of appends. Each holds a thread, so only so many are kept, and a server that stops ends them."""

    def __init__(self) -> None:
        self._idle: set[Call] = set()
        self._most = APPEND_STREAMS

    def serve(self, append: Callable[[bytes, Call], Any], requests: Iterator[bytes], call: Call) -> Iterator[Any]:
        self._idle.add(call)
        try:
            for data in requests:
                self._idle.discard(call)
                response = append(data, call)
                yield response
                # An idle stream holds on to its last request and response.
                if len(self._idle) >= self._most or len(data) + response.ByteSize() > MIB:
                    return
                self._idle.add(call)
        finally:
            self._idle.discard(call)

    def close(self) -> None:
        self._most = 0
        for call in list(self._idle):
            call.cancel()


def method_handlers(
    service: object, requests: Slots, streams: Slots, appends: KeptStreams
) -> "dict[str, grpc.RpcMethodHandler[Any, Any]]":
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
    for descriptor in SERVICE.methods:
        name = descriptor.name
        lasts = descriptor.client_streaming or descriptor.server_streaming or name == _WAITS_FOR_A_SUMMARIZER
        method = _Method(descriptor, getattr(service, name), streams if lasts and name != _APPENDS else requests)
        encode = message_factory.GetMessageClass(descriptor.output_type).SerializeToString
        if name == _APPENDS:
            handlers[name] = grpc.stream_stream_rpc_method_handler(partial(appends.serve, method.single), None, encode)
        elif descriptor.server_streaming:
            handlers[name] = grpc.unary_stream_rpc_method_handler(method.stream, None, encode)
        elif descriptor.client_streaming:
            handlers[name] = grpc.stream_unary_rpc_method_handler(method.single, None, encode)
        else:
            handlers[name] = grpc.unary_unary_rpc_method_handler(method.single, None, encode)
    return handlers
