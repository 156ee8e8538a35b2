"""What surrounds every RPC: admission, status codes, timing and the error log."""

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
from dreamd_server.api.access import Rpc, grant_of
from dreamd_server.api.admission import KeptStreams, Slots, Turns
from dreamd_server.api.decoding import decoded
from dreamd_server.limits import MIB
from dreamd_server.logs import described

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


def _session_of(request: Any, call: Rpc) -> tuple[str, str]:
    return grant_of(call).tenant, reporting.session_id(request)


class _Method:
    """Takes requests as bytes: gRPC would decode them in the one thread that serves all calls."""

    def __init__(
        self, descriptor: MethodDescriptor, behaviour: Callable[[Any, Rpc], Any], limit: Slots | Turns
    ) -> None:
        name = "AppendMessage" if descriptor.name == _APPENDS else descriptor.name
        if tracing.is_on() and (descriptor.name == _APPENDS or not descriptor.server_streaming):
            behaviour = spans.traced(SERVICE.full_name, name, behaviour)
        self._name, self._behaviour, self._limit = name, behaviour, limit
        self._decoded = partial(decoded, message_factory.GetMessageClass(descriptor.input_type))
        for code in _OUR_FAULTS:
            metrics.RPC_SECONDS.labels(name, code.name)
        self._observe_success = metrics.RPC_SECONDS.labels(name, StatusCode.OK.name).observe

    def single(self, data: bytes | Iterator[bytes], call: Rpc) -> Any:
        started, request = time.perf_counter(), None
        try:
            size = len(data) if isinstance(data, bytes) else 0
            with _bulky_turn if size > _BULKY_BYTES else nullcontext():
                request = self._decoded(data) if isinstance(data, bytes) else map(self._decoded, data)
                with self._limit.admitted(_session_of(request, call), size, call):
                    response = self._behaviour(request, call)
        except Exception as error:
            self._fail(error, request, call, started)
        finally:
            if (seconds := time.perf_counter() - started) > metrics.SLOW_SECONDS and self._name not in _MAY_TAKE_LONG:
                metrics.note_slow("grpc", seconds, **reporting.about(self._name, grant_of(call).tenant, request))
        self._observe_success(seconds)
        return response

    def stream(self, data: bytes, call: Rpc) -> Iterator[Any]:
        started, request = time.perf_counter(), None
        try:
            request = self._decoded(data)
            with self._limit.admitted(_session_of(request, call), len(data), call):
                yield from self._behaviour(request, call)
        except Exception as error:
            self._fail(error, request, call, started)
        self._observe_success(time.perf_counter() - started)

    def _fail(self, error: Exception, request: Any, call: Rpc, started: float) -> NoReturn:
        code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), StatusCode.INTERNAL)
        if isinstance(error, grpc.RpcError):  # the caller has left
            code = StatusCode.CANCELLED
        metrics.RPC_SECONDS.labels(self._name, code.name).observe(time.perf_counter() - started)
        if code not in (StatusCode.CANCELLED, StatusCode.UNAUTHENTICATED):  # `access` tells of tokens
            about = reporting.about(self._name, grant_of(call).tenant, request)
            reporting.note_error(error, code in _OUR_FAULTS, code=code.name, **about)
        call.abort(code, described(error))


def method_handlers(
    service: object, requests: Turns, streams: Slots, appends: KeptStreams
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
