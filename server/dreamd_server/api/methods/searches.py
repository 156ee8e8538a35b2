"""The methods that search, and those of the recall tool."""

from functools import partial

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.api import conversions, paging
from dreamd_server.api.access import Rpc
from dreamd_server.api.methods.common import Methods, label_filter, tenant_of
from dreamd_server.formats import Format
from dreamd_server.search import recall
from dreamd_server.search.across import search_sessions
from dreamd_server.search.finding import search
from dreamd_server.sessions.browsing import browse
from dreamd_server.sessions.requests import check_name, check_size


class SearchMethods(Methods):
    def SearchHistory(self, request: pb.SearchHistoryRequest, call: Rpc) -> pb.SearchHistoryResponse:
        check_size("query", request.query, limits.TEXT_ARGUMENT_BYTES)
        limit = paging.bounded("limit", request.limit, default=10, most=100)
        find = partial(search, query=request.query, limit=limit, set_aside=request.set_aside)
        hits = browse(self._database, tenant_of(call), request.session_id, find)
        return pb.SearchHistoryResponse(hits=map(conversions.hit, hits))

    def SearchSessions(self, request: pb.SearchSessionsRequest, call: Rpc) -> pb.SearchSessionsResponse:
        check_size("query", request.query, limits.TEXT_ARGUMENT_BYTES)
        limit = paging.bounded("limit", request.limit, default=10, most=100)
        found = search_sessions(self._database, tenant_of(call), label_filter(request.labels), request.query, limit)
        return pb.SearchSessionsResponse(
            hits=map(conversions.hit, found.hits), searched_sessions=found.sessions, is_partial=found.is_partial
        )

    def GetRecallTool(self, request: pb.GetRecallToolRequest, call: Rpc) -> pb.GetRecallToolResponse:
        format = conversions.format_of(request.format) or Format.OPENAI_CHAT
        return pb.GetRecallToolResponse(json=recall.tool_definition(format, request.across_sessions))

    def Recall(self, request: pb.RecallRequest, call: Rpc) -> pb.RecallResponse:
        check_name("session_id", request.session_id)
        return pb.RecallResponse(
            text=recall.answer(
                self._database, tenant_of(call), request.session_id, request.arguments, label_filter(request.labels)
            )
        )
