"""Gives a gRPC call its span."""

from collections.abc import Callable
from typing import Any

from dreamd_server import tracing
from dreamd_server.api.access import Call, grant_of
from dreamd_server.api.reporting import session_id


def traced(service: str, method: str, behaviour: Callable[[Any, Call], Any]) -> Callable[[Any, Call], Any]:
    def within_a_span(request: Any, call: Call) -> Any:
        headers = {key: str(value) for key, value in call.invocation_metadata() if key in ("traceparent", "tracestate")}
        with tracing.serving(f"{service}/{method}", headers):
            tracing.note({"rpc.system": "grpc", "rpc.service": service, "rpc.method": method})
            tracing.note({"dreamd.tenant": grant_of(call).tenant, "dreamd.session_id": session_id(request)})
            return behaviour(request, call)

    return within_a_span
