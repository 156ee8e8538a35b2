"""Who may use the proxy."""

import hmac
import re
from collections.abc import Mapping

from dreamd_server.proxy.door import Door, is_loopback
from dreamd_server.proxy.faults import Fault
from dreamd_server.store.records import DEFAULT_TENANT

_HOST = r"(\[[^\]]+\]|[^:/@]+)(?::\d+)?"
_NAMES_OF_CALLER = {"Host": re.compile(_HOST), "Origin": re.compile(f"https?://{_HOST}")}


def tenant_of(door: Door, headers: Mapping[str, str]) -> str:
    """A token that is set up is needed on loopback too, as it is for gRPC: it keeps a host's other users out."""
    if door.token:
        given = headers.get("x-dreamd-token", "").encode(errors="replace")
        if not hmac.compare_digest(given, door.token.encode()):
            raise Fault("bad_token", "the header x-dreamd-token is missing or wrong")
        return DEFAULT_TENANT
    # A web page can reach loopback, but its browser then names the page's site in one of these.
    for name, pattern in _NAMES_OF_CALLER.items():
        if name in headers and not ((found := pattern.fullmatch(headers[name])) and is_loopback(found[1])):
            raise Fault("foreign_caller", f"without a token, the {name} header must name localhost or 127.0.0.1")
    return DEFAULT_TENANT
