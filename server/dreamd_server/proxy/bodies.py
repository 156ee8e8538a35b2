"""Reads a request's body, up to the limit. Work on a large one is done off the event loop."""

import asyncio
from collections.abc import AsyncIterator
from io import BytesIO

from aiohttp import web

from dreamd_server import limits
from dreamd_server.formats import Format
from dreamd_server.formats.wire.encodings import BodyTooLarge, Decoder, Undecodable
from dreamd_server.formats.wire.requests import split
from dreamd_server.formats.wire.values import Body
from dreamd_server.proxy.faults import Fault

SMALL_BYTES = limits.MIB  # takes about a millisecond, which is not worth a change of thread


def _too_large() -> Fault:
    return Fault("too_large", f"the body is over the limit of {limits.PROXY_REQUEST_BYTES:,} bytes, once decompressed")


async def chunks(request: web.BaseRequest) -> AsyncIterator[bytes]:
    """A body may take any time, as long as it keeps coming."""
    while True:
        try:
            async with asyncio.timeout(limits.SILENCE_SECONDS):
                chunk = await request.content.readany()
        except TimeoutError:
            raise Fault("silent_caller", f"no more of the body came for {limits.SILENCE_SECONDS} s") from None
        if not chunk:
            return
        yield chunk


async def read(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > limits.PROXY_REQUEST_BYTES:
        raise _too_large()
    body = BytesIO()  # grows in place, where joining would hold it all twice
    async for chunk in chunks(request):
        body.write(chunk)
        if body.tell() > limits.PROXY_REQUEST_BYTES:
            raise _too_large()
    return body.getvalue()


async def understood(format: Format, data: bytes, encoding: str) -> Body | None:
    if encoding:
        data = await asyncio.to_thread(_decoded, data, encoding)
    return split(format, data) if len(data) <= SMALL_BYTES else await asyncio.to_thread(split, format, data)


def _decoded(data: bytes, encoding: str) -> bytes:
    """Empty if it cannot be decoded."""
    with BytesIO() as body:
        try:
            body.writelines(Decoder(encoding, limits.PROXY_REQUEST_BYTES).pieces(data))
        except Undecodable:
            return b""
        except BodyTooLarge:
            raise _too_large() from None
        return body.getvalue()
