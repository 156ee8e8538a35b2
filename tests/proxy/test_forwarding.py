"""What reaches the upstream, and what comes back."""

import gzip
import json
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import brotli
import pytest
import zstandard

from dreamd_server import limits
from dreamd_server.formats import Format
from dreamd_server.proxy.calls import Attempt, Outcome
from dreamd_server.proxy.server import Tally
from tests.ports import free_port
from tests.proxy.caller import done
from tests.proxy.doubles import last_message_only
from tests.proxy.provider import (
    AWAIT_HANG_UP,
    BREAK,
    PATHS,
    Scripted,
    event,
    events,
    refusal,
    request,
    said,
    stream,
    whole_reply,
)
from tests.sidecar import eventually

CHAT, RESPONSES, ANTHROPIC = Format
TALK = [{"role": "user", "content": "One."}, {"role": "user", "content": "Two."}]
BODY = json.dumps(request(CHAT, TALK)).encode()
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress, "br": brotli.compress}
every_format = pytest.mark.parametrize("format", Format, ids=lambda format: format.name)
every_encoding = pytest.mark.parametrize("encoding", COMPRESSORS)


@every_format
def test_an_unchanged_request_and_its_reply_pass_byte_for_byte(proxy, provider, conversations, format):
    body = json.dumps(request(format, TALK, stream=True, unheard_of=[1.50]), indent=3).encode()
    response = proxy.send("POST", f"{PATHS[format]}?beta=true&a=%2f+b&a=", body)
    (got,) = provider.received
    assert (got.path, got.raw) == (f"{PATHS[format]}?beta=true&a=%2f+b&a=", body)
    assert response.data == b"".join(events(format, said(format, "Fine.")))
    assert done(response) == {"outcome": "short"}
    assert conversations.replies.get(timeout=30).messages == said(format, "Fine.")


@every_format
def test_a_changed_request_differs_only_in_its_messages(proxy, provider, conversations, format):
    conversations.attempts = [last_message_only]
    response = proxy.call(format, TALK, unheard_of={"a": 1})
    assert provider.received[0].raw == json.dumps(request(format, TALK[-1:], unheard_of={"a": 1})).encode()
    assert response.headers["x-dreamd"] == "compacted; session=s-1; history_tokens=900; context_tokens=200"


def test_request_headers_pass_but_for_dreamds_and_the_connections(proxy, provider):
    kept = {
        "Authorization": "Bearer k",
        "anthropic-beta": "a,b",
        "X-Odd": "1",
        "Accept-Encoding": "br",
        "Cookie": "a=b",
    }
    dropped = {"x-dreamd-token": "t", "X-Dreamd": "on", "Connection": "X-Hop", "X-Hop": "1", "TE": "trailers"}
    proxy.send("POST", PATHS[CHAT], BODY, kept | dropped)
    own = {"Host": provider.url.removeprefix("http://"), "Content-Length": str(len(BODY))}
    assert dict(provider.received[0].headers) == kept | own


def test_reply_headers_pass_with_one_more_and_no_cookie_is_kept(proxy, provider):
    sent = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Retry-After", "7"), ("Content-Length", "2")]
    provider.script = lambda _: Scripted([b"{}"], headers=[*sent, ("Keep-Alive", "timeout=5"), ("x-dreamd", "theirs")])
    assert proxy.call(CHAT, TALK).getheaders() == [*sent, ("x-dreamd", "short")]
    proxy.call(CHAT, TALK)
    assert "Cookie" not in provider.received[1].headers


def test_conversations_get_the_call_without_its_credentials(open_door, provider, conversations):
    secrets = dict.fromkeys(["Authorization", "x-api-key", "api-key", "Cookie", "x-amz-security-token"], "hush")
    open_door(labels={"run": "7"}).call(ANTHROPIC, TALK, secrets | {"X-Session-Id": "s"}, max_tokens=50)
    (call,) = conversations.calls
    assert (call.tenant, call.upstream, call.labels, call.only_counts) == ("default", provider.url, {"run": "7"}, False)
    assert (call.headers["x-session-id"], call.body.reply_tokens) == ("s", 50)
    assert "hush" not in call.headers.values()


@pytest.mark.parametrize(("format", "ending"), [(ANTHROPIC, "count_tokens"), (RESPONSES, "input_tokens")])
def test_counting_tokens_counts_what_would_be_sent(proxy, provider, conversations, format, ending):
    conversations.attempts = [last_message_only]
    response = proxy.send("POST", f"{PATHS[format]}/{ending}", request(format, TALK))
    assert (conversations.calls[0].only_counts, provider.received[0].messages) == (True, TALK[-1:])
    assert (response.data, proxy.door.tally) == (b'{"input_tokens": 100}', Tally())


@pytest.mark.parametrize(
    ("format", "body", "headers"),
    [
        (CHAT, BODY, {"x-dreamd": "off"}),
        (CHAT, b"not JSON", {}),
        (CHAT, b"", {}),
        (CHAT, BODY, {"Content-Encoding": "gzip"}),
        (CHAT, BODY, {"Content-Encoding": "unheard-of"}),
        (RESPONSES, b'{"input": "Hello."}', {}),
        (RESPONSES, json.dumps(request(RESPONSES, TALK, previous_response_id="r")).encode(), {}),
    ],
)
def test_what_dreamd_cannot_or_may_not_read_is_forwarded_untouched(
    proxy, provider, conversations, format, body, headers
):
    response = proxy.send("POST", PATHS[format], body, headers)
    assert (provider.received[0].raw, done(response), conversations.calls) == (body, {"outcome": "passed"}, [])


@every_encoding
def test_a_compressed_request_goes_on_as_it_came_unless_it_is_changed(proxy, provider, conversations, encoding):
    packed = COMPRESSORS[encoding](BODY)
    proxy.send("POST", PATHS[CHAT], packed, {"Content-Encoding": encoding})
    conversations.attempts = [last_message_only]
    proxy.send("POST", PATHS[CHAT], packed, {"Content-Encoding": encoding})
    unchanged, changed = provider.received
    assert (unchanged.raw, unchanged.headers["Content-Encoding"]) == (packed, encoding)
    assert (changed.messages, changed.headers["Content-Encoding"]) == (TALK[-1:], None)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body_arrives_whole_with_its_length(proxy, provider, conversations, is_chunked):
    body = json.dumps(request(CHAT, [{"role": "user", "content": "x" * 100_000}] * 200)).encode()
    proxy.send("POST", PATHS[CHAT], iter([body[:99], body[99:]]) if is_chunked else body)
    (got,) = provider.received
    assert (got.raw == body, got.headers["Content-Length"]) == (True, str(len(body)))
    assert len(conversations.calls[0].body.messages) == 200


def test_a_body_declared_too_large_is_refused_before_it_is_sent(proxy, provider):
    response = proxy.send("POST", PATHS[ANTHROPIC], None, {"Content-Length": str(limits.PROXY_REQUEST_BYTES + 1)})
    assert (response.status, json.loads(response.data)["error"]["type"]) == (413, "request_too_large")
    assert not provider.received


@pytest.mark.parametrize("encoding", [*COMPRESSORS, "identity"])
def test_the_limit_holds_for_the_decoded_body(proxy, monkeypatch, encoding):
    monkeypatch.setattr(limits, "PROXY_REQUEST_BYTES", 5_000)
    statuses = [
        proxy.send(
            "POST",
            PATHS[CHAT],
            iter([COMPRESSORS.get(encoding, bytes)(BODY.ljust(size))]),
            {"Content-Encoding": encoding},
        ).status
        for size in (5_000, 5_001)
    ]
    assert statuses == [200, 413]


@every_format
def test_each_event_reaches_the_caller_before_the_next_is_sent(proxy, provider, format):
    chunks = [b": ping\n\n", *events(format, said(format, "Hello."))]
    gates = [threading.Event() for _ in chunks]
    provider.answer(stream([step for pair in zip(gates, chunks, strict=True) for step in pair]))
    response = proxy.begin("POST", PATHS[format], request(format, TALK)).getresponse()
    for gate, chunk in zip(gates, chunks, strict=True):
        gate.set()
        assert response.read(len(chunk)) == chunk
    assert response.read() == b""


@every_encoding
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_compressed_reply_passes_as_it_is_and_is_read(proxy, provider, conversations, encoding, is_streamed):
    messages = said(ANTHROPIC, "Hello.")
    plain = (
        b"".join(events(ANTHROPIC, messages)) if is_streamed else json.dumps(whole_reply(ANTHROPIC, messages)).encode()
    )
    packed = COMPRESSORS[encoding](plain)
    provider.answer(Scripted([packed[:20], packed[20:]], headers=[("Content-Encoding", encoding)]))
    response = proxy.call(ANTHROPIC, TALK)
    assert (response.data, response.headers["Content-Encoding"]) == (packed, encoding)
    assert conversations.replies.get(timeout=30).messages == messages


def test_an_unreadable_reply_passes_and_is_reported_as_such(proxy, provider, conversations):
    provider.answer(stream([b"data: <html>\n\n", b"more"]))
    assert proxy.call(CHAT, TALK).data == b"data: <html>\n\nmore"
    assert conversations.replies.get(timeout=30) is None


def test_a_hang_up_before_the_first_byte_ends_the_upstream_call(proxy, provider, conversations):
    provider.answer(Scripted([AWAIT_HANG_UP], status=None))
    connection = proxy.begin("POST", PATHS[CHAT], BODY)
    eventually(lambda: provider.received)
    connection.close()
    assert provider.hung_up.wait(30) and conversations.replies.empty()


@every_format
@pytest.mark.parametrize("sent", [2, None], ids=["midway", "after the last event"])
def test_a_hang_up_ends_the_upstream_call_and_reports_what_had_come(proxy, provider, conversations, format, sent):
    chunks = events(format, said(format, "Hello."))[:sent]
    provider.answer(stream([*chunks, AWAIT_HANG_UP]))
    connection = proxy.begin("POST", PATHS[format], request(format, TALK))
    connection.getresponse().read(len(b"".join(chunks)))
    connection.close()
    assert provider.hung_up.wait(30)
    assert conversations.replies.get(timeout=30).is_whole == (sent is None)
    assert conversations.replies.empty()


@pytest.mark.parametrize("headers", [[], [("Content-Length", "9999")]], ids=["chunked", "sized"])
def test_a_broken_stream_is_broken_for_the_caller(proxy, provider, conversations, headers):
    first, gate = events(CHAT, said(CHAT, "Hello."))[0], threading.Event()
    provider.answer(stream([first, gate, BREAK], *headers))
    response = proxy.begin("POST", PATHS[CHAT], BODY).getresponse()
    assert response.read(len(first)) == first
    gate.set()
    with pytest.raises(IncompleteRead):
        response.read()
    assert not conversations.replies.get(timeout=30).is_whole


@pytest.mark.parametrize("status", [307, 401, 429, 500, 529])
def test_errors_and_redirects_pass_unchanged_after_one_attempt(proxy, provider, conversations, status):
    conversations.attempts = [last_message_only, Attempt(Outcome.ORIGINAL)]
    provider.answer(Scripted([b"<p>No.</p>"], status, [("Location", f"{provider.url}/elsewhere")]))
    response = proxy.call(CHAT, TALK)
    assert (response.status, response.data, len(provider.received)) == (status, b"<p>No.</p>", 1)
    assert conversations.refusals.empty() and conversations.replies.empty()


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_refusal_is_followed_by_the_next_attempt(proxy, provider, conversations, status):
    conversations.attempts = [last_message_only, Attempt(Outcome.ORIGINAL)]
    provider.answer(Scripted([gzip.compress(b"Odd.")], status, [("Content-Encoding", "gzip")]), Scripted([b"{}"]))
    response = proxy.send("POST", PATHS[CHAT], BODY)
    assert (response.status, done(response), provider.received[1].raw) == (200, {"outcome": "original"}, BODY)
    assert conversations.refusals.get_nowait() == (status, b"Odd.")


@pytest.mark.parametrize("first", [b"First.", b"long " * 1_000_000], ids=["short", "past what is read"])
def test_when_every_attempt_is_refused_the_caller_gets_the_first_refusal(proxy, provider, conversations, first):
    conversations.attempts = [last_message_only, Attempt(Outcome.ORIGINAL)]
    provider.answer(Scripted([first], 400), refusal(422, "Second."))
    response = proxy.call(CHAT, TALK)
    assert (response.status, response.data == first, done(response)["outcome"]) == (400, True, "compacted")
    assert conversations.refusals.get_nowait() == (400, first[: 256 * 1024])


def test_another_failure_of_a_later_attempt_is_passed_on(proxy, provider, conversations):
    conversations.attempts = [last_message_only, Attempt(Outcome.ORIGINAL)]
    provider.answer(refusal(400, "Odd."), refusal(429, "Slow down."))
    assert proxy.call(CHAT, TALK).status == 429


OVERFLOW = {"code": "context_length_exceeded", "message": "Too long."}


@pytest.mark.parametrize(
    "failure",
    [{"type": "response.failed", "response": {"error": OVERFLOW}}, {"type": "error", "error": OVERFLOW}],
    ids=["response.failed", "error"],
)
def test_an_overflow_within_a_stream_passes_and_is_learned_from(proxy, provider, conversations, failure):
    conversations.attempts = [Attempt(Outcome.WHOLE), last_message_only]
    provider.answer(stream([event(failure)]))
    assert proxy.call(RESPONSES, TALK).data == event(failure)
    status, error = conversations.refusals.get(timeout=30)
    assert (status, json.loads(error), len(provider.received)) == (400, {"error": OVERFLOW}, 1)
    assert conversations.replies.empty()


def test_a_fault_on_the_conversations_side_sends_the_original(proxy, provider, conversations):
    conversations.attempts = [lambda _: 1 / 0]
    response = proxy.send("POST", PATHS[CHAT], BODY)
    assert (response.status, done(response), provider.received[0].raw) == (200, {"outcome": "failed_open"}, BODY)


def test_a_dead_upstream_is_a_502_in_each_providers_shape(open_door):
    dead = f"http://127.0.0.1:{free_port()}"
    proxy = open_door(openai_upstream=dead, anthropic_upstream=dead)
    openai, anthropic = proxy.call(CHAT, TALK), proxy.call(ANTHROPIC, TALK)
    assert (openai.status, anthropic.status) == (502, 502)
    assert json.loads(openai.data)["error"]["code"] == "upstream_unreachable"
    assert (json.loads(anthropic.data)["type"], json.loads(anthropic.data)["error"]["type"]) == ("error", "api_error")


def test_a_kept_connection_that_the_upstream_drops_fails_no_call(proxy, provider):
    provider.answer(Scripted([b"{}"]), Scripted([BREAK], status=None), Scripted([b"{}"]))
    assert [proxy.call(CHAT, TALK).status for _ in range(2)] == [200, 200]
    first, dropped, again = provider.received
    assert first.peer == dropped.peer != again.peer


def test_a_new_connection_that_the_upstream_drops_is_not_tried_again(proxy, provider):
    provider.script = lambda _: Scripted([BREAK], status=None)
    assert (proxy.call(CHAT, TALK).status, len(provider.received)) == (502, 1)


def test_more_than_a_hundred_streams_run_at_once(proxy, provider):
    gate = threading.Event()
    provider.script = lambda _: stream([gate, b"data: [DONE]\n\n"])
    with ThreadPoolExecutor(150) as callers:
        responses = callers.map(lambda _: proxy.call(CHAT, TALK), range(150))
        try:
            eventually(lambda: len(provider.received) == 150)
        finally:
            gate.set()
        assert {response.data for response in responses} == {b"data: [DONE]\n\n"}


def test_a_door_tallies_its_own_calls_and_only_accepted_tokens(open_door, provider, conversations):
    proxy, other = open_door(), open_door()
    provider.answer(Scripted(), Scripted(), refusal(429, "Slow down."), Scripted())
    whole = Attempt(Outcome.WHOLE, None, "s-1", 1_000, 1_000)
    for attempt in (whole, last_message_only, last_message_only, Attempt(Outcome.SHORT)):
        conversations.attempts = [attempt]
        proxy.call(CHAT, TALK)
    assert proxy.door.tally == Tally(4, 1, 1_900, 1_200)
    assert other.door.tally == Tally()


def test_a_header_in_utf8_keeps_its_bytes_both_ways(proxy, provider):
    value = "/home/zoë/作業".encode().decode("latin-1")  # as the standard library carries raw bytes
    provider.answer(Scripted(headers=[("X-Folder", value)]))
    assert proxy.call(CHAT, TALK, {"X-Folder": value}).headers["X-Folder"] == value
    assert provider.received[0].headers["X-Folder"] == value


def test_a_header_in_latin1_fails_no_call(proxy, provider):
    provider.answer(Scripted([b"{}"], headers=[("X-Name", "zoë")]))
    response = proxy.call(CHAT, TALK, {"X-Name": "zoë"})
    assert (response.status, response.data) == (200, b"{}")
