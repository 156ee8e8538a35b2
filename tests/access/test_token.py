import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.api.listener import Listener
from dreamd_server.errors import CannotStart
from dreamd_server.settings import Settings
from dreamd_server.tenants.registry import Tenants
from tests.chat import user
from tests.sidecar import Sidecar, refused

TOKEN = "correct-horse"
METHODS = list(pb.DESCRIPTOR.services_by_name["MemoryService"].methods)
WRONG = ["Bearer", "Bearer correct", "Bearer correct-horses", "Bearer CORRECT-HORSE", TOKEN, f"Basic {TOKEN}"]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    sidecar = Sidecar(tmp_path_factory.mktemp("guarded"), token=TOKEN, tokenizer="estimate").start()
    with dreamd.Client(sidecar.address, token=TOKEN) as client:
        client.session("s").append(user("Hello."))
    yield sidecar
    sidecar.kill()


def first_response(sidecar, method, metadata):
    """Any call can be made as a stream of one request."""
    request = getattr(pb, method.input_type.name)()
    if hasattr(request, "session_id"):
        request.session_id = "s"
    call = sidecar.channel.stream_stream(f"/dreamd.v1.MemoryService/{method.name}")
    return next(call(iter([request.SerializeToString()]), metadata=metadata, timeout=60))


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_every_call_needs_the_exact_token(guarded, method):
    for metadata in [None, *([("authorization", value)] for value in WRONG)]:
        with refused("UNAUTHENTICATED", "token"):
            first_response(guarded, method, metadata)
    with dreamd.Client(guarded.address, token=TOKEN) as client:
        assert client.session("s").context().messages == [user("Hello.")]


def test_a_stream_opens_with_the_token(guarded):
    watch = next(method for method in METHODS if method.name == "WatchSession")
    event = first_response(guarded, watch, [("authorization", f"Bearer {TOKEN}")])
    assert pb.WatchSessionResponse.FromString(event).last_sequence == 1


def test_reflection_needs_the_token(guarded):
    def services(metadata):
        ask = reflection_pb2_grpc.ServerReflectionStub(guarded.channel).ServerReflectionInfo
        reply = next(ask(iter([reflection_pb2.ServerReflectionRequest(list_services="")]), metadata=metadata))
        return [service.name for service in reply.list_services_response.service]

    with refused("UNAUTHENTICATED"):
        services(None)
    assert "dreamd.v1.MemoryService" in services([("authorization", f"Bearer {TOKEN}")])


def test_health_needs_none(guarded):
    health, request = health_pb2_grpc.HealthStub(guarded.channel), health_pb2.HealthCheckRequest()
    assert health.Check(request).status == next(health.Watch(request)).status == health_pb2.HealthCheckResponse.SERVING
    assert guarded.get("/healthz") == "OK\n"


def test_the_client_says_that_the_token_is_wrong(guarded):
    with dreamd.Client(guarded.address, token="wrong") as client, pytest.raises(dreamd.Unauthenticated):
        client.session("s").context()


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "192.0.2.1:0", "dreamd.example:0", "localhost.example:0"])
def test_any_address_beyond_loopback_is_refused_without_a_token(address):
    with pytest.raises(CannotStart, match="DREAMD_TOKEN"):
        Listener(Settings(listen=address), Tenants(Settings()))  # which only checks; it binds at `start`


@pytest.mark.parametrize("text", ["{}", "{}\n", "{}\r\n", "\ufeff{}\r\n\r\n", "\n  {} \n"])
def test_a_token_file_may_be_saved_by_any_editor(tmp_path, text):
    (tmp_path / "token").write_bytes(text.format(TOKEN).encode())
    assert Tenants(Settings(token_file=str(tmp_path / "token"))).admit(TOKEN).tenant == "default"


@pytest.mark.parametrize("data", [None, b"", b"\n", b"secret\nsecret", "secret".encode("utf-16"), "secreté".encode()])
def test_an_unusable_token_file_does_not_leave_the_server_open(tmp_path, data):
    if data is not None:
        (tmp_path / "token").write_bytes(data)
    with pytest.raises(CannotStart) as raised:
        Tenants(Settings(token_file=str(tmp_path / "token")))
    assert "secret" not in str(raised.value)
