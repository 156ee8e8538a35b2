"""Recognises a message that was redacted, when its caller sends it again.

A caller's key is a plain hash of the message, against which anyone could test guesses. So a redacted message gets a
random key, and dreamd_redacted leads to that from two keyed hashes: of the caller's key, and of what the message said.
The hashes' key is the tenant's secret. Neither it nor they are ever served or exported.
"""

import secrets
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

from dreamd_server.core.entry import REDACTED_KEY_PREFIX
from dreamd_server.store import conversations
from dreamd_server.store.database import Database, Statement
from dreamd_server.store.records import Record


def new_key() -> str:
    return REDACTED_KEY_PREFIX + secrets.token_hex(12)


def is_redacted(key: str) -> bool:
    return key.startswith(REDACTED_KEY_PREFIX)


class Successor(NamedTuple):
    """What the store has in place of a message."""

    key: str  # empty for a pin that was appended
    sequence: int


class Redacted:
    """One session's. An original is a caller's key, or the key of a message's content."""

    def __init__(self, database: Database, record: Record) -> None:
        self._session_key = record.key
        self._hasher = blake2b(key=conversations.secret(database, record.tenant), digest_size=16, person=b"redacted")
        rows = database.read("redacted", record.key)
        self._successors = {bytes(digest): Successor(key, sequence) for digest, key, sequence in rows}

    def successor(self, original: str) -> Successor | None:
        return self._successors.get(self._digest(original))

    def with_key(self, key: str) -> Successor | None:
        """None after an import, which brings no hashes."""
        return next((each for each in self._successors.values() if each.key == key), None) if is_redacted(key) else None

    def translated(self, keys: Iterable[str]) -> list[str]:
        return [found.key if (found := self.successor(key)) and found.key else key for key in keys]

    def adding(self, originals: Iterable[str], successor: Successor) -> Statement:
        digests = {self._digest(original) for original in originals}
        self._successors.update((digest, successor) for digest in digests if digest not in self._successors)
        return Statement("insert_redacted", [(self._session_key, digest, *successor) for digest in digests])

    def _digest(self, original: str) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(original.encode())
        return hasher.digest()
