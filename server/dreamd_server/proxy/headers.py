"""Which headers pass, and the one that dreamd adds."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from dreamd_server.proxy.calls import Attempt

Headers = list[tuple[str, str]]

OWN = "x-dreamd"
_HOP_BY_HOP = {
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
}
_OF_THE_BYTES = {"content-encoding", "content-length", "content-md5", "content-digest", "repr-digest", "digest"}
_CREDENTIAL = re.compile("auth|key|token|secret|cookie|signature|credential|password|jwt|assertion")


def passing(headers: Mapping[str, str]) -> Headers:
    """Those that go on, in either direction. `headers` may hold a name more than once."""
    named = (value.lower().split(",") for name, value in headers.items() if name.lower() == "connection")
    dropped = _HOP_BY_HOP.union(name.strip() for names in named for name in names)
    return [
        (name, value)
        for name, value in headers.items()
        if name.lower() not in dropped and not name.lower().startswith(OWN)
    ]


def for_changed_body(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _OF_THE_BYTES]


def without_credentials(headers: Headers) -> dict[str, str]:
    """Gateways have their own names for a key, so any name that hints at one is left out."""
    return {name.lower(): value for name, value in headers if not _CREDENTIAL.search(name.lower())}


def what_was_done(attempt: Attempt) -> str:
    parts = [attempt.outcome.value]
    if attempt.session_id:
        parts.append(f"session={quote(attempt.session_id, safe='')}")
    if attempt.history_tokens:
        parts += [f"history_tokens={attempt.history_tokens}", f"context_tokens={attempt.context_tokens}"]
    return "; ".join(parts)
