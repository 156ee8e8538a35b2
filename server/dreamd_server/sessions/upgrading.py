"""Has the memories that an older dreamd wrote built again, a few sessions at a time."""

from collections.abc import Callable, Collection

from dreamd_server.logs import described, log
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import jobs, records

_SESSIONS_AT_ONCE = 8


class Upgrade:
    def __init__(self, sessions: Sessions, tenants: Callable[[], Collection[str]] | None = None) -> None:
        self._tenants = tenants or (lambda: [sessions.tenant])  # nothing here would rebuild another's
        self._sessions, self._database = sessions, sessions.database
        self._after_key: int | None = 0  # how far this pass over the store has come; None once it is over

    def step(self) -> None:
        """Reopens the outdated sessions that were used, and others as far as the queue has room for them."""
        used = self._sessions.outdated_in_use
        for _ in range(len(used)):
            self._reopen(*used.pop(), is_in_use=True)
        if self._after_key is None:
            return
        found = records.outdated(self._database, self._after_key, _SESSIONS_AT_ONCE)
        if not found:
            self._after_key = None
            return
        tenants = self._tenants()
        room = max(_SESSIONS_AT_ONCE - jobs.backlog(self._database, tenants).rebuilding_sessions, 0)
        for key, tenant, session_id in found[:room]:
            if tenant in tenants:
                self._reopen(tenant, session_id, is_in_use=False)
            self._after_key = key

    def start_over(self) -> None:
        """For the sessions that the last pass could not reopen."""
        self._after_key = self._after_key or 0

    def _reopen(self, tenant: str, session_id: str, is_in_use: bool) -> None:
        try:
            self._sessions.of(tenant).upgrade(session_id, is_in_use)
        except Exception as error:  # a damaged session must not hold up the rest
            log.error("session not upgraded", session_id=session_id, error=described(error))
