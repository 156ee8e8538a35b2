"""Lets an agent go on while its sidecar is away."""

import logging
from typing import Any
from weakref import WeakSet

import grpc

from .._base import BaseClient
from .._errors import DeadlineExceeded, Exhausted, Unavailable, error_of
from ..v1.memory_pb2 import ListSessionsRequest

OUTAGES = (Unavailable, DeadlineExceeded, Exhausted)
NO_RECALL = "Earlier messages cannot be read just now. Go on without them, or try again later."
_PROBE_SECONDS = 1

log = logging.getLogger("dreamd")
cut_off: WeakSet[BaseClient[Any]] = WeakSet()  # clients, since adapters come and go with requests


def report(client: BaseClient[Any], error: Exception) -> None:
    if client not in cut_off:
        cut_off.add(client)
        log.warning("Running without dreamd until it is back: %s", error)


def probe(client: BaseClient[Any]) -> None:
    """Raises, without retries, if an outage is not over. It takes a new channel, which has no back-off to sit out."""
    if client in cut_off:
        with client._new_channel() as channel:
            try:
                request = ListSessionsRequest(page_size=1).SerializeToString()
                channel.unary_unary("/dreamd.v1.MemoryService/ListSessions")(request, _PROBE_SECONDS, client._metadata)
            except grpc.RpcError as failure:
                raise error_of(failure, client.address) from None
