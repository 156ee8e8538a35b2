"""Searches the sessions that have some labels, those that changed last first, for as long as there is time."""

import time
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from dreamd_server.search.finding import Hit, Search
from dreamd_server.sessions.cache import retried
from dreamd_server.store import records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Database

_MOST_SESSIONS = 10_000
_SESSIONS_WORTH_A_WAIT = 1_000
_SECONDS, _LONGEST_SECONDS = 0.6, 5.0  # after which it takes no more sessions, with and without so many
_SESSIONS_AT_ONCE, _TOKENS_AT_ONCE = 250, 2_000_000


class Found(Struct, frozen=True):
    hits: list[Hit]
    sessions: int  # that it covered
    is_partial: bool


@retried
def search_sessions(
    database: Database, tenant: str, labels: Mapping[str, str], query: str, limit: int, home_id: str = ""
) -> Found:
    """The session `home_id` is covered too, whatever its labels."""
    started, search, covered = time.monotonic(), Search(database, query), 0
    if home := records.find(database, tenant, home_id) if home_id else None:
        search.cover_home(StoredArchive(database, home))
    keys = records.recent_keys(database, tenant, labels, _MOST_SESSIONS + 1)
    others = [key for key in keys[:_MOST_SESSIONS] if not home or key != home.key]
    is_partial = len(keys) > _MOST_SESSIONS
    for archives in _batches(database, others):
        if covered and time.monotonic() - started > (
            _SECONDS if covered >= _SESSIONS_WORTH_A_WAIT else _LONGEST_SECONDS
        ):
            is_partial = True
            break
        search.cover_others(archives)
        covered += len(archives)
    return Found(search.best(limit), covered + bool(home), is_partial)


def _batches(database: Database, keys: Sequence[int]) -> Iterator[list[StoredArchive]]:
    for at in range(0, len(keys), _SESSIONS_AT_ONCE):
        batch, tokens = [], 0
        for record in records.by_keys(database, keys[at : at + _SESSIONS_AT_ONCE]):
            batch.append(StoredArchive(database, record))
            if (tokens := tokens + record.state.usage.history_tokens) >= _TOKENS_AT_ONCE:
                yield batch
                batch, tokens = [], 0
        if batch:
            yield batch
