"""A file that holds a little of the disk, so that a store can start and delete after another program has filled it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from dreamd_server.limits import KIB, MIB

_MOST_BYTES = 2 * MIB  # a WAL of the usual length, and its index
_PIECE_BYTES = 32 * KIB


class Reserve:
    """Only for the holder of the store's lock."""

    def __init__(self, store: Path) -> None:
        self._path = Path(f"{store}.reserve")
        self._is_whole = False

    def release(self) -> None:
        self._is_whole = False
        with suppress(OSError):
            self._path.unlink()

    def refill(self, leaves_room: bool = True) -> None:
        """Unless it `leaves_room` for the store's own writes, it takes whatever there is."""
        if self._is_whole:
            return
        with suppress(OSError):
            disk = shutil.disk_usage(self._path.parent)
            size = min(_MOST_BYTES, disk.total // 16)
            if leaves_room and disk.free < 2 * size:
                return
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", buffering=0) as file:
                while file.tell() < size:
                    file.write(os.urandom(_PIECE_BYTES))  # some file systems store zeros in no space
            self._is_whole = True
