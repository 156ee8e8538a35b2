"""The HTTP listener for probes and Prometheus. It serves no session data, so a pod may open it."""

import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from prometheus_client import MetricsHandler

from dreamd_server.api.listener import host_and_port
from dreamd_server.errors import CannotStart


def start(address: str, why_not_ready: Callable[[], str], held: ExitStack) -> str:
    """Returns the address, with the port that it got; empty if the listener is off."""
    if not address:
        return ""
    host, port = host_and_port("--ops-listen", address)

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path == "/readyz" and (why := why_not_ready()):
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, why)
            elif path in ("/healthz", "/readyz"):
                self._answer(HTTPStatus.OK)
            else:
                self._answer(HTTPStatus.NOT_FOUND)

        def _answer(self, status: HTTPStatus, text: str = "") -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text or status.phrase}\n".encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        request_queue_size = 128  # past the default of 5, a probe would wait a second to connect
        server_bind = TCPServer.server_bind  # HTTPServer's own looks up a name, which can take seconds

        def handle_error(self, request: Any, client_address: Any) -> None:
            """A prober that hangs up is no news."""

    try:
        server = held.enter_context(Server((host.strip("[]"), port), Handler))
    except OSError as error:
        raise CannotStart(f"cannot listen on {address} for --ops-listen: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
    held.callback(server.shutdown)
    return f"{host}:{server.server_address[1]}"
