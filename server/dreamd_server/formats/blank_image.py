"""A one-pixel PNG with a text inside, for places that take only an image. The text lets dreamd know its own stub."""

import base64
import binascii
import zlib

DATA_URL_START = "data:image/png;base64,"
BASE64_START = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptV"  # the signature and the header
_PIXEL = bytes.fromhex("789c6360000000020001")
_KEYWORD = b"dreamd\0"
_TEXT_AT = 8 + len(_KEYWORD)  # behind its chunk's length and type
_MOST_CHARS = 1_000


def saying(text: str) -> str:
    """In base64."""
    said = _KEYWORD + text[-_MOST_CHARS:].encode("ascii", "replace")
    return BASE64_START + base64.b64encode(_chunk(b"tEXt", said) + _chunk(b"IDAT", _PIXEL) + _chunk(b"IEND")).decode()


def text_in(image: object) -> str:
    """Of base64 or a data URL. Empty for any other image."""
    if not isinstance(image, str) or len(image) > 2 * _MOST_CHARS:
        return ""
    before, _, rest = image.removeprefix(DATA_URL_START).partition(BASE64_START)
    try:
        chunks = b"" if before else base64.b64decode(rest)
    except (binascii.Error, ValueError):
        return ""
    is_ours = chunks[4:_TEXT_AT] == b"tEXt" + _KEYWORD
    return chunks[_TEXT_AT : 8 + int.from_bytes(chunks[:4])].decode("ascii", "replace") if is_ours else ""


def _chunk(kind: bytes, data: bytes = b"") -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
