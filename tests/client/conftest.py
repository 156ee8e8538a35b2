import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import dreamd
from dreamd.v1 import memory_pb2 as pb
from tests.client import empty_sidecar

own_sidecar, sidecar = empty_sidecar.own_sidecar, empty_sidecar.sidecar


class Awaited:
    """An async client or session behind the blocking one's shape, so that each test runs on both."""

    def __init__(self, wrapped, loop):
        self._wrapped, self._loop = wrapped, loop

    def __getattr__(self, name):
        attribute = getattr(self._wrapped, name)
        return (lambda *args, **kwargs: self._finish(attribute(*args, **kwargs))) if callable(attribute) else attribute

    def _finish(self, result):
        if inspect.isasyncgen(result):
            return self._iterate(result)
        if inspect.isawaitable(result):
            result = self._loop.run_until_complete(result)
        return Awaited(result, self._loop) if isinstance(result, dreamd.AsyncSession) else result

    def _iterate(self, items):
        try:
            while (item := self._loop.run_until_complete(anext(items, None))) is not None:
                yield item
        finally:
            self._loop.run_until_complete(items.aclose())


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    loop, clients = asyncio.new_event_loop(), []

    def connect(*args, **kwargs):
        is_async = request.param == "async"
        clients.append(
            Awaited(dreamd.AsyncClient(*args, **kwargs), loop) if is_async else dreamd.Client(*args, **kwargs)
        )
        return clients[-1]

    yield connect
    for client in clients:
        client.close()
    loop.close()


class Wire(grpc.GenericRpcHandler):
    """Stands between a client and a sidecar. It records unary calls, and loses requests or answers on demand."""

    def __init__(self, address):
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.calls = []
        self.lose_request = {}  # by method: what happens meanwhile
        self.lose_answer = {}

    def service(self, details):
        service, _, method = details.method.rpartition("/")
        if service != "/dreamd.v1.MemoryService":
            return None

        def forward(request, context):
            self._lose(self.lose_request, method, context)
            try:
                answer = self.channel.unary_unary(details.method)(request)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
            parsed = (
                getattr(pb, f"{method}Request").FromString(request),
                getattr(pb, f"{method}Response").FromString(answer),
            )
            self.calls.append((method, *parsed))
            self._lose(self.lose_answer, method, context)
            return answer

        return grpc.unary_unary_rpc_method_handler(forward)

    def _lose(self, plan, method, context):
        if meanwhile := plan.pop(method, None):
            meanwhile()
            context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")


@pytest.fixture
def wire(sidecar):
    wire = Wire(sidecar.address)
    server = grpc.server(ThreadPoolExecutor(2), [wire])
    wire.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield wire
    server.stop(None).wait()
    wire.channel.close()


@pytest.fixture
def client(connect, sidecar):
    return connect(sidecar.address)
