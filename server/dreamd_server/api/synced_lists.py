"""Remembers the keys of each session's latest long sync, so that the next need not send them again.

A request is completed before any rule sees it, so both forms do exactly the same. A list has a random id and never
changes: a server that lacks it, or has a later one, asks for all keys.
"""

import secrets
import threading
from typing import NamedTuple

from cachetools import LRUCache

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.errors import InvalidInput
from dreamd_server.sessions.cache import SessionName

_FEWEST_KEYS = 200  # fewer cost under 2% of a step
_MOST_BYTES = 16 * limits.MIB
_BYTES_BESIDE_A_KEY = 64


class SyncedList(NamedTuple):
    id: str
    keys: list[str]
    size: int  # in RAM, roughly


class SyncedLists:
    def __init__(self) -> None:
        self._latest: LRUCache[SessionName, SyncedList] = LRUCache(_MOST_BYTES, lambda listed: listed.size)
        self._guard = threading.Lock()

    def whole_list(self, session: SessionName, request: pb.SyncSessionRequest) -> SyncedList | None:
        """The caller's list, with a new id. None if the request builds on a list that is not remembered."""
        if not request.HasField("changed_keys"):
            keys = list(request.keys)
            return SyncedList(secrets.token_hex(12), keys, _size(keys))
        if request.keys:
            raise InvalidInput("a sync takes either `keys` or `changed_keys`, and not both")
        change = request.changed_keys
        with self._guard:
            earlier = self._latest.get(session)
        if not earlier or earlier.id != change.list_id:
            return None
        if not 0 <= change.kept <= len(earlier.keys):
            raise InvalidInput(f"changed_keys.kept is {change.kept}, but that list has {len(earlier.keys)} keys")
        keys, added = earlier.keys.copy(), list(change.added)
        size = earlier.size - _size(keys[change.kept :]) + _size(added)
        keys[change.kept :] = added
        return SyncedList(secrets.token_hex(12), keys, size)

    def remember(self, session: SessionName, listed: SyncedList) -> str:
        """Returns the list's id, or nothing if the list is too short or too large to keep."""
        if len(listed.keys) < _FEWEST_KEYS or listed.size > _MOST_BYTES:
            return ""
        with self._guard:
            self._latest[session] = listed
        return listed.id


def _size(keys: list[str]) -> int:
    return len("".join(keys)) + _BYTES_BESIDE_A_KEY * len(keys)
