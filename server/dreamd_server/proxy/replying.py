"""Passes an upstream's reply to the caller, live and unchanged."""

from collections.abc import Callable
from contextlib import suppress

import aiohttp
from aiohttp import web

from dreamd_server import limits, metrics
from dreamd_server.formats.wire.encodings import BodyTooLarge, Decoder, Undecodable
from dreamd_server.logs import log
from dreamd_server.proxy import headers
from dreamd_server.proxy.calls import Attempt

_ERROR_BYTES = 256 * limits.KIB  # some servers quote the whole request in an error
_ADDED_BY_AIOHTTP = ("Content-Type", "Date", "Server")


class _Relayed(web.StreamResponse):
    absent: tuple[str, ...] = ()


async def remove_added_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name in response.absent if isinstance(response, _Relayed) else ():
        response.headers.popall(name, None)


class UpstreamReply:
    """What the upstream answered to one attempt."""

    def __init__(self, attempt: Attempt, response: aiohttp.ClientResponse) -> None:
        self.attempt, self.status = attempt, response.status
        self.encoding = response.headers.get("Content-Encoding", "")
        self._response = response
        self._read_ahead = b""

    def close(self) -> None:
        """Hangs up on the upstream, unless its reply has ended."""
        self._response.close()

    async def error(self) -> bytes:
        """The start of the body, decoded. It can still be relayed whole."""
        chunks, decoded, size = [], [], 0
        with suppress(aiohttp.ClientError):  # relaying meets it again
            while size < _ERROR_BYTES and (chunk := await self._response.content.readany()):
                chunks.append(chunk)
                size += len(chunk)
        self._read_ahead = b"".join(chunks)
        with suppress(Undecodable, BodyTooLarge):
            for piece in Decoder(self.encoding, _ERROR_BYTES).pieces(self._read_ahead):
                decoded.append(piece)
        return b"".join(decoded)

    async def relay(self, request: web.Request, watch: Callable[[bytes], None] = lambda _: None) -> web.StreamResponse:
        """`watch` gets each chunk once it has gone out, or the caller has gone."""
        upstream = self._response
        reply = _Relayed(status=self.status, reason=upstream.reason, headers=headers.passing(upstream.headers))
        reply.absent = tuple(name for name in _ADDED_BY_AIOHTTP if name not in reply.headers)
        reply.headers[headers.OWN] = headers.what_was_done(self.attempt)
        with metrics.PROXY_OPEN_STREAMS.track_inprogress(), suppress(ConnectionError):
            await reply.prepare(request)
            chunk = self._read_ahead or await self._next_chunk(request)
            while chunk:
                try:
                    await reply.write(chunk)
                finally:
                    watch(chunk)
                chunk = await self._next_chunk(request)
        return reply

    async def _next_chunk(self, request: web.Request) -> bytes:
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            metrics.PROXY_ERRORS.labels("upstream_broke").inc()
            log.warning("an upstream's reply broke off", error=type(error).__name__)
            if request.transport:
                request.transport.close()  # without the closing chunk, so that the caller sees the break
            return b""
