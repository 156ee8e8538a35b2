"""The answers that the proxy gives itself, in place of an upstream's, and the signals of what goes wrong."""

from dreamd_server import metrics, tracing
from dreamd_server.logs import described, log

STATUSES = {
    "bad_path": 400,
    "bad_token": 401,
    "foreign_caller": 403,
    "no_upstream": 404,
    "silent_caller": 408,
    "too_large": 413,
    "websocket": 426,  # at this status Codex turns to HTTP at once
    "internal": 500,
    "upstream_unreachable": 502,
}
CAUSES = [*STATUSES, "upstream_broke", "withdrawn_token", "bad_mcp", "recall_failed"]


class Fault(Exception):
    """Its text goes to the caller, and quotes nothing of the request."""

    def __init__(self, cause: str, text: str) -> None:
        super().__init__(f"dreamd: {text}")
        self.cause, self.status = cause, STATUSES[cause]


def note_refusal(cause: str, **fields: object) -> None:
    metrics.PROXY_ERRORS.labels(cause).inc()
    tracing.note({}, error=cause)
    log.warning("the proxy refused a request", cause=cause, **fields)


def note_fallback(cause: str, tenant: str, error: BaseException | None = None) -> None:
    metrics.PROXY_FAULTS.labels(cause).inc()
    if error:
        log.error("a proxied call went on after a fault", cause=cause, tenant=tenant, error=described(error))
    else:
        log.warning("a proxied call went on after a fault", cause=cause, tenant=tenant)
