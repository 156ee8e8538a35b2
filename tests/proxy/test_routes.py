"""Which upstream gets a request, if any."""

import json

import pytest

from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider
from dreamd_server.proxy.door import Door
from tests.proxy.caller import done
from tests.proxy.provider import Scripted

KEY = {"Authorization": "Bearer k"}
BOTH = ("openai", "anthropic")


@pytest.fixture
def reached(open_door, provider):
    """The path that a GET arrives with at the provider, where each upstream has a base of its own."""

    def get(upstreams, path, headers, **fields):
        bases = {f"{name}_upstream": f"{provider.url}/{name}/" * (name in upstreams) for name in BOTH}
        response = open_door(**bases, **fields).send("GET", path, None, headers)
        if provider.received:
            return provider.received.pop().path
        assert json.loads(response.data)["error"]["message"].startswith("dreamd: ")
        return response.status

    return get


@pytest.mark.parametrize(
    ("is_anthropics_own", "path", "expected"),
    [
        (True, "/messages?beta=true", "/anthropic/v1/messages?beta=true"),
        (True, "/files/f1", "/anthropic/v1/files/f1"),
        (True, "/v1/messages", "/anthropic/v1/messages"),
        (True, "/api/hello", "/anthropic/api/hello"),
        (False, "/messages", "/anthropic/messages"),
    ],
)
def test_a_path_without_a_version_gets_one_only_for_anthropics_own_api(
    reached, provider, monkeypatch, is_anthropics_own, path, expected
):
    if is_anthropics_own:
        monkeypatch.setattr("dreamd_server.proxy.routes.ANTHROPIC_URL", f"{provider.url}/anthropic")
    assert reached(["anthropic"], path, {"anthropic-version": "2023-06-01"}) == expected


@pytest.mark.parametrize(
    ("upstreams", "path", "headers", "expected"),
    [
        (BOTH, "/v1/responses/r%2F1?a=%20", KEY, "/openai/responses/r%2F1?a=%20"),
        (BOTH, "/v1/embeddings", KEY | {"anthropic-beta": "b"}, "/openai/embeddings"),
        (BOTH, "/v1/messages/batches", KEY, "/anthropic/v1/messages/batches"),
        (BOTH, "/v1/models", KEY | {"anthropic-version": "2023-06-01"}, "/anthropic/v1/models"),
        (BOTH, "/v1/models", KEY | {"User-Agent": "AsyncOpenAI/Python 3"}, "/openai/models"),
        (["openai"], "/v1/models", KEY, "/openai/models"),
        (["anthropic"], "/v1/models", {"x-api-key": "k"}, "/anthropic/v1/models"),
        (["anthropic"], "/api/hello", {}, "/anthropic/api/hello"),
    ],
)
def test_other_paths_pass_where_the_upstream_is_certain(reached, upstreams, path, headers, expected):
    assert reached(upstreams, path, headers) == expected


@pytest.mark.parametrize(
    ("upstreams", "path", "headers"),
    [
        (BOTH, "/v1/models", KEY),
        (["openai"], "/v1/messages", KEY),
        (["openai"], "/v1/models", {"x-api-key": "k"}),
        (["openai"], "/v1/models", {"Authorization": "Bearer sk-ant-k"}),
        (["openai"], "/chat/completions", KEY),
        (["anthropic"], "/v1/chat/completions", KEY),
        (["anthropic"], "/v1/models", KEY),
    ],
)
def test_a_key_never_goes_to_what_may_be_the_other_provider(reached, upstreams, path, headers):
    assert reached(upstreams, path, headers) == 404


def test_a_door_may_name_the_upstream_of_other_paths(reached):
    told = {"other_paths": Provider.ANTHROPIC}
    assert reached(BOTH, "/api/oauth/profile", KEY, **told) == "/anthropic/api/oauth/profile"
    assert reached(["anthropic"], "/v1/embeddings", KEY, **told) == 404


@pytest.mark.parametrize("path", ["/v1/../x", "/v1/responses/..", "/v1/%2e%2E/x", "/v1/a/..%2f..%2fx", "/v1/..\\x"])
def test_a_path_cannot_leave_the_base(reached, path):
    assert reached(["openai"], path, KEY) == 400


def test_a_request_cannot_name_its_upstream(open_door, provider):
    proxy = open_door(openai_upstream="", anthropic_upstream=f"{provider.url}/base")
    assert proxy.send("GET", f"{provider.url}/v1/messages").status == 400
    assert not provider.received


@pytest.mark.parametrize("body", [b"small", b"x" * 3_000_000, [b"in ", b"chunks"]], ids=["small", "large", "chunked"])
def test_an_upload_passes_whole(proxy, provider, body):
    response = proxy.send("PUT", "/v1/uploads/1", iter(body) if isinstance(body, list) else body)
    (got,) = provider.received
    assert (got.method, got.raw == (b"".join(body) if isinstance(body, list) else body)) == ("PUT", True)
    assert (done(response), got.headers["Content-Type"]) == ({"outcome": "passed"}, None)


def test_a_head_request_keeps_the_length(proxy, provider):
    provider.answer(Scripted(headers=[("Content-Length", "12")]))
    response = proxy.send("HEAD", "/v1/responses/r")
    assert (response.status, response.headers["Content-Length"], response.data) == (200, "12", b"")


def test_a_websocket_is_refused_so_that_the_client_falls_back(proxy, provider):
    response = proxy.send("GET", "/v1/responses", None, {"Connection": "Upgrade", "Upgrade": "websocket"})
    assert (response.status, provider.received) == (426, [])


@pytest.mark.parametrize("length", [10, 3_000_000])
def test_an_offer_of_http2_is_ignored(proxy, provider, length):
    """Java's client makes it in every request."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    assert proxy.send("POST", "/v1/messages", b"x" * length, offer).status == 200
    (got,) = provider.received
    assert (len(got.raw), got.headers["Upgrade"], got.headers["HTTP2-Settings"]) == (length, None, None)


@pytest.mark.parametrize(
    "url",
    ["host/v1", "ftp://host", "http://", "http://u:hush@host", "http://host?k=hush", "http://host:x", "http://a b"],
)
def test_an_upstream_that_is_no_base_url_is_refused_without_being_quoted(url):
    with pytest.raises(CannotStart, match="--anthropic-upstream must be") as caught:
        Door("https://[::1]:8443/v1", url)
    assert "hush" not in str(caught.value)
