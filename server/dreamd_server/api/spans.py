"""Gives a gRPC call its span."""

from collections.abc import Callable
from typing import Any

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import tracing
from dreamd_server.api.access import Rpc, grant_of
from dreamd_server.api.reporting import session_id

_HEADERS = ("traceparent", "tracestate")


def traced(service: str, method: str, behaviour: Callable[[Any, Rpc], Any]) -> Callable[[Any, Rpc], Any]:
    def within_a_span(request: Any, call: Rpc) -> Any:
        with tracing.serving(f"{service}/{method}", _trace_headers(request, call)):
            tracing.note({"rpc.system": "grpc", "rpc.service": service, "rpc.method": method})
            tracing.note({"dreamd.tenant": grant_of(call).tenant, "dreamd.session_id": session_id(request)})
            return behaviour(request, call)

    return within_a_span


def _trace_headers(request: object, call: Rpc) -> dict[str, str]:
    """A stream of appends outlives many traces, so each append may name its own."""
    if isinstance(request, pb.StreamAppendsRequest) and request.traceparent:
        return {name: getattr(request, name) for name in _HEADERS}
    return {name: str(value) for name, value in call.invocation_metadata() if name in _HEADERS}
