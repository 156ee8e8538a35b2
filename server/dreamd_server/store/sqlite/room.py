"""How large a store may grow. SQLite needs free space even to delete, so dreamd stops short of filling its disk."""

import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from dreamd_server.limits import MIB
from dreamd_server.store.database import Statement

UNLIMITED = sys.maxsize
_MOST_KEPT_FREE = 128 * MIB
_GROWING = frozenset(
    {
        "reserve_session",
        "insert_message",
        "copy_messages",
        "insert_request",
        "replace_request",
        "insert_memory",
        "insert_prefix",
        "insert_index_block",
    }
)


def on_disk(path: Path) -> int:
    """The size in bytes that the file may reach, as the disk stands now."""
    try:
        disk, size = shutil.disk_usage(path), path.stat().st_size
    except OSError:
        return UNLIMITED
    if not disk.total:  # some FUSE file systems do not say
        return UNLIMITED
    spare = disk.free - min(_MOST_KEPT_FREE, disk.total // 8)
    return size + max(spare, 0) // 2  # a new page lies in the WAL and in the file at once


def is_used_up(folder: Path) -> bool:
    try:
        disk = shutil.disk_usage(folder)
    except OSError:
        return False
    return disk.free < MIB < disk.total


def deletes(statements: Iterable[Statement]) -> bool:
    return any(statement.query.startswith(("delete_", "hide_")) for statement in statements)


def grows(statements: Iterable[Statement]) -> bool:
    """Whether the write is one to refuse at the limit. Deletes, rewinds and leases may use the room kept free."""
    return any(statement.query in _GROWING for statement in statements)
