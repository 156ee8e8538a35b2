"""Erases idle conversations, and within a day the conversations and branches that no request has extended."""

import time
from collections.abc import Iterator
from contextlib import suppress

from dreamd_server.errors import NotFound
from dreamd_server.sessions.cache import retried
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import conversations
from dreamd_server.store.database import Statement

_UNEXTENDED_SECONDS = 86_400
_AT_ONCE = 500


def expiring(sessions: Sessions, ttl: float | None) -> Iterator[str]:
    """Yields the kind of each thing as it is erased."""
    database, tenant, now = sessions.database, sessions.tenant, time.time()
    idle_since = now - ttl if ttl else 0.0
    unextended_since = max(now - _UNEXTENDED_SECONDS, idle_since)
    while idle := database.read("idle_conversations", tenant, idle_since, unextended_since, _AT_ONCE):
        yield from (
            "conversations" for id, changed_at in idle if sessions.delete(id, unchanged_since=changed_at + 1e-3)
        )
    for id, run in database.read("idle_branches", tenant, unextended_since, _AT_ONCE):
        with suppress(NotFound):
            if _erase_branch(sessions, id, run):
                yield "branches"


@retried
def _erase_branch(sessions: Sessions, session_id: str, run: int) -> bool:
    """Returns False, and keeps the branch for good, if the log has come back to it or another forks from it."""
    with sessions.existing(session_id) as held:
        is_used = run in held.archive.message_runs.runs or sessions.database.read("child_run", held.record.key, run)
        kept = [Statement("keep_branch", [(run,)])]
        sessions.save_upkeep(held, kept if is_used else conversations.dropping_branch(held.record, run))
        return not is_used
