"""What the blocking and the async client share: their settings, and how they open a session."""

import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar, Unpack

import grpc

from ._append_streams import AppendStreams
from ._connection import CHANNEL_OPTIONS, File, address_of, credentials_of, metadata_of
from ._errors import DeadlineExceeded, DreamdError
from ._session import Content, SessionSteps, spec_of
from ._steps import Caller
from ._store import StoreSteps
from ._tracing import trace_headers
from ._values import Format, Policy
from .v1.memory_pb2_grpc import MemoryServiceStub

MOST_AT_ONCE = 64  # any more calls wait their turn; a sidecar takes 256 from all of its clients


class BaseSession:
    def __init__(self, client: Any, session_id: str, steps: SessionSteps) -> None:
        self.id = session_id
        self._client = client
        self._steps = steps

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r}>"


S = TypeVar("S", bound=BaseSession)


class BaseClient(Generic[S]):
    _session_type: Callable[[Any, str, SessionSteps], S]

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        token_file: File | None = None,
        tls_ca: File | None = None,
        tls_client_cert: File | None = None,
        tls_client_key: File | None = None,
        timeout: float = 30.0,
        retry_seconds: float = 15.0,
    ) -> None:
        """Connects at the first call, to HOST:PORT or unix:PATH.

        The address, token and TLS files default to the DREAMD_* variables of the same names; "" turns one off.
        `timeout` is the deadline of a request with its retries, and `retry_seconds` how long an outage is ridden out.
        """
        self.address = address_of(address)
        self._metadata = metadata_of(token, token_file)
        self._credentials = credentials_of(tls_ca, tls_client_cert, tls_client_key)
        self._caller = Caller(timeout, retry_seconds)
        self._steps = StoreSteps(self._caller)
        self._is_closed = False
        self._channels: dict[object, tuple[Any, Any]] = {}  # with their stubs, by event loop; None for threads
        self._turns: dict[object, Any] = {}  # semaphores, likewise
        self._answered_at = 0.0
        self._appends = AppendStreams(self.address, self._metadata)
        weakref.finalize(self, self._appends.close).atexit = False

    @property
    def _client(self) -> Self:
        return self

    def session(
        self,
        session_id: str,
        *,
        system: Content | None = None,
        format: Format | None = None,
        labels: Mapping[str, str] | None = None,
        **policy: Unpack[Policy],
    ) -> S:
        """Names a session, new or old, without a call. The settings take effect at its first append or context."""
        steps = SessionSteps(self._caller, session_id, spec_of(system, format, labels, policy))
        return self._session_type(self, session_id, steps)

    def _start(self, step: Any, timeout: float | None, loop: object = None) -> Any:
        metadata = (*(self._metadata or ()), *trace_headers().items())
        return getattr(self._connected(loop)[1], step.method)(step.request, timeout=timeout, metadata=metadata)

    def _time_left(self, started: float, timeout: float) -> float:
        """Waiting for a turn costs a call nothing while the sidecar goes on answering those ahead of it."""
        if (left := max(started, self._answered_at) + timeout - time.monotonic()) <= 0:
            raise DeadlineExceeded(f"dreamd at {self.address} did not answer in time")
        return left

    def _new_channel(self, kind: Any = grpc) -> Any:
        if self._credentials:
            return kind.secure_channel(self.address, self._credentials, CHANNEL_OPTIONS)
        return kind.insecure_channel(self.address, CHANNEL_OPTIONS)

    def _connected(self, loop: object = None) -> tuple[Any, Any]:
        if self._is_closed:
            raise DreamdError("the client is closed")
        if loop not in self._channels:
            channel = self._new_channel(grpc.aio if loop else grpc)
            # Of two threads that race here, one's channel is dropped before it has connected.
            self._channels.setdefault(loop, (channel, MemoryServiceStub(channel)))  # type: ignore[no-untyped-call]
        return self._channels[loop]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.address}>"
