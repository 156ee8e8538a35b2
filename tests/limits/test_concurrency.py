from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import grpc

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.caching import cached_property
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


def test_one_request_too_many_is_refused_and_the_rest_succeed(start_sidecar):
    sidecar = start_sidecar(tokenizer="estimate")
    with closing(apsw.Connection(str(sidecar.folder / "dreamd.db"))) as other:
        other.set_busy_timeout(60_000)
        other.execute("BEGIN IMMEDIATE")  # holds up every write, as a stalled disk would
        request = pb.AppendMessageRequest(session_id="s", messages=[as_message(user("Hello."))])
        appends = [sidecar.stub.AppendMessage.future(request) for _ in range(limits.CONCURRENT_REQUESTS + 20)]
        full = grpc.StatusCode.RESOURCE_EXHAUSTED
        eventually(lambda: any(append.done() and append.code() == full for append in appends))
    assert {append.details() for append in appends if append.code() == full} == {
        "the server is at its limit of 256 concurrent requests"
    }
    stored = sum(append.code() == grpc.StatusCode.OK for append in appends)
    assert len(sidecar.history("s")) == stored > 200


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
