"""Counts and logs the gRPC calls that are refused or fail."""

from dreamd_server import errors, metrics
from dreamd_server.limits import NAME_BYTES
from dreamd_server.logs import described, log

# A subclass comes before its base.
_CAUSES: dict[type[Exception], str] = {
    errors.OverLimit: "too_large",
    errors.InvalidInput: "invalid",
    errors.NotFound: "not_found",
    errors.AlreadyExists: "conflict",
    errors.MovedOn: "conflict",
    errors.WrongState: "wrong_state",
    errors.Busy: "busy",
    errors.Crowded: "busy",
    errors.Exhausted: "store_full",
    errors.Unavailable: "store_unavailable",
    errors.Damaged: "damaged",
    Exception: "internal",
}
metrics.start_series(metrics.RPC_ERRORS, [*_CAUSES.values(), "bad_token", "withdrawn_token", "unknown_method"])


def session_id(request: object) -> str:
    return getattr(getattr(request, "append", request), "session_id", "")[:NAME_BYTES]


def about(method: str, tenant: str, request: object) -> dict[str, str]:
    return {"method": method, "tenant": tenant, "session_id": session_id(request)}


def note_error(error: Exception, is_our_fault: bool, **fields: object) -> None:
    cause = next(cause for kind, cause in _CAUSES.items() if isinstance(error, kind))
    metrics.RPC_ERRORS.labels(cause).inc()
    if is_our_fault:
        log.error("request failed", cause=cause, **fields, error=described(error))
    else:  # the reason may name a piece of the input; only its sender gets it
        log.info("request refused", cause=cause, **fields)


def note_turned_away(cause: str, **fields: object) -> None:
    metrics.RPC_ERRORS.labels(cause).inc()
    log.warning("request refused", cause=cause, **fields)
