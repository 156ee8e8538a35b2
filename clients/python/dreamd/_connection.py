"""Where the sidecar is, and how to prove who is calling."""

import os
from pathlib import Path

import grpc

from ._errors import InvalidInput

File = str | os.PathLike[str]

DEFAULT_ADDRESS = "127.0.0.1:50051"
CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),  # http_proxy would capture even loopback
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_retries", 0),  # the client has its own, and gRPC's keep a copy of each request
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),  # a new client does not inherit another's back-off
)


def _setting(given: File | None, variable: str) -> str:
    """None takes the variable; an empty string turns the setting off."""
    return os.environ.get(variable, "") if given is None else os.fspath(given)


def _read(path: str, what: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise InvalidInput(f"cannot read the {what} {path}: {error.strerror}") from None


def address_of(address: str | None) -> str:
    address = _setting(address, "DREAMD_ADDRESS") or DEFAULT_ADDRESS
    if address.startswith(("http://", "https://")):
        raise InvalidInput("the address is a URL, but must be HOST:PORT or unix:PATH")
    return address


def metadata_of(token: str | None, token_file: File | None) -> tuple[tuple[str, str], ...] | None:
    if token is None and token_file is None:
        token, token_file = os.environ.get("DREAMD_TOKEN"), os.environ.get("DREAMD_TOKEN_FILE")
    if not token and token_file:
        token = (_read(os.fspath(token_file), "token file") or b"").decode("utf-8-sig", errors="replace")
        if not token.strip():
            raise InvalidInput(f"the token file {token_file} is empty")
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("the token must be one line of printable ASCII")
    return (("authorization", f"Bearer {token}"),) if token else None


def credentials_of(ca: File | None, cert: File | None, key: File | None) -> grpc.ChannelCredentials | None:
    files = {
        "TLS authority": _setting(ca, "DREAMD_TLS_CA"),
        "TLS client key": _setting(key, "DREAMD_TLS_CLIENT_KEY"),
        "TLS client certificate": _setting(cert, "DREAMD_TLS_CLIENT_CERT"),
    }
    if bool(files["TLS client key"]) != bool(files["TLS client certificate"]):
        raise InvalidInput("mutual TLS needs both a client certificate and its key")
    pems = [_read(path, what) for what, path in files.items()]
    for (what, path), pem in zip(files.items(), pems, strict=True):
        if pem is not None and b"-----BEGIN " not in pem:
            raise InvalidInput(f"the {what} {path} is not a PEM file")
    return grpc.ssl_channel_credentials(*pems) if any(pems) else None
