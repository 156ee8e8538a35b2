"""Erases sessions that have expired, and what an interrupted delete or import left behind."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from dreamd_server import metrics
from dreamd_server.errors import CannotStart
from dreamd_server.logs import described, log
from dreamd_server.sessions.proxied import expiry as conversations
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import erasing, records
from dreamd_server.store.database import Database

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}
_HIDDEN_SECONDS = 3_600  # a hidden session younger than this may be an import at work
_AT_ONCE = 500
_KINDS = ("sessions", "conversations", "branches")
metrics.start_series(metrics.EXPIRED, _KINDS)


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


def sweep(
    sessions: Sessions, ttl: float | None, proxy_ttl: float | None = None, tenants: Iterable[str] | None = None
) -> int:
    """Returns how many it erased. Only those of the `tenants` expire, which by default is that of `sessions`."""
    erased = finish_deletes(sessions.database)
    for tenant in [sessions.tenant] if tenants is None else tenants:
        counts: Counter[str] = Counter()
        try:
            for kind in _expiring(sessions.of(tenant), ttl, proxy_ttl):
                counts[kind] += 1
                metrics.EXPIRED.labels(kind).inc()
        except Exception as error:  # one tenant's damaged session must not keep the others' from expiring
            log.error("expiry failed", tenant=tenant, error=described(error))
        if counts:
            log.info("sessions expired", tenant=tenant, **{kind: counts[kind] for kind in _KINDS})
        erased += counts.total()
    if erased:
        sessions.database.scrub()
    return erased


def _expiring(sessions: Sessions, ttl: float | None, proxy_ttl: float | None) -> Iterator[str]:
    """Yields the kind of each thing as it is erased."""
    yield from conversations.expiring(sessions, proxy_ttl)
    now, after = time.time(), ""
    while ttl and (ids := records.ids_unchanged_since(sessions.database, sessions.tenant, now - ttl, after, _AT_ONCE)):
        yield from ("sessions" for id in ids if sessions.delete(id, unchanged_since=now - ttl))
        after = ids[-1]
