import socket
from contextlib import ExitStack, closing
from functools import cache

import pytest

from dreamd_server.proxy.server import Door, Proxy
from dreamd_server.settings import Settings
from dreamd_server.tenants.registry import Tenants
from tests.proxy.caller import Caller
from tests.proxy.doubles import ScriptedConversations
from tests.proxy.provider import Provider


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def conversations():
    """A test file may override this with the real ones."""
    return ScriptedConversations()


@pytest.fixture
def open_door(provider, conversations):
    """Opens a door of a proxy in this process, and returns its Caller. Both upstreams default to `provider`."""
    with ExitStack() as held:
        proxy_with = cache(
            lambda token: held.enter_context(closing(Proxy(conversations, Tenants(Settings(token=token)))))
        )

        def open_one(token="", **fields):
            listening = socket.create_server(("127.0.0.1", 0))
            address = f"127.0.0.1:{listening.getsockname()[1]}"
            return Caller(address, proxy_with(token).open(listening, Door(**provider.settings | fields)))

        yield open_one


@pytest.fixture
def proxy(open_door):
    return open_door()


@pytest.fixture
def start_proxy(start_sidecar, provider):
    """Starts a real sidecar in front of `provider`. Its Caller is `sidecar.proxy`; a restart keeps the address."""

    def start(**settings):
        sidecar = start_sidecar(**{"proxy_listen": "127.0.0.1:0"} | provider.settings | settings)
        address = sidecar.process.stdout.readline().decode().strip().rpartition("/")[2]
        sidecar.variables["DREAMD_PROXY_LISTEN"], sidecar.proxy = address, Caller(address)
        return sidecar

    return start
