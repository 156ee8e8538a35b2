"""What recent requests were given, in RAM: the way on when the store fails."""

import threading
from itertools import islice
from sys import getsizeof

from cachetools import LRUCache
from msgspec import Struct

from dreamd_server.core.cursors import Cursor
from dreamd_server.limits import MIB
from dreamd_server.sessions.proxied.assembling import Part
from dreamd_server.sessions.proxied.listing import Listing

_MOST_BYTES = 24 * MIB
_EARLIER_REQUESTS = 8  # how many replies back a list's previous request is looked for


class Originals(Struct, frozen=True):
    """The provider refused a context and took the caller's list, which it gets until a newer checkpoint is adopted."""

    checkpoint: int
    without_thinking: range  # positions


class Sent(Struct, frozen=True, kw_only=True):
    """What one list was turned into. A list that extends it can go on from there."""

    length: int  # of the caller's list
    parts: list[Part] | None = None  # None for that list as it was
    instructions: dict[int, str] = {}
    cursor: Cursor | None = None  # of the last context that the store made
    session_id: str = ""
    history_tokens: int = 0
    context_tokens: int = 0
    originals: Originals | None = None
    is_unstorable: bool = False  # the list breaks a rule of dreamd's, and so will any that extends it


class Recent:
    def __init__(self) -> None:
        self._sent: LRUCache[tuple[str, bytes], Sent] = LRUCache(_MOST_BYTES, _size)
        self._guard = threading.Lock()

    def latest(self, tenant: str, listing: Listing) -> Sent | None:
        """For this very list, or the longest that it extends."""
        for length in (len(listing), *islice(listing.reply_starts(), _EARLIER_REQUESTS)):
            key = tenant, listing.digests.of(length)
            with self._guard:
                if sent := self._sent.get(key):
                    return sent
        return None

    def keep(self, tenant: str, listing: Listing, sent: Sent) -> None:
        """A conversation needs only its last few, and must not push out those of quieter ones."""
        # Two, since every other request may have gone to another server.
        older = [listing.digests.of(length) for length in islice(listing.reply_starts(), 2, 4)]
        with self._guard:
            for digest in older:
                self._sent.pop((tenant, digest), None)
            self._sent[tenant, listing.digests.of(len(listing))] = sent


def _size(sent: Sent) -> int:
    written = sum(8 if isinstance(part, int) else getsizeof(part.json) for part in sent.parts or ())
    return min(500 + written, _MOST_BYTES)
