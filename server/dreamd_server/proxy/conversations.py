"""What all calls through the proxy share."""

from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache

from dreamd_server.proxy.calls import AgentCall
from dreamd_server.proxy.choosing import Choice
from dreamd_server.proxy.exchange import ProxiedExchange, Workers
from dreamd_server.proxy.recent import Recent
from dreamd_server.proxy.windows import Windows
from dreamd_server.search import recall
from dreamd_server.sessions.proxied.service import StoredConversations
from dreamd_server.sessions.service import Sessions

_THREADS = 128  # they start on demand, and are many only while the store hangs


class ProxiedConversations:
    def __init__(self, sessions: Sessions, executor: Executor | None = None) -> None:
        self._sessions, self._recent, self._windows = sessions, Recent(), Windows()
        self._of = cache(lambda tenant: StoredConversations(sessions.of(tenant)))
        self._workers = Workers(executor or ThreadPoolExecutor(_THREADS, "proxy"))

    def exchange(self, call: AgentCall) -> ProxiedExchange:
        choice = Choice(call, self._of(call.tenant), self._recent, self._windows)
        return ProxiedExchange(choice, self._workers)

    def recall(self, tenant: str, handle: str, arguments: str) -> str:
        return recall.answer_by_handle(self._sessions.database, tenant, handle, arguments)
