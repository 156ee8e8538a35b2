"""Calls that are opened, and then send nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pytest
from prometheus_client import REGISTRY

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.api.silence import Silence
from tests.chat import user
from tests.faults.rig import Clock
from tests.sidecar import CHANNEL_OPTIONS, as_message, eventually, refused

CANCELLED = grpc.StatusCode.CANCELLED


@pytest.fixture
def silent():
    """Gives requests that stop coming after those that are given."""
    ended = threading.Event()

    def requests(*first):
        yield from first
        ended.wait()

    yield requests
    ended.set()


class Echo:
    """A server with each shape of call, whose clock and sweep the test holds."""

    def __init__(self):
        self.clock = Clock()
        self.silence = Silence(self.clock)
        self.server = grpc.server(ThreadPoolExecutor(8), interceptors=[self.silence])
        each = grpc.stream_stream_rpc_method_handler(lambda requests, _: requests)
        handlers = {
            "One": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
            "Watch": grpc.unary_stream_rpc_method_handler(lambda request, _: iter([request])),
            "Import": each,
            "StreamAppends": each,
        }
        self.server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("echo", handlers)])
        self.channel = grpc.insecure_channel(
            f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}", CHANNEL_OPTIONS
        )
        self.server.start()

    def open(self, method, requests):
        return self.channel.stream_stream(f"/echo/{method}")(requests)

    def pass_time_until_ended(self, call):
        def has_ended():
            self.clock.now += limits.SILENCE_SECONDS
            self.silence.sweep()
            return call.done()

        eventually(has_ended)


@pytest.fixture
def echo():
    yield (running := Echo())
    running.server.stop(None)


@pytest.mark.parametrize("method", ["One", "Watch", "Import", "StreamAppends"])
def test_a_call_whose_request_never_comes_times_out(echo, silent, method):
    counted = partial(REGISTRY.get_sample_value, "dreamd_rpc_errors_total", {"cause": "silent_caller"})
    before = counted()
    echo.pass_time_until_ended(call := echo.open(method, silent()))
    assert call.code() == CANCELLED and counted() > before


def test_an_import_must_keep_sending_but_a_stream_of_appends_may_idle(echo, silent):
    appends, importing = echo.open("StreamAppends", silent(b"")), echo.open("Import", silent(b""))
    assert next(appends) == next(importing) == b""
    echo.pass_time_until_ended(importing)
    assert echo.channel.unary_unary("/echo/One")(b"x") == b"x"
    assert (importing.code(), appends.done()) == (CANCELLED, False)


def test_of_too_many_silent_calls_the_excess_ends_early(echo, silent, monkeypatch):
    monkeypatch.setattr(limits, "SILENT_CALLS", 2)
    calls = [echo.open("Import", silent(b"")) for _ in range(5)]

    def ended():
        echo.clock.now += 6
        echo.silence.sweep()
        return sum(call.done() for call in calls)

    monkeypatch.setattr(limits, "SILENCE_SECONDS", float("inf"))
    assert [next(call) for call in calls] == [b""] * 5
    eventually(lambda: ended() >= 3)
    assert echo.channel.unary_unary("/echo/One")(b"x") == b"x"
    assert ended() == 3


def test_a_call_that_ends_without_its_request_is_told_so(echo):
    with refused("INVALID_ARGUMENT", "without a request"):
        next(echo.open("One", iter(())))


def test_streams_that_never_send_are_capped_and_leave_room_for_those_that_do(start_sidecar, silent):
    sidecar = start_sidecar(tokenizer="estimate")
    append = pb.StreamAppendsRequest(append=pb.AppendMessageRequest(session_id="s", messages=[as_message(user("Hi."))]))
    more = threading.Event()

    def requests():
        yield append
        more.wait(60)
        yield from (append, append)

    in_use = sidecar.stub.StreamAppends(requests())
    next(in_use)
    streams = [sidecar.stub.StreamAppends(silent()) for _ in range(limits.SILENT_CALLS + 20)]
    assert eventually(lambda: [s.code() for s in streams if s.done()])[0] == grpc.StatusCode.UNAVAILABLE
    more.set()
    assert [response.append.last_sequence for response in in_use] == [2, 3]
    assert sidecar.append("s", [user("Again.")]).last_sequence == 4
