"""Reads a request's body, up to the limit. Work on a large one is done off the event loop."""

import asyncio

from aiohttp import web

from dreamd_server import limits
from dreamd_server.formats import Format
from dreamd_server.formats.wire.encodings import Decoder, TooLarge, Undecodable
from dreamd_server.formats.wire.requests import split
from dreamd_server.formats.wire.values import Body
from dreamd_server.proxy.faults import Fault

SMALL_BYTES = limits.MIB  # takes about a millisecond, which is not worth a change of thread


def _too_large() -> Fault:
    return Fault("too_large", f"the body is over the limit of {limits.PROXY_REQUEST_BYTES:,} bytes, once decompressed")


async def read(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > limits.PROXY_REQUEST_BYTES:
        raise _too_large()
    chunks, size = [], 0
    async for chunk in request.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limits.PROXY_REQUEST_BYTES:
            raise _too_large()
    return b"".join(chunks) if size <= 8 * SMALL_BYTES else await asyncio.to_thread(b"".join, chunks)


async def understood(format: Format, data: bytes, encoding: str) -> Body | None:
    if len(data) <= SMALL_BYTES and not encoding:
        return split(format, data)
    return await asyncio.to_thread(_decoded_and_split, format, data, encoding)


def _decoded_and_split(format: Format, data: bytes, encoding: str) -> Body | None:
    try:
        return split(format, b"".join(Decoder(encoding, limits.PROXY_REQUEST_BYTES).pieces(data)))
    except Undecodable:
        return None
    except TooLarge:
        raise _too_large() from None
