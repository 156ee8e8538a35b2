"""MemoryService: each method turns a request into one operation, and its outcome into a response."""

from collections.abc import Iterator
from itertools import chain

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.api import conversions, paging
from dreamd_server.api.access import Rpc
from dreamd_server.api.methods.calls import CallMethods
from dreamd_server.api.methods.common import ending_of, label_filter, tenant_of
from dreamd_server.api.methods.searches import SearchMethods
from dreamd_server.api.methods.users_data import UsersDataMethods
from dreamd_server.errors import InvalidInput
from dreamd_server.sessions.browsing import browse, remembered
from dreamd_server.sessions.watching import pause_seconds, watch
from dreamd_server.store import branches, records
from dreamd_server.store.archive import Checkpoint, StoredArchive
from dreamd_server.store.records import Record
from dreamd_server.transfer import lines
from dreamd_server.transfer.exporting import export
from dreamd_server.transfer.importing import import_session

_EXPORT_PART_CHARS = limits.MIB // 2
_CHECKPOINTS_IN_A_REPLY = 100


def _cut(numbers: range, record: Record) -> range:
    """Those of the checkpoint numbers that the log has cut."""
    return range(numbers.start, min(numbers.stop, record.state.last_cut.number + 1))


class MemoryService(CallMethods, SearchMethods, UsersDataMethods):
    def AppendMessage(self, request: pb.AppendMessageRequest, call: Rpc) -> pb.AppendMessageResponse:
        response = pb.AppendMessageResponse()
        conversions.fill_written(response, self._sessions_of(call).write(conversions.write(request)), self._tokenizer)
        return response

    def StreamAppends(self, request: pb.StreamAppendsRequest, call: Rpc) -> pb.StreamAppendsResponse:
        """Answers one append of the stream; `handlers` runs the loop."""
        response, answer = pb.StreamAppendsResponse(), self._sessions_of(call).write(conversions.write(request.append))
        conversions.fill_written(response.append, answer, self._tokenizer)
        return response

    def SyncSession(self, request: pb.SyncSessionRequest, call: Rpc) -> pb.SyncSessionResponse:
        session = tenant_of(call), request.session_id
        if not (listed := self._synced_lists.whole_list(session, request)):
            return pb.SyncSessionResponse(needs_keys=True, spec_digest=request.spec_digest)
        answer = self._sessions_of(call).write(conversions.write(request, listed.keys))
        response = pb.SyncSessionResponse(
            matched=answer.matched, needs_messages=answer.needs_messages, set_aside=answer.set_aside
        )
        if not (answer.needs_messages or answer.needs_spec):
            response.list_id = self._synced_lists.remember(session, listed)
        conversions.fill_written(response, answer, self._tokenizer)
        return response

    def GetContext(self, request: pb.GetContextRequest, call: Rpc) -> pb.GetContextResponse:
        answer = self._sessions_of(call).context(asked := conversions.empty_write(request))
        response = pb.GetContextResponse(spec_digest=answer.spec_digest, needs_spec=answer.needs_spec)
        response.was_too_long = asked.refusal is not None
        if answer.context:
            conversions.fill_context(response.context, answer.context, self._usage(answer.context.usage))
        return response

    def CompactSession(self, request: pb.CompactSessionRequest, call: Rpc) -> pb.CompactSessionResponse:
        numbers = self._sessions_of(call).compact(request.session_id, request.instructions)

        def is_pending(record: Record, _: StoredArchive) -> bool:
            return record.state.pending > 0 and record.state.committed < numbers.stop - 1

        def outcome(record: Record, archive: StoredArchive) -> pb.CompactSessionResponse:
            checkpoints = archive.checkpoints(_cut(numbers, record)[-_CHECKPOINTS_IN_A_REPLY:])
            return pb.CompactSessionResponse(
                usage=self._usage(record.state.usage),
                checkpoints=[conversions.checkpoint(stored) for stored in checkpoints if not stored.is_scrap],
            )

        ended = ending_of(call)
        while request.wait and browse(self._database, tenant_of(call), request.session_id, is_pending):
            if ended.wait(pause_seconds(self._open_streams())):
                break
        return browse(self._database, tenant_of(call), request.session_id, outcome)

    def RewindSession(self, request: pb.RewindSessionRequest, call: Rpc) -> pb.RewindSessionResponse:
        end = self._sessions_of(call).rewind(
            request.session_id, request.last_sequence, request.cursor, request.request_id, request.branch
        )
        return pb.RewindSessionResponse(last_sequence=end)

    def ListBranches(self, request: pb.ListBranchesRequest, call: Rpc) -> pb.ListBranchesResponse:
        first, size = paging.position(request.page_token, 1), paging.bounded("page_size", request.page_size)
        every = browse(
            self._database, tenant_of(call), request.session_id, lambda _, archive: branches.set_aside(archive)
        )
        found = [each for each in every if each.branch.number >= first]
        token = str(found[size].branch.number) if found[size:] else ""
        return pb.ListBranchesResponse(branches=map(conversions.branch, found[:size]), next_page_token=token)

    def ListMessages(self, request: pb.ListMessagesRequest, call: Rpc) -> pb.ListMessagesResponse:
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

        return browse(self._database, tenant_of(call), request.session_id, page)

    def ListCheckpoints(self, request: pb.ListCheckpointsRequest, call: Rpc) -> pb.ListCheckpointsResponse:
        first = paging.position(request.page_token, 1)
        numbers = range(first, first + paging.bounded("page_size", request.page_size))

        def read(record: Record, archive: StoredArchive) -> tuple[list[Checkpoint], int]:
            return archive.checkpoints(_cut(numbers, record)), record.state.last_cut.number

        found, last = browse(self._database, tenant_of(call), request.session_id, read)
        page = paging.within_bytes(map(conversions.checkpoint, found))
        while len(page) > 1 and page[-1].state == pb.STATE_SCRAP:  # scraps stay on the page of their checkpoint
            page.pop()
        token = str(page[-1].number + 1) if page and page[-1].number < last else ""
        return pb.ListCheckpointsResponse(checkpoints=page, next_page_token=token)

    def GetCheckpoint(self, request: pb.GetCheckpointRequest, call: Rpc) -> pb.GetCheckpointResponse:
        def read(_: Record, archive: StoredArchive) -> pb.GetCheckpointResponse:
            stored, memory, last = remembered(archive, request.number, request.branch)
            return pb.GetCheckpointResponse(checkpoint=conversions.checkpoint(stored), memory=memory, last_number=last)

        return browse(self._database, tenant_of(call), request.session_id, read)

    def GetSession(self, request: pb.GetSessionRequest, call: Rpc) -> pb.GetSessionResponse:
        return pb.GetSessionResponse(session=self._described(request.session_id, call))

    def UpdateSession(self, request: pb.UpdateSessionRequest, call: Rpc) -> pb.UpdateSessionResponse:
        self._sessions_of(call).update(request.session_id, conversions.policy_fields(request.policy), request.labels)
        return pb.UpdateSessionResponse(session=self._described(request.session_id, call))

    def ListSessions(self, request: pb.ListSessionsRequest, call: Rpc) -> pb.ListSessionsResponse:
        size = paging.bounded("page_size", request.page_size)
        if request.newest_first:
            before, labels = paging.moment(request.page_token), label_filter(request.labels)
            found = records.newest(self._database, tenant_of(call), before, labels, size + 1)
        else:
            found = self._records(request, size + 1, call)
        page = paging.within_bytes(self._session(record) for record in found[:size])
        if len(page) == len(found):
            return pb.ListSessionsResponse(sessions=page)
        last = found[len(page) - 1]
        token = paging.moment_token(last.updated_at, last.key) if request.newest_first else last.id
        return pb.ListSessionsResponse(sessions=page, next_page_token=token)

    def WatchSession(self, request: pb.WatchSessionRequest, call: Rpc) -> Iterator[pb.WatchSessionResponse]:
        for event in watch(self._database, tenant_of(call), request.session_id, self._open_streams, ending_of(call)):
            yield pb.WatchSessionResponse(
                usage=self._usage(event.usage),
                last_sequence=event.last_sequence,
                checkpoints=map(conversions.checkpoint, event.checkpoints),
            )

    def ExportSession(self, request: pb.ExportSessionRequest, call: Rpc) -> Iterator[pb.ExportSessionResponse]:
        part, size = pb.ExportSessionResponse(), 0
        for line in map(lines.written, export(self._database, tenant_of(call), request.session_id)):
            if size and size + len(line) > _EXPORT_PART_CHARS:
                yield part
                part, size = pb.ExportSessionResponse(), 0
            part.lines.append(line)
            size += len(line)
        yield part

    def ImportSession(self, parts: Iterator[pb.ImportSessionRequest], call: Rpc) -> pb.ImportSessionResponse:
        first = next(parts, pb.ImportSessionRequest())
        texts = (line for part in chain([first], parts) for line in part.lines)
        return pb.ImportSessionResponse(**import_session(self._sessions_of(call), texts, first.dry_run)._asdict())
