"""The gRPC listener, with health and reflection."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import filelock
import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from dreamd_server import limits
from dreamd_server.api import access
from dreamd_server.api.handlers import SERVICE
from dreamd_server.api.silence import Silence
from dreamd_server.api.tls import tls_credentials
from dreamd_server.errors import CannotStart
from dreamd_server.logs import log
from dreamd_server.proxy.door import is_loopback
from dreamd_server.settings import Settings
from dreamd_server.tenants.registry import Tenants

_DRAIN_SECONDS = 2
_SOCKET_PATH_BYTES = 107 if sys.platform == "linux" else 103
# Each call holds one; they start on demand. Silent calls count twice: new streams of appends, and all others.
_THREADS = limits.STREAMS + limits.APPEND_STREAMS + limits.CONCURRENT_REQUESTS + 2 * limits.SILENT_CALLS
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.max_receive_message_length", 2 * limits.REQUEST_BYTES),  # up to here, the refusal is in our words
    ("grpc.max_send_message_length", -1),
    ("grpc.keepalive_time_ms", 60_000),  # finds watchers that vanished without a word
    ("grpc.server.max_pending_requests", limits.OPEN_RPCS),  # or it would cancel some calls of a burst at random
    ("grpc.server.max_pending_requests_hard_limit", limits.OPEN_RPCS),
]


def host_and_port(flag: str, address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 65_536):
        raise CannotStart(f"{flag} is {address!r}, but must be HOST:PORT")
    if ":" in host and not host.startswith("["):
        raise CannotStart(f"{flag} is {address!r}, but must be HOST:PORT, with brackets round an IPv6 host")
    # gRPC is content with either of localhost's addresses, so two servers could each hold one.
    return "127.0.0.1" if host == "localhost" else host, int(port)


def check_reach(host: str, port: int, has_token: bool, has_tls: bool) -> None:
    if is_loopback(host):
        return
    if not has_token:
        raise CannotStart(
            f"{host}:{port} can be reached from other hosts, so it needs DREAMD_TOKEN, --token-file or --tenants-file"
        )
    if not has_tls:
        log.warning("the token and all messages cross the network unencrypted; see --tls-cert")


def _socket_path(address: str) -> str:
    path = address.removeprefix("unix:").removeprefix("//")
    if not 0 < len(os.fsencode(path)) <= _SOCKET_PATH_BYTES:
        raise CannotStart(f"--listen needs a socket path of 1 to {_SOCKET_PATH_BYTES} bytes after unix:")
    if os.path.exists(path) and not Path(path).is_socket():
        raise CannotStart(f"cannot listen on {address}: there is a file that is not a socket")
    return path


class Listener:
    """Checks its settings when made, so that a bad one is refused before any store is opened."""

    def __init__(self, settings: Settings, tenants: Tenants) -> None:
        self.address = settings.listen
        self.silence = Silence()
        self._tenants = tenants
        self._credentials = tls_credentials(settings)
        self._path: str | None = None
        if self.address.startswith("unix:"):
            self._path = _socket_path(self.address)
            return
        host, port = host_and_port("--listen", self.address)
        self.address = f"{host}:{port}"
        check_reach(host, port, has_token=tenants.needs_token, has_tls=bool(self._credentials))

    def start(self, handlers: "dict[str, grpc.RpcMethodHandler[Any, Any]]", held: ExitStack) -> None:
        server = grpc.server(
            ThreadPoolExecutor(_THREADS, "request"),
            interceptors=[self.silence, access.TokenCheck(self._tenants)],
            options=_OPTIONS,
            maximum_concurrent_rpcs=limits.OPEN_RPCS,
        )
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)])
        status = health.HealthServicer()
        status.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(status, server)
        reflection.enable_server_reflection([SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        if self._path is None:
            self.address = f"{self.address.rpartition(':')[0]}:{self._bind(server)}"
        else:
            self._bind_unix(server, self._path, held)
        server.start()
        held.callback(lambda: server.stop(_DRAIN_SECONDS).wait(_DRAIN_SECONDS + 0.5))
        held.callback(status.enter_graceful_shutdown)

    def _bind(self, server: grpc.Server) -> int:
        try:
            if self._credentials:
                return server.add_secure_port(self.address, self._credentials)
            return server.add_insecure_port(self.address)
        except RuntimeError:
            raise CannotStart(f"cannot listen on {self.address}: it is in use, or not this host's to use") from None

    def _bind_unix(self, server: grpc.Server, path: str, held: ExitStack) -> None:
        """gRPC would take over a live socket, so make sure that there is none."""
        in_use = CannotStart(f"cannot listen on {self.address}: it is in use")
        try:
            held.enter_context(filelock.FileLock(f"{path}.lock", blocking=False, mode=0o600, thread_local=False))
        except filelock.Timeout:
            raise in_use from None
        except OSError as error:
            raise CannotStart(f"cannot listen on {self.address}: {error.strerror}") from None
        with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
            probe.connect(path)
            raise in_use
        previous = os.umask(0o177)
        try:
            self._bind(server)
        finally:
            os.umask(previous)
