"""What every group of methods shares."""

import threading
from collections.abc import Callable, Mapping

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.api import conversions
from dreamd_server.api.access import Rpc, on_withdrawal
from dreamd_server.api.access import tenant_of as tenant_of
from dreamd_server.api.synced_lists import SyncedLists
from dreamd_server.core.state import Usage
from dreamd_server.errors import InvalidInput
from dreamd_server.sessions.cache import retried
from dreamd_server.sessions.requests import check_name, relabelled
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import StaleRead
from dreamd_server.store.records import Record


def label_filter(labels: Mapping[str, str]) -> dict[str, str]:
    if relabelled({}, labels) != dict(labels):
        raise InvalidInput("a label to filter by has an empty value")
    return dict(labels)


def ending_of(call: Rpc) -> threading.Event:
    """An event that is set when the caller leaves, or its token is withdrawn."""
    ended = threading.Event()
    on_withdrawal(call, ended.set)
    if not call.add_callback(ended.set):
        ended.set()
    return ended


class Methods:
    def __init__(self, sessions: Sessions, outage: Callable[[str], str], open_streams: Callable[[], int]) -> None:
        self._sessions, self._database = sessions, sessions.database
        self._tokenizer = sessions.tokenizer.name
        self._outage = outage
        self._open_streams = open_streams
        self._synced_lists = SyncedLists()

    def _sessions_of(self, call: Rpc) -> Sessions:
        return self._sessions.of(tenant_of(call))

    def _records(self, request: pb.ListSessionsRequest | pb.ListSavingsRequest, most: int, call: Rpc) -> list[Record]:
        check_name("page_token", request.page_token, may_be_empty=True)
        return records.page(self._database, tenant_of(call), request.page_token, label_filter(request.labels), most)

    def _usage(self, usage: Usage) -> pb.Usage:
        return conversions.usage(usage, self._tokenizer)

    @retried
    def _described(self, session_id: str, call: Rpc) -> pb.Session:
        with self._sessions_of(call).existing(session_id) as held:
            described = self._session(held.record, held.session.context.memory)
            described.notes.extend(map(conversions.note, held.session.log.notes))
            return described

    def _pending_error(self, record: Record) -> str:
        try:
            return StoredArchive(self._database, record).pending_error()
        except StaleRead:  # it has just been deleted
            return ""

    def _session(self, record: Record, memory: str = "") -> pb.Session:
        error = ""
        if record.state.pending:
            error = self._pending_error(record) or self._outage(record.tenant)
        return conversions.session(record, self._tokenizer, error, memory)
