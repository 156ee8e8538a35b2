"""TLS for the gRPC listener and the proxy."""

import ssl

import grpc

from dreamd_server.errors import CannotStart
from dreamd_server.flag_files import text_of
from dreamd_server.settings import Settings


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
