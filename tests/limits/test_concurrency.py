from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.api.admission import Turns
from dreamd_server.caching import cached_property
from dreamd_server.errors import Unavailable
from tests.chat import user
from tests.faults.rig import tasks
from tests.model_server import ModelServer
from tests.sidecar import as_message, eventually, refused


def succeeds(call):
    try:
        return call()
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_one_stream_too_many_is_refused_and_appends_go_on(start_sidecar):
    sidecar = start_sidecar(tokenizer="estimate")
    sidecar.append("s", [user("Hello.")])

    def watch():
        return sidecar.stub.WatchSession(pb.WatchSessionRequest(session_id="s"))

    streams = []
    while len(streams) < limits.STREAMS:
        streams += (batch := [watch() for _ in range(100)])
        assert all(next(stream).last_sequence == 1 for stream in batch)
    with refused("RESOURCE_EXHAUSTED", "limit of 1,000 streams"):
        next(watch())
    assert sidecar.append("s", [user("Again.")]).last_sequence == 2
    streams[0].cancel()
    eventually(lambda: succeeds(lambda: next(watch())))


def test_thousands_of_appends_at_once_all_succeed(start_sidecar):
    sidecar = start_sidecar(tokenizer="estimate")
    request = pb.AppendMessageRequest(session_id="s", messages=[as_message(user("Hello."))])
    appends = [sidecar.stub.AppendMessage.future(request) for _ in range(2_000)]
    assert sorted(append.result().last_sequence for append in appends) == list(range(1, 2_001))


def test_a_session_with_many_requests_under_way_leaves_turns_for_others(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_BYTES", 0)  # so that a request which would wait is refused
    turns, admitted = Turns(), 0
    with ExitStack() as held:
        with pytest.raises(Unavailable):
            while True:
                held.enter_context(turns.admitted(("t", "busy"), 1, None))
                admitted += 1
        held.enter_context(turns.admitted(("t", "other"), 1, None))
    assert admitted == 16


def test_requests_wait_only_while_they_hold_little_and_are_dropped_if_their_caller_has_left(monkeypatch):
    monkeypatch.setattr(limits, "CONCURRENT_REQUESTS", 1)
    turns, gone = Turns(), SimpleNamespace(is_active=lambda: False)

    def wait():
        with turns.admitted(("t", "b"), limits.WAITING_BYTES, gone):
            pass

    with ThreadPoolExecutor() as threads, turns.admitted(("t", "a"), 0, gone):
        calls = as_completed([threads.submit(wait), threads.submit(wait)])
        assert isinstance(next(calls).exception(), Unavailable)
    assert isinstance(next(calls).exception(), grpc.RpcError)
    wait()


def test_calls_that_wait_for_a_model_do_not_crowd_out_appends(start_sidecar):
    with ModelServer() as model:
        model.hold()
        sidecar = start_sidecar(**model.environment, tokenizer="estimate")
        sidecar.append("s", tasks(2, tokens=500))
        request = pb.CompactSessionRequest(session_id="s", wait=True)
        waiting = [sidecar.stub.CompactSession.future(request) for _ in range(limits.CONCURRENT_REQUESTS + 20)]
        model.wait_for_requests(1)
        for number in range(1, 6):
            assert sidecar.append("other", [user("Hello.")]).last_sequence == number
        model.release()
        assert {call.code() for call in waiting} == {grpc.StatusCode.OK}


def test_a_cached_value_that_is_slow_to_make_holds_up_no_other_instance():
    class Holder:
        def __init__(self, make):
            self.make = make

        @cached_property
        def value(self):
            return self.make()

    quick = Holder(object)
    with ThreadPoolExecutor() as threads:
        assert Holder(lambda: threads.submit(lambda: quick.value).result(timeout=60)).value is quick.value
