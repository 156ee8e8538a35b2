"""Tokens come and go while a real sidecar serves."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead
from queue import SimpleQueue

import grpc
import pytest

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.formats import Format
from tests.access.callers import Holder, tenants_file
from tests.chat import task, user
from tests.proxy.provider import AWAIT_HANG_UP, PATHS, request, stream
from tests.sidecar import as_message, eventually, refused

CHAT = Format.OPENAI_CHAT
ENDED = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.CANCELLED)


def appending(holder):
    """A stream that has had one append, and a function that makes another."""
    outbox = SimpleQueue()
    call = holder.stub.StreamAppends(iter(outbox.get, None))

    def append():
        outbox.put(pb.StreamAppendsRequest(append={"session_id": "streamed", "messages": [as_message(user("Hi."))]}))
        return next(call)

    append()
    return call, append


def watching(holder):
    call = holder.stub.WatchSession(pb.WatchSessionRequest(session_id="streamed"))
    next(call)
    return call


def exported(holder, session_id):
    parts = holder.stub.ExportSession(pb.ExportSessionRequest(session_id=session_id))
    return [line for part in parts for line in part.lines]


def test_a_withdrawal_ends_all_that_its_token_has_open_and_nothing_else(start_proxy, provider, model, tmp_path):
    model.hold()
    path = tenants_file(tmp_path, "acme")
    path.write_text("acme leaked\nacme kept\n")
    sidecar = start_proxy(tenants_file=path, tokenizer="estimate", **model.environment)
    leaked, kept = Holder(sidecar, "leaked"), Holder(sidecar, "kept")

    (appends, _), (_, append_with_kept) = appending(leaked), appending(kept)
    watch, kept_watch = watching(leaked), watching(kept)

    leaked.append("slow", [*task("a", 3_000), *task("b")])
    compaction = leaked.stub.CompactSession.future(pb.CompactSessionRequest(session_id="slow", wait=True))
    model.wait_for_requests(1)

    leaked.append("large", [user("-" * 600_000)] * 8, policy={"window_tokens": 10**7, "max_context_tokens": 10**7})
    narrow = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]  # so that the export waits for its reader
    sidecar.channel = grpc.insecure_channel(sidecar.address, narrow)
    export = Holder(sidecar, "leaked").stub.ExportSession(pb.ExportSessionRequest(session_id="large"))
    next(export)

    leaked.append("gone", task("x"))
    lines, parts = exported(leaked, "gone"), SimpleQueue()
    leaked.call("DeleteSession", "gone")
    parts.put(pb.ImportSessionRequest(lines=lines))  # all but the end of the stream
    importing = leaked.stub.ImportSession.future(iter(parts.get, None))

    provider.answer(stream([b"data: {}\n\n", AWAIT_HANG_UP]))
    proxied = sidecar.proxy.begin("POST", PATHS[CHAT], request(CHAT, [user("Hi.")]), leaked.headers).getresponse()
    assert proxied.read(10) == b"data: {}\n\n"

    path.write_text("acme kept\n")
    with refused("UNAUTHENTICATED", "withdrawn"):
        list(watch)
    assert compaction.code() == grpc.StatusCode.UNAUTHENTICATED
    assert appends.code() in ENDED and importing.code() in ENDED
    with pytest.raises(grpc.RpcError) as broken:
        list(export)
    assert broken.value.code() in ENDED
    with pytest.raises((IncompleteRead, ConnectionError)):
        proxied.read()
    assert provider.hung_up.wait(60)

    with refused("UNAUTHENTICATED", "token"):
        leaked.session("streamed")
    assert sidecar.proxy.call(CHAT, [user("Hi.")], leaked.headers).status == 401
    with refused("NOT_FOUND"):
        kept.session("gone")
    assert append_with_kept().append.last_sequence == 3
    assert any(event.last_sequence == 3 for event in kept_watch)
    assert "leaked" not in sidecar.log and "request failed" not in sidecar.log
    parts.put(None)


def test_no_call_fails_while_tokens_are_added_and_rotated(start_proxy, tmp_path):
    path, done = tenants_file(tmp_path, "acme"), threading.Event()
    sidecar = start_proxy(tenants_file=path, tokenizer="estimate", store="memory")

    def keep_calling():
        with dreamd.Client(sidecar.address, token="token-of-acme", retry_seconds=0) as client:
            session, calls = client.session("s"), 0
            while not done.is_set():
                session.append(user("Hi."))
                assert sidecar.proxy.call(CHAT, [user("Hi.")], {"x-dreamd-token": "token-of-acme"}).status == 200
                calls += 1
            return calls

    with ThreadPoolExecutor(1) as threads:
        steady = threads.submit(keep_calling)
        try:
            eventually(lambda: Holder(sidecar, "token-of-acme").call("ListSessions").sessions)
            for turn in range(40):
                path.unlink()
                path.write_text(f"bolt grpc-{turn}\nacme token-of-acme\n")
                assert Holder(sidecar, f"grpc-{turn}").append("s", [user("Hi.")]).last_sequence == turn + 1
                path.write_text(f"bolt proxy-{turn}\nacme token-of-acme\n")
                assert sidecar.proxy.call(CHAT, [user("Hi.")], {"x-dreamd-token": f"proxy-{turn}"}).status == 200
        finally:
            done.set()
        assert steady.result() == Holder(sidecar, "token-of-acme").session("s").last_sequence > 0
