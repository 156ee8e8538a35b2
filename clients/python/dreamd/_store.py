"""What can be done across sessions, as steps. The docstrings here are those of Client and AsyncClient."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ._errors import InvalidInput, Unavailable
from ._messages import sendable
from ._steps import Backoff, Call, Caller, Items, Steps
from ._values import Hit, Hits, Imported, Removal, SessionInfo, value_of
from .v1 import memory_pb2 as pb

_PART_CHARS = 1 << 20


def _parts(lines: Iterable[str], dry_run: bool, failures: list[Exception]) -> Iterator[pb.ImportSessionRequest]:
    part, size = pb.ImportSessionRequest(dry_run=dry_run), 0
    try:
        for line in lines:
            if line.strip():
                part.lines.append(sendable(line.rstrip("\r\n")))
                size += len(line)
            if size >= _PART_CHARS:
                yield part
                part, size = pb.ImportSessionRequest(), 0
    except Exception as error:
        failures.append(error)  # gRPC cancels the call, and keeps the cause to itself
        raise
    yield part


def _required(labels: Mapping[str, str]) -> Mapping[str, str]:
    if not (labels and all(labels.values())):
        raise InvalidInput("labels must name the sessions: give at least one, and a value for each")
    return labels


class StoreSteps:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def sessions(self, *, labels: Mapping[str, str] | None = None) -> Items[SessionInfo]:
        """The sessions that have all of these labels, by id, without their memory."""
        return self._caller.pages("ListSessions", pb.ListSessionsRequest(labels=labels), "sessions", SessionInfo)

    def search(self, query: str, *, labels: Mapping[str, str] | None = None, limit: int = 10) -> Steps[Hits]:
        """Searches the logs of the sessions that have all of these labels. The best match is first."""
        request = pb.SearchSessionsRequest(query=sendable(query), labels=labels, limit=limit)
        response = yield from self._caller.call("SearchSessions", request)
        hits = Hits(value_of(Hit, hit) for hit in response.hits)
        hits.searched_sessions, hits.is_partial = response.searched_sessions, response.is_partial
        return hits

    def redact(self, text: str, *, labels: Mapping[str, str], dry_run: bool = False) -> Steps[list[Removal]]:
        """Erases a text from every session that has all of these labels. Lists those that had it."""
        request = pb.RedactRequest(text=sendable(text), labels=_required(labels), dry_run=dry_run)
        return self._caller.removals("Redact", request)

    def delete(self, *, labels: Mapping[str, str], dry_run: bool = False) -> Steps[list[Removal]]:
        """Erases every session that has all of these labels, and lists them."""
        request = pb.DeleteSessionsRequest(labels=_required(labels), dry_run=dry_run)
        return self._caller.removals("DeleteSessions", request)

    def delete_named(self, session_ids: Sequence[str], dry_run: bool) -> Steps[list[Removal]]:
        """For the command line."""
        request = pb.DeleteSessionsRequest(session_ids=map(sendable, session_ids), dry_run=dry_run)
        return self._caller.removals("DeleteSessions", request)

    def rpc(self, method: str, request: Any) -> Steps[Any]:
        """Any RPC that has one response, in the messages of `dreamd.v1.memory_pb2`. It must be safe to repeat."""
        return self._caller.call(method, request)

    def import_lines(self, lines: Iterable[str], *, dry_run: bool = False) -> Steps[Imported]:
        """Creates one session from the lines of its export, whole or not at all.

        It has no deadline. A list is sent again if the connection breaks; an iterator cannot be.
        """
        failures: list[Exception] = []
        backoff, pause = None, 0.0
        while True:
            try:
                return value_of(Imported, (yield Call("ImportSession", _parts(lines, dry_run, failures), None, pause)))
            except BaseException as error:  # the async channel reports a failed iterator as a cancellation
                if failures:
                    raise failures[0] from None
                if not (isinstance(error, Unavailable) and isinstance(lines, Sequence)):
                    raise
                backoff = backoff or Backoff(self._caller.retry_seconds)
                pause = backoff.pause_after(error)
