"""Gives each gRPC call its tenant, and ends it if its token is withdrawn."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import grpc

from dreamd_server.api.reporting import note_turned_away
from dreamd_server.errors import Unauthenticated
from dreamd_server.tenants.grant import Grant
from dreamd_server.tenants.registry import Tenants

Rpc = grpc.ServicerContext
if TYPE_CHECKING:
    Handler = grpc.RpcMethodHandler[Any, Any]

_OPEN_TO_ALL = "/grpc.health.v1.Health/"
_GRANT = "dreamd_grant"  # an attribute of each call that was let in
# A stream that waits for its caller cannot be given a status. It is cancelled, once the others have had theirs.
_CANCEL_SECONDS = 0.5


def grant_of(call: Rpc) -> Grant:
    grant: Grant = getattr(call, _GRANT)
    return grant


def tenant_of(call: Rpc) -> str:
    """Raises Unauthenticated once the call's token has been withdrawn."""
    if (grant := grant_of(call)).is_withdrawn:
        raise Unauthenticated("the token has been withdrawn")
    return grant.tenant


def on_withdrawal(call: Rpc, ending: Callable[[], None]) -> None:
    call_off = grant_of(call).on_withdrawal(ending)
    if not call.add_callback(call_off):
        call_off()


class TokenCheck(grpc.ServerInterceptor):
    """Runs in the one thread that accepts all calls, so it leaves anything that may block to the call's thread."""

    def __init__(self, tenants: Tenants) -> None:
        self._tenants = tenants

    def intercept_service(
        self,
        continuation: "Callable[[grpc.HandlerCallDetails], Handler | None]",
        handler_call_details: grpc.HandlerCallDetails,
    ) -> "Handler | None":
        handler = continuation(handler_call_details)
        if handler is None:
            note_turned_away("unknown_method")
        if handler is None or handler_call_details.method.startswith(_OPEN_TO_ALL):
            return handler
        given = str(dict(handler_call_details.invocation_metadata or ()).get("authorization", ""))
        token = given.removeprefix("Bearer ") if given.startswith("Bearer ") else ""
        coding = handler.request_deserializer, handler.response_serializer
        if handler.unary_unary and (grant := self._tenants.known(token)):
            return grpc.unary_unary_rpc_method_handler(partial(_single, handler.unary_unary, grant), *coding)
        # As a stream, a call of any shape can be refused before its request is read.
        return grpc.stream_stream_rpc_method_handler(partial(self._stream, handler, token), *coding)

    def _stream(self, handler: "Handler", token: str, requests: Iterator[Any], call: Rpc) -> Iterator[Any]:
        try:
            if not (grant := self._tenants.admit(token)):
                note_turned_away("bad_token", code="UNAUTHENTICATED", peer=call.peer())
                raise Unauthenticated("the token is missing or wrong")
            setattr(call, _GRANT, grant)
            on_withdrawal(call, partial(_end_stream, call))
            yield from _while_allowed(_responses(handler, _while_allowed(requests, call), call), call)
        except Unauthenticated as refusal:
            call.abort(grpc.StatusCode.UNAUTHENTICATED, str(refusal))


def _single(behaviour: Callable[[Any, Rpc], Any], grant: Grant, request: Any, call: Rpc) -> Any:
    setattr(call, _GRANT, grant)
    try:
        return behaviour(request, call)
    except Exception:
        if grant.is_withdrawn:
            _note_withdrawal(call)
        raise


def _end_stream(call: Rpc) -> None:
    _note_withdrawal(call)
    threading.Timer(_CANCEL_SECONDS, call.cancel).start()


def _note_withdrawal(call: Rpc) -> None:
    note_turned_away("withdrawn_token", code="UNAUTHENTICATED", tenant=grant_of(call).tenant)


def _responses(handler: "Handler", requests: Iterator[Any], call: Rpc) -> Iterator[Any]:
    behaviour: Any = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
    for request in [requests] if handler.request_streaming else islice(requests, 1):
        answer = behaviour(request, call)
        yield from answer if handler.response_streaming else [answer]


def _while_allowed(messages: Iterator[Any], call: Rpc) -> Iterator[Any]:
    """Checks the token before each message, and at the end, or a stream that was cut short would seem whole."""
    for message in messages:
        tenant_of(call)
        yield message
    tenant_of(call)
