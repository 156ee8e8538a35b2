"""Recognises a message that was redacted, when its caller sends it again.

A caller's key is a plain hash of the message, against which anyone could test guesses. So a redacted message gets a
random key. dreamd_redacted has what it became under that key, also where a fork or an expiry has left the session
without it. dreamd_originals leads there from keyed hashes: of the caller's key, and of what the message said. The
hashes' key is the tenant's secret. Neither it nor they are ever served or exported.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b, sha256

from cachetools import LRUCache

from dreamd_server.core.entry import REDACTED_KEY_PREFIX
from dreamd_server.store import conversations, packing
from dreamd_server.store.database import Database, StaleRead, Statement
from dreamd_server.store.records import Record

_BLOCK_KEYS, _MOST_BLOCKS = 128, 1_000


def new_key() -> str:
    return REDACTED_KEY_PREFIX + secrets.token_hex(12)


def is_redacted(key: str) -> bool:
    return key.startswith(REDACTED_KEY_PREFIX)


def place_of(sequence: int = 0, pin: str = "") -> str:
    """Where a caller repeats a message: a synced one at its sequence, and an appended one under its pin's name."""
    return f"pin {pin}" if pin else f"#{sequence}"


def only_at(place: str, original: str) -> str:
    """For an original that counts as the redacted message there, and nowhere else."""
    return f"{place}\n{original}"


def keeping(record: Record, key: str, place: str, json: str) -> Statement:
    conversation = record.state.conversation
    caller = conversation.caller if conversation else b""
    return Statement("insert_redacted", [(record.key, key, place, caller or None, packing.pack_text(json))])


def copying(source_key: int, record: Record, only_of_its_messages: bool = False) -> list[Statement]:
    """Copies a session's redactions to another. These statements must come after those that copy its messages."""
    conversation = record.state.conversation
    caller = conversation.caller if conversation else b""
    return [
        Statement("copy_redacted", [(source_key, record.key, caller or None, only_of_its_messages)]),
        Statement("copy_originals", [(source_key, record.key)]),
    ]


def bodies(database: Database, session_key: int) -> list[tuple[str, str, str]]:
    """Each key, place and JSON."""
    return [(key, place, packing.unpack_text(body)) for key, place, body in database.read("redacted", session_key)]


def session_of_caller(database: Database, tenant: str, caller: bytes) -> str | None:
    """The id of the newest proxied conversation under that session header that has redacted messages."""
    return next((id for (id,) in database.read("redacted_conversation", tenant, caller)), None)


class Redacted:
    """One session's redactions, by original: a caller's key, or the key of a message's content."""

    def __init__(self, database: Database, record: Record) -> None:
        self._database, self._session_key = database, record.key
        self._hasher = blake2b(key=conversations.secret(database, record.tenant), digest_size=16, person=b"redacted")
        self._keys = {bytes(digest): key for digest, key in database.read("originals", record.key)}
        self._blocks: LRUCache[bytes, list[tuple[int, str]]] = LRUCache(_MOST_BLOCKS)
        self.by_place: defaultdict[str, list[str]] = defaultdict(list)
        for key, place in database.read("redacted_places", record.key):
            self.by_place[place].append(key)

    def key_for(self, original: str) -> str | None:
        return self._keys.get(self._digest(original))

    def translated(self, keys: Sequence[str]) -> list[str]:
        """A sync repeats its whole list at each step, so the outcome is kept for each whole block of keys."""
        translated = list(keys)
        for start in range(0, len(keys), _BLOCK_KEYS):
            block = keys[start : start + _BLOCK_KEYS]
            name = sha256(packing.encode(block)).digest()
            if (changes := self._blocks.get(name)) is None:
                changes = [(at, key) for at, key in enumerate(map(self.key_for, block)) if key]
                if len(block) == _BLOCK_KEYS:
                    self._blocks[name] = changes
            for at, key in changes:
                translated[start + at] = key
        for place in self.by_place:
            if place.startswith("#") and (at := int(place[1:]) - 1) < len(keys):
                translated[at] = self.key_for(only_at(place, keys[at])) or translated[at]
        return translated

    def has_original(self, key: str) -> bool:
        """An import brings none."""
        return key in self._keys.values()

    def json(self, key: str) -> str:
        for (body,) in self._database.read("redacted_body", self._session_key, key):
            return packing.unpack_text(body)
        raise StaleRead

    def linking(self, originals: Iterable[str], key: str) -> Statement:
        digests = {self._digest(original) for original in originals}
        self._keys.update((digest, key) for digest in digests if digest not in self._keys)
        self._blocks.clear()
        return Statement("insert_original", [(self._session_key, digest, key) for digest in digests])

    def _digest(self, original: str) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(original.encode())
        return hasher.digest()
