"""Every way that a call fails."""

from collections.abc import Sequence
from typing import Any

import grpc


class DreamdError(Exception):
    """The base of all errors from the client."""


class InvalidInput(DreamdError):
    """A message, argument or setting is malformed or past a limit. Nothing was stored."""


class NotFound(DreamdError):
    """There is no such session, branch or call."""

    unsent: Sequence[Any] = ()  # the items that an adapter had yet to store in a session that has vanished


class AlreadyExists(DreamdError):
    """An import would overwrite other messages, or a fork's id is taken."""


class Conflict(DreamdError):
    """The session is no longer where the caller thinks: someone else wrote to it."""


class WrongState(DreamdError):
    """The request is sound, but not for this session as it stands."""


class OverBudget(WrongState):
    """No context fits the budget.

    After an append or a sync, the messages are stored and `rewind_to` is the last sequence that had a context.
    After a read it is None.
    """

    def __init__(self, text: str, rewind_to: int | None = None) -> None:
        super().__init__(text)
        self.rewind_to = rewind_to


class Exhausted(DreamdError):
    """The store is full, or the sidecar is at a limit."""


class Damaged(DreamdError):
    """Something that the call needs is damaged in the store. The text names it, and the way on."""


class Unauthenticated(DreamdError):
    """The token is missing or wrong."""


class Unavailable(DreamdError):
    """The sidecar or its store stayed out of reach through all retries. A write may have been stored."""


class DeadlineExceeded(DreamdError):
    """No answer came in time. A write may have been stored."""


_ERROR_OF_CODE: dict[grpc.StatusCode, type[DreamdError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidInput,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.ALREADY_EXISTS: AlreadyExists,
    grpc.StatusCode.ABORTED: Conflict,
    grpc.StatusCode.FAILED_PRECONDITION: WrongState,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Exhausted,
    grpc.StatusCode.DATA_LOSS: Damaged,
    grpc.StatusCode.UNAUTHENTICATED: Unauthenticated,
}


def error_of(failure: grpc.RpcError, address: str) -> DreamdError:
    code, details = failure.code(), failure.details() or ""
    # A server that is stopping cancels the calls that it holds.
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        _, is_unreachable, cause = details.partition("failed to connect to all addresses; last error: ")
        advice = (
            f"; is `dreamd serve` running there? ({cause.partition(': ')[2]})" if is_unreachable else f": {details}"
        )
        return Unavailable(f"dreamd at {address} is unavailable{advice}")
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return DeadlineExceeded(f"dreamd at {address} did not answer in time")
    if "message larger than max" in details:  # gRPC's own refusal, with the code of a full store
        return InvalidInput(f"the request is too large: {details}")
    if code in _ERROR_OF_CODE:
        return _ERROR_OF_CODE[code](details)
    return DreamdError(f"dreamd at {address} answered {code.name}: {details}")
