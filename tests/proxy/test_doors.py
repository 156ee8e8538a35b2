"""Who gets in, and how doors open and close."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import IncompleteRead

import pytest
import trustme
from yarl import URL

from dreamd_server import limits
from dreamd_server.errors import CannotStart
from dreamd_server.formats import Format
from dreamd_server.proxy.server import Door, Proxy
from dreamd_server.proxy.upstream import proxy_for
from dreamd_server.settings import Settings
from dreamd_server.tenants.registry import Tenants
from tests.ports import free_port
from tests.proxy.provider import AWAIT_HANG_UP, Provider, request, stream
from tests.sidecar import eventually

CHAT = Format.OPENAI_CHAT
TALK = [{"role": "user", "content": "Hello."}]


@pytest.mark.parametrize("path", ["/v1/messages", "/mcp"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example"},
        {"Host": "localhost.site.example:80"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1.site.example"},
        {"Origin": "null"},
    ],
)
def test_a_web_page_cannot_use_a_door_without_a_token(proxy, provider, path, headers):
    assert (proxy.send("POST", path, b"{}", headers).status, provider.received) == (403, [])


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:8080"])
def test_every_name_of_loopback_gets_in(proxy, host):
    assert proxy.call(CHAT, TALK, {"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/embeddings", "/mcp"])
@pytest.mark.parametrize("headers", [{}, {"x-dreamd-token": "wröng"}, {"Authorization": "Bearer right"}])
def test_a_token_that_is_set_is_needed_on_loopback_too(open_door, provider, path, headers):
    assert (open_door(token="right").send("POST", path, b"{}", headers).status, provider.received) == (401, [])


def test_the_token_lets_any_host_name_in_and_is_not_forwarded(open_door, provider, conversations):
    assert open_door(token="right").call(CHAT, TALK, {"x-dreamd-token": "right", "Host": "dreamd.svc"}).status == 200
    assert "right" not in [*provider.received[0].headers.values(), *conversations.calls[0].headers.values()]


def test_no_door_opens_beyond_loopback_without_a_token(conversations, provider):
    with (
        closing(Proxy(conversations, Tenants(Settings()))) as proxy,
        socket.socket() as unbound,
        pytest.raises(CannotStart, match="token"),
    ):
        proxy.open(unbound, Door(**provider.settings))


def test_no_door_leads_to_itself(conversations):
    with (
        closing(Proxy(conversations, Tenants(Settings()))) as proxy,
        socket.create_server(("127.0.0.1", 0)) as listening,
    ):
        door = Door(anthropic_upstream=f"http://localhost:{listening.getsockname()[1]}")
        with pytest.raises(CannotStart, match="own address"):
            proxy.open(listening, door)


def test_each_door_has_its_own_upstream_and_closes_alone(open_door, provider):
    with Provider() as another:
        first, second = open_door(), open_door(**another.settings)
        first.call(CHAT, TALK, {"Authorization": "first"})
        first.door.close()
        first.door.close()
        second.call(CHAT, TALK, {"Authorization": "second"})
    keys = [[got.headers["Authorization"] for got in upstream.received] for upstream in (provider, another)]
    assert keys == [["first"], ["second"]]
    with pytest.raises(ConnectionRefusedError):
        first.call(CHAT, TALK)


def is_closed(caller):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", URL(caller.url).port)) != 0


def test_closing_lets_a_call_finish_and_breaks_off_one_that_does_not(proxy, provider):
    gate = threading.Event()
    provider.answer(stream([gate, b"end"]), stream([AWAIT_HANG_UP]))
    ending, endless = (proxy.begin("POST", "/v1/chat/completions", request(CHAT, TALK)).getresponse() for _ in range(2))
    with ThreadPoolExecutor(1) as closer:
        closer.submit(proxy.door.close)
        eventually(lambda: is_closed(proxy))
        gate.set()
        assert ending.read() == b"end"
    with pytest.raises(IncompleteRead):
        endless.read()
    assert provider.hung_up.wait(30)


def test_an_upstreams_certificate_is_checked_against_ssl_cert_file(open_door, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca")
    with Provider(context) as secure:
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        assert (open_door(**secure.settings).call(CHAT, TALK).status, secure.received) == (502, [])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
        assert open_door(**secure.settings).call(CHAT, TALK).status == 200


def test_an_http_proxy_of_the_environment_is_used(open_door, provider, monkeypatch):
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.setenv("no_proxy", "")
    assert open_door(openai_upstream="http://models.invalid/v1").call(CHAT, TALK).status == 200
    assert provider.received[0].path == "http://models.invalid/v1/chat/completions"


def test_loopback_and_no_proxy_are_reached_directly(monkeypatch):
    relay = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("https_proxy", relay)
    monkeypatch.setenv("no_proxy", ".inside.invalid")
    hosts = ("models.invalid", "a.inside.invalid", "localhost", "127.0.0.1:8443", "[::1]")
    assert [proxy_for(URL(f"https://{host}")) for host in hosts] == [f"http://{relay}", None, None, None, None]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/files"])
@pytest.mark.parametrize("length", [100, 10 * limits.MIB])
def test_a_body_that_stops_coming_times_out(proxy, monkeypatch, path, length):
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.05)
    response = proxy.send("POST", path, b"{", {"Content-Length": str(length), "anthropic-version": "1"})
    assert (response.status, b"no more of the body came" in response.data) == (408, True)


def test_a_connection_that_never_asks_is_closed(open_door, monkeypatch):
    monkeypatch.setattr("dreamd_server.proxy.server._IDLE_SECONDS", 0.05)
    host, port = open_door().address.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        assert connection.recv(1) == b""
