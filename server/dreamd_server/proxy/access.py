"""Gives each request to the proxy its tenant, and breaks it off if its token is withdrawn."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from dreamd_server.proxy.door import is_loopback
from dreamd_server.proxy.faults import Fault, note_refusal
from dreamd_server.tenants.grant import Grant
from dreamd_server.tenants.registry import Tenants

_HOST = r"(\[[^\]]+\]|[^:/@]+)(?::\d+)?"
_NAMES_OF_CALLER = {"Host": re.compile(_HOST), "Origin": re.compile(f"https?://{_HOST}")}


async def grant_of(tenants: Tenants, headers: Mapping[str, str]) -> Grant:
    """A token that is set up is needed on loopback too, as it is for gRPC: it keeps a host's other users out."""
    if not tenants.needs_token:
        _refuse_web_pages(headers)
    token = headers.get("x-dreamd-token", "")
    if not (grant := tenants.known(token) or await asyncio.to_thread(tenants.admit, token)):
        raise Fault("bad_token", "the header x-dreamd-token is missing or wrong")
    return grant


def _refuse_web_pages(headers: Mapping[str, str]) -> None:
    """A web page can reach loopback, but its browser then names the page's site in one of these."""
    for name, pattern in _NAMES_OF_CALLER.items():
        if name in headers and not ((found := pattern.fullmatch(headers[name])) and is_loopback(found[1])):
            raise Fault("foreign_caller", f"without a token, the {name} header must name localhost or 127.0.0.1")


@contextmanager
def until_withdrawn(grant: Grant, connection: asyncio.Transport | None) -> Iterator[None]:
    """Dropping the connection cancels its handler, and with that the upstream call."""
    loop = asyncio.get_running_loop()

    def drop() -> None:
        if connection:
            note_refusal("withdrawn_token", tenant=grant.tenant)
            connection.abort()

    def drop_soon() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(drop)

    call_off = grant.on_withdrawal(drop_soon)
    try:
        yield
    finally:
        connection = None  # its next request may be another tenant's, by way of a gateway
        call_off()
