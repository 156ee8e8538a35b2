"""MemoryService: each method turns a request into one operation, and its outcome into a response."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain

import grpc

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.api import call_conversions, conversions, paging
from dreamd_server.core.state import Usage
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format
from dreamd_server.search import recall
from dreamd_server.search.across import search_sessions
from dreamd_server.search.finding import search
from dreamd_server.sessions import charting, locating, past
from dreamd_server.sessions.browsing import browse, pause_seconds, remembered, watch
from dreamd_server.sessions.cache import retried
from dreamd_server.sessions.expiry import finish_deletes
from dreamd_server.sessions.requests import check_name, check_size, relabelled
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import branches, calls, records
from dreamd_server.store.archive import Checkpoint, StoredArchive
from dreamd_server.store.database import StaleRead
from dreamd_server.store.records import DEFAULT_TENANT, Record
from dreamd_server.transfer import lines
from dreamd_server.transfer.exporting import export
from dreamd_server.transfer.importing import import_session

Call = grpc.ServicerContext

_EXPORT_PART_CHARS = limits.MIB // 2
_CHECKPOINTS_IN_A_REPLY = 100
_LOCATED_AT_ONCE = 1_000


def _cut(numbers: range, record: Record) -> range:
    """Those that the log has."""
    return range(numbers.start, min(numbers.stop, record.state.last_cut.number + 1))


def _tenant(call: Call) -> str:
    return DEFAULT_TENANT


def _filter(labels: Mapping[str, str]) -> dict[str, str]:
    if relabelled({}, labels) != dict(labels):
        raise InvalidInput("a label to filter by has an empty value")
    return dict(labels)


def _ending_of(call: Call) -> threading.Event:
    ended = threading.Event()
    if not call.add_callback(ended.set):
        ended.set()
    return ended


class MemoryService:
    def __init__(self, sessions: Sessions, outage: Callable[[], str], open_streams: Callable[[], int]) -> None:
        self._sessions, self._database = sessions, sessions.database
        self._tokenizer = sessions.tokenizer.name
        self._outage = outage
        self._open_streams = open_streams

    def AppendMessage(self, request: pb.AppendMessageRequest, call: Call) -> pb.AppendMessageResponse:
        response = pb.AppendMessageResponse()
        conversions.fill_written(response, self._sessions_of(call).write(conversions.write(request)), self._tokenizer)
        return response

    def StreamAppends(self, request: pb.StreamAppendsRequest, call: Call) -> pb.StreamAppendsResponse:
        """One append of the stream."""
        response, answer = pb.StreamAppendsResponse(), self._sessions_of(call).write(conversions.write(request.append))
        conversions.fill_written(response.append, answer, self._tokenizer)
        return response

    def SyncSession(self, request: pb.SyncSessionRequest, call: Call) -> pb.SyncSessionResponse:
        answer = self._sessions_of(call).write(conversions.write(request))
        response = pb.SyncSessionResponse(
            matched=answer.matched, needs_messages=answer.needs_messages, set_aside=answer.set_aside
        )
        conversions.fill_written(response, answer, self._tokenizer)
        return response

    def GetContext(self, request: pb.GetContextRequest, call: Call) -> pb.GetContextResponse:
        answer = self._sessions_of(call).context(asked := conversions.empty_write(request))
        response = pb.GetContextResponse(spec_digest=answer.spec_digest, needs_spec=answer.needs_spec)
        response.was_too_long = asked.refusal is not None
        if answer.context:
            conversions.fill_context(response.context, answer.context, self._usage(answer.context.usage))
        return response

    def CompactSession(self, request: pb.CompactSessionRequest, call: Call) -> pb.CompactSessionResponse:
        numbers = self._sessions_of(call).compact(request.session_id, request.instructions)

        def is_pending(record: Record, _: StoredArchive) -> bool:
            return record.state.pending > 0 and record.state.committed < numbers.stop - 1

        def outcome(record: Record, archive: StoredArchive) -> pb.CompactSessionResponse:
            checkpoints = archive.checkpoints(_cut(numbers, record)[-_CHECKPOINTS_IN_A_REPLY:])
            return pb.CompactSessionResponse(
                usage=self._usage(record.state.usage),
                checkpoints=[conversions.checkpoint(stored) for stored in checkpoints if not stored.is_scrap],
            )

        ended = _ending_of(call)
        while request.wait and browse(self._database, _tenant(call), request.session_id, is_pending):
            if ended.wait(pause_seconds(self._open_streams())):
                break
        return browse(self._database, _tenant(call), request.session_id, outcome)

    def RewindSession(self, request: pb.RewindSessionRequest, call: Call) -> pb.RewindSessionResponse:
        end = self._sessions_of(call).rewind(
            request.session_id, request.last_sequence, request.cursor, request.request_id, request.branch
        )
        return pb.RewindSessionResponse(last_sequence=end)

    def ListBranches(self, request: pb.ListBranchesRequest, call: Call) -> pb.ListBranchesResponse:
        first, size = paging.position(request.page_token, 1), paging.bounded("page_size", request.page_size)
        every = browse(
            self._database, _tenant(call), request.session_id, lambda _, archive: branches.set_aside(archive)
        )
        found = [each for each in every if each.branch.number >= first]
        token = str(found[size].branch.number) if found[size:] else ""
        return pb.ListBranchesResponse(branches=map(conversions.branch, found[:size]), next_page_token=token)

    def ListMessages(self, request: pb.ListMessagesRequest, call: Call) -> pb.ListMessagesResponse:
        if request.first_sequence < 0 or request.last_sequence < 0:
            raise InvalidInput("first_sequence and last_sequence cannot be negative")
        first = max(paging.position(request.page_token, request.first_sequence), 1)
        size = paging.bounded("page_size", request.page_size)

        def page(record: Record, archive: StoredArchive) -> pb.ListMessagesResponse:
            archive, end = branches.along(archive, request.branch)
            last = min(request.last_sequence or end, end)
            entries = archive.page(first, min(last, first + size - 1)) if first <= last else []
            return pb.ListMessagesResponse(
                messages=[conversions.logged_message(entry, record.state.is_typed) for entry in entries],
                next_page_token=str(entries[-1].sequence + 1) if entries and entries[-1].sequence < last else "",
            )

        return browse(self._database, _tenant(call), request.session_id, page)

    def SearchHistory(self, request: pb.SearchHistoryRequest, call: Call) -> pb.SearchHistoryResponse:
        check_size("query", request.query, limits.TEXT_ARGUMENT_BYTES)
        limit = paging.bounded("limit", request.limit, default=10, most=100)
        find = partial(search, query=request.query, limit=limit, set_aside=request.set_aside)
        hits = browse(self._database, _tenant(call), request.session_id, find)
        return pb.SearchHistoryResponse(hits=map(conversions.hit, hits))

    def SearchSessions(self, request: pb.SearchSessionsRequest, call: Call) -> pb.SearchSessionsResponse:
        check_size("query", request.query, limits.TEXT_ARGUMENT_BYTES)
        limit = paging.bounded("limit", request.limit, default=10, most=100)
        found = search_sessions(self._database, _tenant(call), _filter(request.labels), request.query, limit)
        return pb.SearchSessionsResponse(
            hits=map(conversions.hit, found.hits), searched_sessions=found.sessions, is_partial=found.is_partial
        )

    def GetRecallTool(self, request: pb.GetRecallToolRequest, call: Call) -> pb.GetRecallToolResponse:
        format = conversions.format_of(request.format) or Format.OPENAI_CHAT
        return pb.GetRecallToolResponse(json=recall.tool_definition(format, request.across_sessions))

    def Recall(self, request: pb.RecallRequest, call: Call) -> pb.RecallResponse:
        check_name("session_id", request.session_id)
        return pb.RecallResponse(
            text=recall.answer(
                self._database, _tenant(call), request.session_id, request.arguments, _filter(request.labels)
            )
        )

    def ListCheckpoints(self, request: pb.ListCheckpointsRequest, call: Call) -> pb.ListCheckpointsResponse:
        first = paging.position(request.page_token, 1)
        numbers = range(first, first + paging.bounded("page_size", request.page_size))

        def read(record: Record, archive: StoredArchive) -> tuple[list[Checkpoint], int]:
            return archive.checkpoints(_cut(numbers, record)), record.state.last_cut.number

        found, last = browse(self._database, _tenant(call), request.session_id, read)
        page = paging.within_bytes(map(conversions.checkpoint, found))
        while len(page) > 1 and page[-1].state == pb.STATE_SCRAP:  # scraps stay on the page of their checkpoint
            page.pop()
        token = str(page[-1].number + 1) if page and page[-1].number < last else ""
        return pb.ListCheckpointsResponse(checkpoints=page, next_page_token=token)

    def GetCheckpoint(self, request: pb.GetCheckpointRequest, call: Call) -> pb.GetCheckpointResponse:
        def read(_: Record, archive: StoredArchive) -> pb.GetCheckpointResponse:
            stored, memory, last = remembered(archive, request.number, request.branch)
            return pb.GetCheckpointResponse(checkpoint=conversions.checkpoint(stored), memory=memory, last_number=last)

        return browse(self._database, _tenant(call), request.session_id, read)

    def ListCalls(self, request: pb.ListCallsRequest, call: Call) -> pb.ListCallsResponse:
        first = max(paging.position(request.page_token, request.first_number), 1)
        size = paging.bounded("page_size", request.page_size)

        def page(record: Record, archive: StoredArchive) -> pb.ListCallsResponse:
            last = record.state.account.calls
            found = calls.page(self._database, record.key, numbers := range(first, min(first + size, last + 1)))
            return pb.ListCallsResponse(
                calls=[call_conversions.call(each, past.branch_of(each, record, archive)) for each in found],
                next_page_token=str(numbers.stop) if found and numbers.stop <= last else "",
            )

        return browse(self._database, _tenant(call), request.session_id, page)

    def GetCall(self, request: pb.GetCallRequest, call: Call) -> pb.GetCallResponse:
        def rebuilt(record: Record, archive: StoredArchive) -> pb.GetCallResponse:
            stored, context, is_exact = past.context_at(record, archive, request.number, self._sessions.tokenizer.count)
            about = call_conversions.call(stored, past.branch_of(stored, record, archive))
            response = pb.GetCallResponse(call=about, is_exact=is_exact)
            conversions.fill_context(response.context, context, self._usage(context.usage))
            return response

        return browse(self._database, _tenant(call), request.session_id, rebuilt)

    def ChartCalls(self, request: pb.ChartCallsRequest, call: Call) -> pb.ChartCallsResponse:
        if request.first_number < 0 or request.last_number < 0:
            raise InvalidInput("first_number and last_number cannot be negative")
        most = paging.bounded("spans", request.spans)

        def chart(record: Record, archive: StoredArchive) -> pb.ChartCallsResponse:
            found = charting.spans(self._database, record, request.first_number, request.last_number, most)
            return pb.ChartCallsResponse(
                spans=[call_conversions.span(span, past.branch_of(span.peak, record, archive)) for span in found]
            )

        return browse(self._database, _tenant(call), request.session_id, chart)

    def LocateMessages(self, request: pb.LocateMessagesRequest, call: Call) -> pb.LocateMessagesResponse:
        if len(request.messages) > _LOCATED_AT_ONCE:
            raise InvalidInput(f"at most {_LOCATED_AT_ONCE:,} messages can be located at once")
        names = [locating.Name(message.sequence, message.branch) for message in request.messages]
        locate = partial(locating.locate, names=names, call=request.call, count=self._sessions.tokenizer.count)
        found = browse(self._database, _tenant(call), request.session_id, locate)
        return pb.LocateMessagesResponse(
            locations=[pb.Location(place=f"PLACE_{sight.name}", checkpoint=checkpoint) for sight, checkpoint in found]
        )

    def SumSavings(self, request: pb.SumSavingsRequest, call: Call) -> pb.SumSavingsResponse:
        sums = calls.sums_of_all(self._database, _tenant(call), _filter(request.labels))
        return pb.SumSavingsResponse(savings=map(call_conversions.savings, sums))

    def ListSavings(self, request: pb.ListSavingsRequest, call: Call) -> pb.ListSavingsResponse:
        size = paging.bounded("page_size", request.page_size)
        if request.session_id:
            record = browse(self._database, _tenant(call), request.session_id, lambda record, _: record)
            found = [record] if request.labels.items() <= record.labels.items() else []
        else:
            found = self._records(request, size + 1, call)
        sums = defaultdict(list)
        keys = (record.key for record in found[:size] if record.state.account.calls)
        for each in calls.sums(self._database, keys, max(request.start_time.seconds, 0) // calls.DAY_SECONDS):
            sums[each.session_key].append(each)
        page = paging.within_bytes(call_conversions.session_savings(r, sums[r.key]) for r in found[:size])
        return pb.ListSavingsResponse(sessions=page, next_page_token=page[-1].session_id if found[len(page) :] else "")

    def GetSession(self, request: pb.GetSessionRequest, call: Call) -> pb.GetSessionResponse:
        return pb.GetSessionResponse(session=self._described(request.session_id, call))

    def UpdateSession(self, request: pb.UpdateSessionRequest, call: Call) -> pb.UpdateSessionResponse:
        self._sessions_of(call).update(request.session_id, conversions.policy_fields(request.policy), request.labels)
        return pb.UpdateSessionResponse(session=self._described(request.session_id, call))

    def ListSessions(self, request: pb.ListSessionsRequest, call: Call) -> pb.ListSessionsResponse:
        size = paging.bounded("page_size", request.page_size)
        if request.newest_first:
            before, labels = paging.moment(request.page_token), _filter(request.labels)
            found = records.newest(self._database, _tenant(call), before, labels, size + 1)
        else:
            found = self._records(request, size + 1, call)
        page = paging.within_bytes(self._session(record) for record in found[:size])
        if len(page) == len(found):
            return pb.ListSessionsResponse(sessions=page)
        last = found[len(page) - 1]
        token = paging.moment_token(last.updated_at, last.key) if request.newest_first else last.id
        return pb.ListSessionsResponse(sessions=page, next_page_token=token)

    def DeleteSession(self, request: pb.DeleteSessionRequest, call: Call) -> pb.DeleteSessionResponse:
        existed = self._sessions_of(call).delete(request.session_id)
        if not existed:  # this may be the retry of a delete that was cut short
            finish_deletes(self._database)
        self._database.scrub()
        return pb.DeleteSessionResponse(existed=existed)

    def WatchSession(self, request: pb.WatchSessionRequest, call: Call) -> Iterator[pb.WatchSessionResponse]:
        for event in watch(self._database, _tenant(call), request.session_id, self._open_streams, _ending_of(call)):
            yield pb.WatchSessionResponse(
                usage=self._usage(event.usage),
                last_sequence=event.last_sequence,
                checkpoints=map(conversions.checkpoint, event.checkpoints),
            )

    def ExportSession(self, request: pb.ExportSessionRequest, call: Call) -> Iterator[pb.ExportSessionResponse]:
        part, size = pb.ExportSessionResponse(), 0
        for line in map(lines.written, export(self._database, _tenant(call), request.session_id)):
            if size and size + len(line) > _EXPORT_PART_CHARS:
                yield part
                part, size = pb.ExportSessionResponse(), 0
            part.lines.append(line)
            size += len(line)
        yield part

    def ImportSession(self, parts: Iterator[pb.ImportSessionRequest], call: Call) -> pb.ImportSessionResponse:
        first = next(parts, pb.ImportSessionRequest())
        texts = (line for part in chain([first], parts) for line in part.lines)
        return pb.ImportSessionResponse(**import_session(self._sessions_of(call), texts, first.dry_run)._asdict())

    def _sessions_of(self, call: Call) -> Sessions:
        return self._sessions.of(_tenant(call))

    def _records(self, request: pb.ListSessionsRequest | pb.ListSavingsRequest, most: int, call: Call) -> list[Record]:
        check_name("page_token", request.page_token, may_be_empty=True)
        return records.page(self._database, _tenant(call), request.page_token, _filter(request.labels), most)

    def _usage(self, usage: Usage) -> pb.Usage:
        return conversions.usage(usage, self._tokenizer)

    @retried
    def _described(self, session_id: str, call: Call) -> pb.Session:
        with self._sessions_of(call).existing(session_id) as held:
            return self._session(held.record, held.session.context.memory)

    def _pending_error(self, record: Record) -> str:
        try:
            return StoredArchive(self._database, record).pending_error()
        except StaleRead:  # it has just been deleted
            return ""

    def _session(self, record: Record, memory: str = "") -> pb.Session:
        error = ""
        if record.state.pending:
            error = self._pending_error(record) or self._outage()
        return conversions.session(record, self._tokenizer, error, memory)
