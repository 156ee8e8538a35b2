"""Erases sessions that have expired, and what an interrupted delete or import left behind."""

import re
import time

from dreamd_server.errors import CannotStart
from dreamd_server.sessions.proxied import expiry as conversations
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import erasing, records
from dreamd_server.store.database import Database

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_HIDDEN_SECONDS = 3_600  # a hidden session younger than this may be an import at work
_AT_ONCE = 500


def ttl_seconds(flag: str, text: str) -> float | None:
    if not text:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text.strip())
    if not match or not float(match[1]):
        raise CannotStart(f"{flag} needs a number above zero and a unit (s, m, h or d), such as 30d")
    return float(match[1]) * _SECONDS[match[2]]


def finish_deletes(database: Database) -> int:
    hidden = records.hidden_keys(database, time.time() - _HIDDEN_SECONDS)
    for key in hidden:
        erasing.erase(database, key)
    return len(hidden)


def sweep(sessions: Sessions, ttl: float | None, proxy_ttl: float | None = None) -> int:
    """Returns how many it erased. Only this tenant's sessions expire."""
    database, now = sessions.database, time.time()
    erased, after = finish_deletes(database) + conversations.sweep(sessions, proxy_ttl), ""
    while ttl and (ids := records.ids_unchanged_since(database, sessions.tenant, now - ttl, after, _AT_ONCE)):
        erased += sum(sessions.delete(id, unchanged_since=now - ttl) for id in ids)
        after = ids[-1]
    if erased:
        database.scrub()
    return erased
