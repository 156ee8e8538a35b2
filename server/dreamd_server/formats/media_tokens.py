"""What providers count for an image, a PDF, audio or video. Each estimate errs high, and none fails."""

import base64
from io import BytesIO
from math import ceil

import imagesize

from dreamd_server.formats import pdf_pages
from dreamd_server.formats.media import Payload

LARGEST_IMAGE_TOKENS = 4_800  # providers scale down anything larger
_LOW_DETAIL_TOKENS = 650  # OpenAI then takes 512 by 512 pixels
_PATCH_PIXELS = 28  # Claude counts a token for each such square
_TILE_PIXELS, _TILE_TOKENS, _MOST_TILES, _BASE_TOKENS = 512, 170, 8, 85  # OpenAI's tiles cost more for a small image
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")  # all that providers take
_HEADER_CHARS = 512 * 1024  # a JPEG's size follows its thumbnail and colour profile

PAGE_TOKENS = 2_500
UNKNOWN_PAGES = 8
_BYTES_A_PAGE = 50_000
_MOST_PAGES = 100_000
_MOST_OPENED, _MOST_FAILED = 20, 2  # PDFs of one message, which bounds the time that it takes

_TEXT_BYTES_A_TOKEN = 3
_TOKENS_A_SECOND = {"audio": 32, "video": 300}  # Gemini's, which are the highest
_BYTES_A_SECOND = {"audio": 4_000, "video": 50_000}  # at a low bit rate
_UNKNOWN_SECONDS = 60


class Estimator:
    """For the media of one message."""

    def __init__(self) -> None:
        self._opened = self._failed = 0

    def tokens(self, payload: Payload) -> int:
        if payload.stated_tokens:
            return payload.stated_tokens
        size = payload.file_bytes
        if payload.family == "image":
            most = _LOW_DETAIL_TOKENS if payload.is_low_detail else LARGEST_IMAGE_TOKENS
            return min(_image_tokens(_decoded(payload, _HEADER_CHARS)), most)
        if payload.family in _TOKENS_A_SECOND:
            rate = _wav_bytes_a_second(_decoded(payload, 64)) or _BYTES_A_SECOND[payload.family]
            return (ceil(size / rate) or _UNKNOWN_SECONDS) * _TOKENS_A_SECOND[payload.family]
        if payload.family == "text" and size:
            return ceil(size / _TEXT_BYTES_A_TOKEN)
        return min(self._pages(payload) or max(UNKNOWN_PAGES, size // _BYTES_A_PAGE), _MOST_PAGES) * PAGE_TOKENS

    def _pages(self, payload: Payload) -> int | None:
        if self._opened >= _MOST_OPENED or self._failed >= _MOST_FAILED or b"%PDF-" not in _decoded(payload, 2_048):
            return None
        pages = pdf_pages.pages(_decoded(payload, len(payload.text)))
        self._opened, self._failed = self._opened + 1, self._failed + (pages is None)
        return pages


def _decoded(payload: Payload, most_chars: int) -> bytes:
    """Its start, or nothing if that is not base64."""
    digits = "".join(payload.text[payload.start : payload.start + most_chars].split())
    try:
        return base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==", altchars=b"-_")
    except ValueError:
        return b""


def _image_tokens(header: bytes) -> int:
    try:
        width, height = imagesize.get(BytesIO(header)) if header.startswith(_IMAGE_SIGNATURES) else (0, 0)
    except Exception:  # its releases differ in what they raise
        width = height = 0
    if width <= 0 or height <= 0:
        return LARGEST_IMAGE_TOKENS
    patches, tiles = (ceil(width / side) * ceil(height / side) for side in (_PATCH_PIXELS, _TILE_PIXELS))
    return min(max(patches, _BASE_TOKENS + _TILE_TOKENS * min(tiles, _MOST_TILES)), LARGEST_IMAGE_TOKENS)


def _wav_bytes_a_second(header: bytes) -> int:
    is_wav = header.startswith(b"RIFF") and header[8:16] == b"WAVEfmt "
    return max(int.from_bytes(header[28:32], "little"), _BYTES_A_SECOND["audio"]) if is_wav else 0
