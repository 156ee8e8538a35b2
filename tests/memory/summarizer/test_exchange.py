"""The deadline and the size cap, which hold for every reply."""

import gzip
import json
import socket
import threading
import tracemalloc

import pytest

from dreamd_server.memory.protocol import Outage, Rejected
from tests.memory.summarizer.drafting import draft
from tests.model_server import NOTES, PATIENCE_SECONDS, Endless, Reply, notes


def test_a_server_that_hangs_meets_the_deadline(server):
    server.hold()
    with pytest.raises(Outage, match="did not answer within"):
        draft(model_timeout_seconds=0.1)


def test_a_server_that_is_down_is_an_outage(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
        with pytest.raises(Outage, match="connection") as caught:
            draft()
    assert caught.value.reason == "connection"


def head(status, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} X", *headers, "", ""]).encode()


def threads_but_the_servers():
    return {thread for thread in threading.enumerate() if "process_request" not in thread.name}


@pytest.mark.parametrize("start", [head(200), head(503), head(429), b"HTTP/1.1 200 OK\r\nX-Slow: a"])
def test_a_reply_that_trickles_meets_the_deadline_and_leaves_no_thread_or_connection(server, start):
    draft()  # loads the SDK, which may take longer than the deadline below
    reply, before = Endless(start, b" ", pause_seconds=0.01), threads_but_the_servers()
    server.answer = lambda request: reply
    with pytest.raises(Outage, match="did not answer within"):
        draft(model_timeout_seconds=1)
    assert threads_but_the_servers() <= before
    assert reply.hung_up.wait(PATIENCE_SECONDS)


@pytest.mark.parametrize(("status", "why"), [(200, "far too long"), (502, "HTTP 502"), (400, "HTTP 400")])
def test_a_body_without_end_is_given_up_at_the_size_cap(server, status, why):
    reply = Endless(head(status), b"x" * 65_536)
    server.answer = lambda request: reply
    with pytest.raises((Outage, Rejected), match=why):
        draft()
    assert reply.hung_up.wait(PATIENCE_SECONDS)


@pytest.mark.parametrize(("status", "why"), [(200, "far too long"), (502, "HTTP 502")])
def test_the_size_cap_holds_after_decompression(server, status, why):
    draft()  # so that loading the SDK is not measured
    reply = Reply(gzip.compress(b"x" * (10 << 20)) * 30, status, {"Content-Encoding": "gzip"})
    server.answer = lambda request: reply
    tracemalloc.start()
    try:
        with pytest.raises((Outage, Rejected), match=why):
            draft()
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_a_compressed_reply_is_read(server):
    body = gzip.compress(json.dumps(notes().body).encode())
    server.answer = lambda request: Reply(body, headers={"Content-Encoding": "gzip"})
    assert draft() == NOTES


def test_a_redirect_is_followed_without_reading_its_body(server):
    redirect = Endless(head(307, "Location: /elsewhere"), b" ", pause_seconds=0.01)
    server.answer = lambda request: redirect if len(server.requests) == 1 else notes()
    assert draft() == NOTES
    assert redirect.hung_up.wait(PATIENCE_SECONDS)


def test_redirects_in_a_circle_end(server):
    server.answer = lambda request: Reply("", 307, {"Location": "/again"})
    with pytest.raises(Outage, match="TooManyRedirects") as caught:
        draft()
    assert caught.value.reason == "bad_response"
