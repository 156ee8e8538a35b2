"""Who may call: the token, and TLS."""

import hmac
import ssl
from collections.abc import Callable
from typing import Any

import grpc

from dreamd_server.errors import CannotStart
from dreamd_server.flag_files import text_of
from dreamd_server.settings import Settings

_OPEN_TO_ALL = "/grpc.health.v1.Health/"


def required_token(settings: Settings) -> str:
    if settings.token and settings.token_file:
        raise CannotStart("give --token or --token-file, not both")
    token = (text_of("--token-file", settings.token_file) if settings.token_file else settings.token).strip()
    if (settings.token or settings.token_file) and not (token and token.isascii() and token.isprintable()):
        raise CannotStart("the token must be one line of ASCII text")
    return token


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.tls_cert or settings.tls_key or settings.tls_client_ca):
        return None
    if not (settings.tls_cert and settings.tls_key):
        raise CannotStart("TLS needs both --tls-cert and --tls-key")
    _tls_files(settings)  # names a file that cannot be read
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_client_ca:
            context.load_verify_locations(settings.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except ssl.SSLError as error:
        raise CannotStart(
            f"the TLS files must be PEM, with an unencrypted key that fits the certificate: {error}"
        ) from None
    return context


def tls_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    if not tls_context(settings):  # this checks the files, of which gRPC would only say that it cannot bind
        return None
    key, chain, roots = _tls_files(settings)
    return grpc.ssl_server_credentials([(key, chain)], roots, require_client_auth=bool(roots))


def _tls_files(settings: Settings) -> tuple[bytes, bytes, bytes | None]:
    key, chain = text_of("--tls-key", settings.tls_key), text_of("--tls-cert", settings.tls_cert)
    authority = text_of("--tls-client-ca", settings.tls_client_ca) if settings.tls_client_ca else ""
    return key.encode(), chain.encode(), authority.encode() or None


class TokenCheck(grpc.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()
        # As a stream, it answers a call of any shape without reading the request.
        self._refusal: grpc.RpcMethodHandler[Any, Any] = grpc.stream_stream_rpc_method_handler(
            lambda _, call: call.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
        )

    def intercept_service(
        self,
        continuation: "Callable[[grpc.HandlerCallDetails], grpc.RpcMethodHandler[Any, Any] | None]",
        handler_call_details: grpc.HandlerCallDetails,
    ) -> "grpc.RpcMethodHandler[Any, Any] | None":
        given = str(dict(handler_call_details.invocation_metadata or ()).get("authorization", ""))
        is_allowed = hmac.compare_digest(given.encode(errors="replace"), self._expected)
        if is_allowed or handler_call_details.method.startswith(_OPEN_TO_ALL):
            return continuation(handler_call_details)
        return self._refusal
