"""One tenant's way into a sidecar."""

import grpc

from dreamd.v1.memory_pb2_grpc import MemoryServiceStub
from tests.sidecar import Sidecar


class _Presenting(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def __init__(self, token):
        self._metadata = [("authorization", f"Bearer {token}")]

    def _present(self, continuation, details, request):
        return continuation(details._replace(metadata=self._metadata, timeout=100), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_unary = intercept_stream_stream = _present


class Holder(Sidecar):
    """A running sidecar, as the holder of a token calls it."""

    def __init__(self, sidecar, token):
        vars(self).update(vars(sidecar))
        self.token, self.headers = token, {"x-dreamd-token": token}
        self.stub = MemoryServiceStub(grpc.intercept_channel(sidecar.channel, _Presenting(token)))


def tenants_file(folder, *tenants):
    """Each has the token `token-of-` and its name."""
    (folder / "tenants").write_text("".join(f"{tenant} token-of-{tenant}\n" for tenant in tenants))
    return folder / "tenants"
