"""Undoes a Content-Encoding, piece by piece and up to a limit."""

import zlib
from collections.abc import Callable, Iterator

import brotli
import zstandard

_STEP_BYTES = 1 << 20
_ZSTD_STEP_BYTES = 512  # its decoder takes no limit, and this much gives at most 16 MiB
_GZIP = 16 + zlib.MAX_WBITS

_Steps = Callable[[bytes], Iterator[bytes]]


class Undecodable(Exception):
    """An unknown encoding, or data that is not in it."""


class BodyTooLarge(Exception):
    """The decoded data has passed the limit."""


class _Inflating:
    def __init__(self, is_gzip: bool) -> None:
        self._is_gzip = is_gzip
        self._stream: zlib._Decompress | None = None

    def __call__(self, data: bytes) -> Iterator[bytes]:
        # zlib copies what it has not read at every step, so it gets little at a time.
        for start in range(0, len(data), _STEP_BYTES // 64):
            rest = data[start : start + _STEP_BYTES // 64]
            while rest:
                if self._stream is None or self._stream.eof:
                    has_header = rest[0] & 0x0F == zlib.DEFLATED  # some senders' "deflate" lacks it
                    bits = _GZIP if self._is_gzip else zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
                    self._stream = zlib.decompressobj(bits)
                yield self._stream.decompress(rest)  # at most a thousand times its size
                rest = self._stream.unused_data


def _zstd() -> _Steps:
    stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    return lambda data: (
        stream.decompress(data[start : start + _ZSTD_STEP_BYTES]) for start in range(0, len(data), _ZSTD_STEP_BYTES)
    )


def _brotli() -> _Steps:
    stream = brotli.Decompressor()

    def steps(data: bytes) -> Iterator[bytes]:
        while piece := stream.process(data, output_buffer_limit=_STEP_BYTES):
            yield piece
            data = b""

    return steps


_ENCODINGS: dict[str, Callable[[], _Steps]] = {
    "": lambda: lambda data: iter((data,)),
    "gzip": lambda: _Inflating(is_gzip=True),
    "deflate": lambda: _Inflating(is_gzip=False),
    "zstd": _zstd,
    "br": _brotli,
}
_ALIASES = {"identity": "", "x-gzip": "gzip"}


class Decoder:
    def __init__(self, encoding: str, limit: int) -> None:
        name = encoding.strip().lower()
        start = _ENCODINGS.get(_ALIASES.get(name, name))
        self._steps = start() if start else None
        self._room = limit

    def pieces(self, data: bytes) -> Iterator[bytes]:
        """What the next data decodes to. The piece that passes the limit is cut there, and BodyTooLarge follows it."""
        if self._steps is None:
            raise Undecodable
        try:
            for piece in self._steps(data):
                yield piece[: self._room]
                if len(piece) > self._room:
                    raise BodyTooLarge
                self._room -= len(piece)
        except (zlib.error, zstandard.ZstdError, brotli.error):
            raise Undecodable from None
