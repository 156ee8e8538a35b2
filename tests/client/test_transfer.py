"""The client's side of export and import, against a stand-in that can break off."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd.v1 import memory_pb2_grpc


class StandIn(memory_pb2_grpc.MemoryServiceServicer):
    def __init__(self):
        self.breaks_at = None  # the part before which the next call fails
        self.parts = []

    def _numbered(self, parts, context):
        for number, part in enumerate(parts):
            if number == self.breaks_at:
                self.breaks_at = None
                context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")
            yield part

    def ExportSession(self, request, context):
        return self._numbered([pb.ExportSessionResponse(lines=lines) for lines in (["a", "b"], ["c"])], context)

    def ImportSession(self, requests, context):
        self.parts = list(self._numbered(requests, context))
        return pb.ImportSessionResponse(session_id="s", created=True, last_sequence=7)


@pytest.fixture
def stand_in():
    return StandIn()


@pytest.fixture
def client(connect, stand_in):
    server = grpc.server(ThreadPoolExecutor(2))
    memory_pb2_grpc.add_MemoryServiceServicer_to_server(stand_in, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield connect(f"127.0.0.1:{port}")
    server.stop(None).wait()


def test_export_is_retried_only_before_its_first_line(client, stand_in):
    stand_in.breaks_at = 0
    assert list(client.session("s").export_lines()) == ["a", "b", "c"]
    stand_in.breaks_at = 1
    with pytest.raises(dreamd.Unavailable):
        list(client.session("s").export_lines())


def test_import_sends_bare_lines_in_bounded_parts(client, stand_in):
    lines = [letter * 600_000 for letter in "abcde"]
    imported = client.import_lines((f"{line}\r\n" for line in [*lines, " "]), dry_run=True)
    assert imported == dreamd.Imported("s", True, 7)
    assert [list(part.lines) for part in stand_in.parts] == [lines[:2], lines[2:4], lines[4:]]
    assert stand_in.parts[0].dry_run


def test_import_is_retried_only_if_its_lines_can_be_read_again(client, stand_in):
    stand_in.breaks_at = 0
    client.import_lines(["a", "b"])
    assert list(stand_in.parts[0].lines) == ["a", "b"]
    stand_in.breaks_at = 0
    with pytest.raises(dreamd.Unavailable):
        client.import_lines(iter(["a", "b"]))


def test_import_whose_source_fails_raises_that_failure(client):
    def failing():
        yield "a"
        raise OSError("disk gone")

    with pytest.raises(OSError, match="disk gone"):
        client.import_lines(failing())
