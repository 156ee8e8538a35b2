"""A file that holds a little of the disk, so that a store can start and delete after another program has filled it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dreamd_server.limits import KIB, MIB
from dreamd_server.store.sqlite import room

_MOST_BYTES = 2 * MIB  # a WAL of the usual length, and its index
_PIECE_BYTES = 32 * KIB


class Reserve:
    """Only for the holder of the store's lock."""

    def __init__(self, store: Path) -> None:
        self._path = Path(f"{store}.reserve")
        self._is_whole = False

    @contextmanager
    def lent(self, even_with_room: bool = False) -> Iterator[None]:
        """Frees the reserve if the volume is full, and afterwards takes back what is left before others can."""
        if even_with_room or room.is_used_up(self._path.parent):
            self._is_whole = False
            with suppress(OSError):
                self._path.unlink()
        try:
            yield
        finally:
            self.refill()

    def refill(self) -> None:
        """Grows the file back to its full size, as far as the disk has room."""
        if self._is_whole:
            return
        with suppress(OSError):
            size = min(_MOST_BYTES, shutil.disk_usage(self._path.parent).total // 16)
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", buffering=0) as file:
                while file.tell() < size:
                    file.write(os.urandom(_PIECE_BYTES))  # some file systems store zeros in no space
            self._is_whole = True
