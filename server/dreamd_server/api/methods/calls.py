"""The methods that read past calls and their bills."""

from collections import defaultdict
from functools import partial

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.api import call_conversions, conversions, paging
from dreamd_server.api.access import Rpc
from dreamd_server.api.methods.common import Methods, label_filter, tenant_of
from dreamd_server.errors import InvalidInput, OverLimit
from dreamd_server.sessions.browsing import browse
from dreamd_server.sessions.history import charting, locating, past
from dreamd_server.store import calls
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.records import Record

_LOCATED_AT_ONCE = 1_000


class CallMethods(Methods):
    def ListCalls(self, request: pb.ListCallsRequest, call: Rpc) -> pb.ListCallsResponse:
        first = max(paging.position(request.page_token, request.first_number), 1)
        size = paging.bounded("page_size", request.page_size)

        def page(record: Record, archive: StoredArchive) -> pb.ListCallsResponse:
            last = record.state.account.calls
            found = calls.page(self._database, record.key, numbers := range(first, min(first + size, last + 1)))
            return pb.ListCallsResponse(
                calls=[call_conversions.call(each, past.branch_of(each, record, archive)) for each in found],
                next_page_token=str(numbers.stop) if found and numbers.stop <= last else "",
            )

        return browse(self._database, tenant_of(call), request.session_id, page)

    def GetCall(self, request: pb.GetCallRequest, call: Rpc) -> pb.GetCallResponse:
        def rebuilt(record: Record, archive: StoredArchive) -> pb.GetCallResponse:
            stored, context, is_exact = past.context_at(record, archive, request.number, self._sessions.tokenizer.count)
            about = call_conversions.call(stored, past.branch_of(stored, record, archive))
            response = pb.GetCallResponse(call=about, is_exact=is_exact)
            conversions.fill_context(response.context, context, self._usage(context.usage))
            return response

        return browse(self._database, tenant_of(call), request.session_id, rebuilt)

    def ChartCalls(self, request: pb.ChartCallsRequest, call: Rpc) -> pb.ChartCallsResponse:
        if request.first_number < 0 or request.last_number < 0:
            raise InvalidInput("first_number and last_number cannot be negative")
        most = paging.bounded("spans", request.spans)

        def chart(record: Record, archive: StoredArchive) -> pb.ChartCallsResponse:
            found = charting.spans(self._database, record, request.first_number, request.last_number, most)
            return pb.ChartCallsResponse(
                spans=[call_conversions.span(span, past.branch_of(span.peak, record, archive)) for span in found]
            )

        return browse(self._database, tenant_of(call), request.session_id, chart)

    def LocateMessages(self, request: pb.LocateMessagesRequest, call: Rpc) -> pb.LocateMessagesResponse:
        if len(request.messages) > _LOCATED_AT_ONCE:
            raise OverLimit(f"at most {_LOCATED_AT_ONCE:,} messages can be located at once")
        names = [locating.MessageRef(message.sequence, message.branch) for message in request.messages]
        locate = partial(locating.locate, messages=names, call=request.call, count=self._sessions.tokenizer.count)
        found = browse(self._database, tenant_of(call), request.session_id, locate)
        return pb.LocateMessagesResponse(
            locations=[pb.Location(place=f"PLACE_{sight.name}", checkpoint=checkpoint) for sight, checkpoint in found]
        )

    def SumSavings(self, request: pb.SumSavingsRequest, call: Rpc) -> pb.SumSavingsResponse:
        sums = calls.sums_of_all(self._database, tenant_of(call), label_filter(request.labels))
        return pb.SumSavingsResponse(savings=map(call_conversions.savings, sums))

    def ListSavings(self, request: pb.ListSavingsRequest, call: Rpc) -> pb.ListSavingsResponse:
        size = paging.bounded("page_size", request.page_size)
        if request.session_id:
            record = browse(self._database, tenant_of(call), request.session_id, lambda record, _: record)
            found = [record] if request.labels.items() <= record.labels.items() else []
        else:
            found = self._records(request, size + 1, call)
        sums = defaultdict(list)
        keys = (record.key for record in found[:size] if record.state.account.calls)
        for each in calls.sums(self._database, keys, max(request.start_time.seconds, 0) // calls.DAY_SECONDS):
            sums[each.session_key].append(each)
        page = paging.within_bytes(call_conversions.session_savings(r, sums[r.key]) for r in found[:size])
        return pb.ListSavingsResponse(sessions=page, next_page_token=page[-1].session_id if found[len(page) :] else "")
