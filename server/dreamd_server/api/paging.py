"""Page sizes and tokens, the same for every list."""

import re
from collections.abc import Iterable
from math import inf
from typing import TypeVar

from google.protobuf.message import Message

from dreamd_server.errors import InvalidInput
from dreamd_server.store.archive import PAGE_BYTES

M = TypeVar("M", bound=Message)


def bounded(field: str, asked: int, default: int = 100, most: int = 1_000) -> int:
    if asked < 0:
        raise InvalidInput(f"{field} is negative")
    return min(asked or default, most)


def position(page_token: str, default: int) -> int:
    if not page_token:
        return default
    if not (page_token.isascii() and page_token.isdigit() and len(page_token) < 10):
        raise InvalidInput("page_token is not from an earlier page")
    return int(page_token)


def moment_token(seconds: float, key: int) -> str:
    return f"{seconds!r}/{key}"


def moment(page_token: str) -> tuple[float, int]:
    """Reads what `moment_token` wrote. The first page starts after all."""
    if not page_token:
        return inf, 0
    if not (parts := re.fullmatch(r"(-?[0-9]+\.?[0-9]*)/([0-9]{1,18})", page_token)):
        raise InvalidInput("page_token is not from an earlier page")
    return float(parts[1]), int(parts[2])


def within_bytes(items: Iterable[M]) -> list[M]:
    """The leading items that fit a page, and at least one."""
    page: list[M] = []
    size = 0
    for item in items:
        size += item.ByteSize()
        if page and size > PAGE_BYTES:
            break
        page.append(item)
    return page
