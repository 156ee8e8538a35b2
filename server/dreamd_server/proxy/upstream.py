"""The HTTP client. It adds nothing to a request, remembers nothing of a reply, and waits as long as the caller does."""

import asyncio
import os
import socket
import ssl
import sys
import urllib.request
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import aiohttp
import truststore
from yarl import URL

from dreamd_server import limits, tracing
from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.values import Piece
from dreamd_server.proxy.door import EXTRA_AUTHORITIES, is_loopback
from dreamd_server.proxy.faults import Fault
from dreamd_server.proxy.headers import Headers
from dreamd_server.proxy.routes import Route

HEADER_BYTES, HEADERS = 64 * limits.KIB, 512
_CONNECT_SECONDS = 30
_PROBE_SECONDS = 60
_SLICE_BYTES = limits.MIB


@cache
def _trusted(file: str | None, folder: str | None) -> ssl.SSLContext:
    # On Linux truststore finds the same certificates, but loads them again for each connection while the loop waits.
    try:
        trusted: ssl.SSLContext = (
            ssl.create_default_context(cafile=file or None, capath=folder or None)
            if file or folder or sys.platform == "linux"
            else truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
    except OSError:
        raise CannotStart("SSL_CERT_FILE must name a file of PEM certificates") from None
    for extra in filter(None, map(os.environ.get, EXTRA_AUTHORITIES)):
        with suppress(OSError):  # Node.js also goes on without it
            trusted.load_verify_locations(extra)
    return trusted


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A model may be silent for minutes, and routers forget a silent connection."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # each system has two of these
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBE_SECONDS)
    return made


def proxy_for(url: URL) -> str | None:
    """The HTTP proxy that the environment names for this URL."""
    if is_loopback(url.host or ""):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _slices(pieces: list[Piece]) -> AsyncIterator[bytes]:
    """One write would copy or encrypt it all, while other callers wait."""
    gathered = bytearray()
    for piece in pieces:
        for start in range(0, len(piece), _SLICE_BYTES):
            gathered += memoryview(piece)[start : start + _SLICE_BYTES]
            if len(gathered) >= _SLICE_BYTES:
                yield bytes(gathered)
                gathered.clear()
                await asyncio.sleep(0)
    yield bytes(gathered)


def _payload(body: list[Piece] | AsyncIterable[bytes]) -> bytes | AsyncIterable[bytes] | None:
    if not isinstance(body, list):
        return body
    return _slices(body) if sum(map(len, body)) > _SLICE_BYTES else b"".join(body) or None


async def _note_reuse(_: object, trace: SimpleNamespace, __: object) -> None:
    trace.trace_request_ctx.is_reused = True


class Upstreams:
    """The connections of one door. Made and used on the event loop."""

    def __init__(self, base_urls: list[str]) -> None:
        self._bases = {base: URL(base) for base in base_urls}
        self._proxies = {base: proxy_for(url) for base, url in self._bases.items()}
        needs_tls = any(url.scheme == "https" for url in self._bases.values())
        trusted = _trusted(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")) if needs_tls else True
        reuse = aiohttp.TraceConfig()
        reuse.on_connection_reuseconn.append(_note_reuse)
        self._kept, self._fresh = (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=trusted, force_close=once, socket_factory=_probed_socket),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                auto_decompress=False,
                max_line_size=HEADER_BYTES,
                max_field_size=HEADER_BYTES,
                max_headers=HEADERS,
                trace_configs=[reuse],
            )
            for once in (False, True)
        )

    async def close(self) -> None:
        await self._kept.close()
        await self._fresh.close()

    async def send(
        self, method: str, route: Route, headers: Headers, body: list[Piece] | AsyncIterable[bytes]
    ) -> aiohttp.ClientResponse:
        """Returns when the reply's headers have come."""
        base, trace = self._bases[route.upstream], SimpleNamespace(is_reused=False)
        url = URL(str(base).rstrip("/") + route.path, encoded=True)
        size = sum(map(len, body)) if isinstance(body, list) else 0
        if size and not any(name.lower() == "content-length" for name, _ in headers):
            headers = [*headers, ("Content-Length", str(size))]

        async def through(session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
            with tracing.calling("upstream call", headers) as traced:
                response = await session.request(
                    method,
                    url,
                    headers=traced,
                    data=_payload(body),
                    proxy=self._proxies[route.upstream],
                    allow_redirects=False,
                    trace_request_ctx=trace,
                )
                tracing.note({"http.response.status_code": response.status})
                return response

        try:
            if isinstance(body, list):  # a streamed body could not be sent twice
                try:
                    return await through(self._kept)
                except aiohttp.ClientConnectionError:
                    if not trace.is_reused:  # if it was, the upstream had probably closed it as idle
                        raise
            return await through(self._fresh)
        except (aiohttp.ClientError, OSError) as error:  # its text may quote the query or the headers
            if isinstance(error.__cause__, Fault):  # from the caller's body
                raise error.__cause__ from None
            raise Fault("upstream_unreachable", f"no answer from {base.origin()} ({type(error).__name__})") from None
