"""Keeps the C library from holding on to memory that is no longer in use."""

import ctypes
import platform

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Otherwise glibc keeps for each thread the most that it ever used, such as several copies of a context's media."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
