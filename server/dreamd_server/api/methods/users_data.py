"""The methods that fork, correct, redact and delete."""

import time
from collections.abc import Iterator, Sequence

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits, metrics
from dreamd_server.api import conversions
from dreamd_server.api.access import Rpc, grant_of
from dreamd_server.api.methods.common import Methods, ending_of, label_filter, tenant_of
from dreamd_server.errors import Damaged, InvalidInput, NotFound, WrongState
from dreamd_server.formats.redacting import Text
from dreamd_server.logs import log
from dreamd_server.sessions import correcting, forking, specs
from dreamd_server.sessions.expiry import finish_deletes
from dreamd_server.sessions.redacting.finding import Target
from dreamd_server.sessions.redacting.service import redact
from dreamd_server.sessions.requests import check_name, check_size
from dreamd_server.sessions.watching import pause_seconds
from dreamd_server.store import records

_SESSIONS_IN_A_PAGE = 1_000
_PAGE_SECONDS = 2  # no further session is begun after this, so that no page comes near a deadline
_REBUILD_SECONDS = 10  # how long a redaction waits for the memories


class _Page:
    """The ids of some sessions, for as long as there is time."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids, self.next_token = ids, ""
        self.goes_on_to_its_end = False  # for when no next page will be asked for

    def __iter__(self) -> Iterator[str]:
        deadline = time.monotonic() + _PAGE_SECONDS
        for done, id in enumerate(self._ids, 1):
            yield id
            is_full = done == _SESSIONS_IN_A_PAGE or time.monotonic() > deadline
            if is_full and done < len(self._ids) and not self.goes_on_to_its_end:
                self.next_token = id
                return


class UsersDataMethods(Methods):
    def ForkSession(self, request: pb.ForkSessionRequest, call: Rpc) -> pb.ForkSessionResponse:
        last_sequence = request.last_sequence if request.HasField("last_sequence") else None
        sessions = self._sessions_of(call)
        fork = forking.fork(sessions, request.session_id, request.new_session_id, last_sequence, request.request_id)
        digest = specs.digest_in_fork(request.spec_digest, fork)
        return pb.ForkSessionResponse(session=self._described(request.new_session_id, call), spec_digest=digest)

    def AddNote(self, request: pb.AddNoteRequest, call: Rpc) -> pb.AddNoteResponse:
        note = correcting.add_note(self._sessions_of(call), request.session_id, request.text)
        return pb.AddNoteResponse(note=conversions.note(note))

    def Unpin(self, request: pb.UnpinRequest, call: Rpc) -> pb.UnpinResponse:
        return pb.UnpinResponse(existed=correcting.unpin(self._sessions_of(call), request.session_id, request.name))

    def Redact(self, request: pb.RedactRequest, call: Rpc) -> pb.RedactResponse:
        target, response = _target(request), pb.RedactResponse()
        page = self._page([request.session_id] if request.session_id else [], request, call)
        refusals: list[Exception] = []  # one session's must not keep the text in the others
        try:
            for id in page:
                try:
                    if any(removal := redact(self._sessions_of(call), id, target, request.dry_run)):
                        response.removals.add(session_id=id, **removal._asdict())
                except NotFound as gone:
                    refusals += [] if request.labels else [gone]
                except (Damaged, WrongState, InvalidInput) as refusal:
                    refusals.append(refusal)
                    page.goes_on_to_its_end = True
        finally:
            self._erased("redact", request.dry_run, response.removals, call)
        if refusals:
            raise refusals[0]
        if not request.dry_run:
            self._await_memories([removal.session_id for removal in response.removals], call)
        response.next_page_token = page.next_token
        return response

    def DeleteSession(self, request: pb.DeleteSessionRequest, call: Rpc) -> pb.DeleteSessionResponse:
        existed = self._sessions_of(call).delete(request.session_id)
        if not existed:  # this may be the retry of a delete that was cut short
            finish_deletes(self._database)
        self._database.scrub()
        return pb.DeleteSessionResponse(existed=existed)

    def DeleteSessions(self, request: pb.DeleteSessionsRequest, call: Rpc) -> pb.DeleteSessionsResponse:
        page, response = self._page(request.session_ids, request, call), pb.DeleteSessionsResponse()
        if not request.dry_run:  # this may be the retry of a delete that was cut short
            finish_deletes(self._database)
        try:
            for id in page:
                messages = records.log_length(self._database, tenant_of(call), id)
                if messages is not None and (request.dry_run or self._sessions_of(call).delete(id)):
                    response.removals.add(session_id=id, messages=messages)
        finally:
            self._erased("delete", request.dry_run, response.removals, call)
        response.next_page_token = page.next_token
        return response

    def _page(self, ids: Sequence[str], request: pb.RedactRequest | pb.DeleteSessionsRequest, call: Rpc) -> _Page:
        after = request.page_token
        check_name("page_token", after, may_be_empty=True)
        if bool(ids) == bool(request.labels):
            raise InvalidInput("name the sessions by their ids or by labels, and not by both")
        for id in ids:
            check_name("session_id", id)
        if ids:
            return _Page(sorted({id for id in ids if id > after}))
        labels = label_filter(request.labels)
        return _Page(records.labelled_ids(self._database, tenant_of(call), after, labels, _SESSIONS_IN_A_PAGE + 1))

    def _erased(self, cause: str, dry_run: bool, removals: Sequence[pb.Removal], call: Rpc) -> None:
        """Counts and logs an erasure. It scrubs even if nothing was found, to finish an earlier scrub that failed."""
        if dry_run:
            return
        if removals:
            messages = sum(removal.messages for removal in removals)
            metrics.ERASED_MESSAGES.labels(cause).inc(messages)
            tenant = grant_of(call).tenant  # a withdrawal must not keep what was erased from being scrubbed
            log.info("data erased", cause=cause, tenant=tenant, sessions=len(removals), messages=messages)
        self._database.scrub()

    def _await_memories(self, ids: list[str], call: Rpc) -> None:
        ended, deadline = ending_of(call), time.monotonic() + _REBUILD_SECONDS
        while ids and time.monotonic() < deadline:
            record = records.find(self._database, tenant_of(call), ids[-1])
            if not (record and record.state.pending and record.state.committed < record.state.reopened_through):
                ids.pop()
            elif ended.wait(pause_seconds(self._open_streams())):
                return


def _target(request: pb.RedactRequest) -> Target:
    check_size("text", request.text, limits.TEXT_ARGUMENT_BYTES)
    if bool(request.text) == bool(request.sequences):
        raise InvalidInput("give a text or sequences to redact, and not both")
    if request.sequences:
        if request.labels:
            raise InvalidInput("sequences count within one session, so give its id and no labels")
        return Target(sequences=request.sequences, branch=request.branch)
    if request.text.isspace() or request.branch:
        raise InvalidInput("a text is redacted from every branch" if request.branch else "the text is only white space")
    return Target(Text(request.text))
