"""The answers that the proxy gives itself, in place of an upstream's."""

STATUSES = {
    "bad_path": 400,
    "bad_token": 401,
    "foreign_caller": 403,
    "no_upstream": 404,
    "too_large": 413,
    "websocket": 426,  # at this status Codex turns to HTTP at once
    "internal": 500,
    "upstream_unreachable": 502,
}


class Fault(Exception):
    """Its text goes to the caller, and quotes nothing of the request."""

    def __init__(self, cause: str, text: str) -> None:
        super().__init__(f"dreamd: {text}")
        self.cause, self.status = cause, STATUSES[cause]
