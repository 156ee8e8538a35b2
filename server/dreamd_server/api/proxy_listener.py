"""The proxy's place in the sidecar. Its HTTP library is loaded when the first door opens."""

import socket
import threading
from contextlib import ExitStack
from itertools import product
from typing import TYPE_CHECKING

from dreamd_server import metrics
from dreamd_server.api.listener import check_reach, host_and_port
from dreamd_server.api.tls import tls_context
from dreamd_server.errors import CannotStart
from dreamd_server.formats import Format
from dreamd_server.proxy.calls import Outcome
from dreamd_server.proxy.door import Door
from dreamd_server.proxy.faults import CAUSES
from dreamd_server.sessions.service import Sessions
from dreamd_server.settings import Settings
from dreamd_server.tenants.registry import Tenants

if TYPE_CHECKING:
    from dreamd_server.proxy.server import OpenDoor, Proxy


class LazyProxy:
    def __init__(self, sessions: Sessions, tenants: Tenants) -> None:
        self._sessions, self._tenants = sessions, tenants
        self._proxy: Proxy | None = None
        self._lock = threading.Lock()
        apis = [*(format.name.lower() for format in Format), "count_tokens"]
        metrics.start_proxy_series([*product(apis, Outcome), ("other", Outcome.PASSED)], CAUSES)

    def open(self, listening: socket.socket, door: Door) -> "OpenDoor":
        from dreamd_server.proxy.conversations import ProxiedConversations
        from dreamd_server.proxy.server import Proxy

        with self._lock:
            self._proxy = self._proxy or Proxy(ProxiedConversations(self._sessions), self._tenants)
            return self._proxy.open(listening, door)

    def close(self) -> None:
        with self._lock:
            if self._proxy:
                self._proxy.close()


class ProxyListener:
    """The door that the settings ask for, if any. Like Listener, it checks them when it is made."""

    def __init__(self, settings: Settings, tenants: Tenants) -> None:
        tls = tls_context(settings)
        self._door = Door(settings.openai_upstream, settings.anthropic_upstream, tls=tls)
        self._address = host_and_port("--proxy-listen", settings.proxy_listen) if settings.proxy_listen else None
        if self._address is None:
            return
        if not (settings.openai_upstream or settings.anthropic_upstream):
            raise CannotStart("--proxy-listen needs --openai-upstream, --anthropic-upstream or both")
        check_reach(*self._address, has_token=tenants.needs_token, has_tls=bool(tls))

    def start(self, proxy: LazyProxy, held: ExitStack) -> str:
        """Returns its URL, with the port that it got; empty if it is off."""
        if self._address is None:
            return ""
        host, port = self._address
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listening = socket.create_server((host.strip("[]"), port), family=family, dualstack_ipv6=host == "[::]")
        except (OSError, ValueError):
            raise CannotStart(
                f"cannot listen on {host}:{port} for --proxy-listen: it is in use, or not this host's to use"
            ) from None
        held.enter_context(listening)
        url = f"{'https' if self._door.tls else 'http'}://{host}:{listening.getsockname()[1]}"
        held.callback(proxy.open(listening, self._door).close)
        return url
