"""What can be done with one session, as steps. The docstrings here are those of Session and AsyncSession."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from . import _recall
from ._context import Context, Parsed, Unparsed
from ._errors import Conflict, InvalidInput, OverBudget, Unavailable, WrongState
from ._messages import encode, sendable
from ._steps import Backoff, Call, Caller, Items, Steps
from ._values import (
    FORMATS,
    TASK_STATES,
    Checkpoint,
    Event,
    Format,
    Hit,
    LogEntry,
    Policy,
    SessionInfo,
    TaskState,
    checkpoint_of,
    entry_of,
    event_of,
    hit_of,
    policy_message,
    session_of,
)
from .v1 import memory_pb2 as pb

SYSTEM_PIN = "system"
PAGE_SIZE = 1000
# With no earlier sync to go by, guess one step's worth: a reply and a few results.
_GUESSED_NEW_MESSAGES = 4

Content = str | Sequence[object]
Body = object | Callable[[], object]


def _pin(name: str, message: object) -> list[pb.Message]:
    return encode([{"role": "system", "content": message} if isinstance(message, str | list) else message], pin=name)


class SessionSteps:
    """Needs no lock: each call builds on the one immutable context whose cursor it sent."""

    def __init__(
        self,
        caller: Caller,
        session_id: str,
        system: Content | None,
        format: Format | None,
        labels: Mapping[str, str] | None,
        policy: Policy,
    ) -> None:
        if sendable(session_id) != session_id:
            raise InvalidInput("the session id is not valid Unicode")
        self._caller = caller
        self._id = session_id
        self._given_system = _pin(SYSTEM_PIN, system if isinstance(system, str) else list(system)) if system else []
        self._system = self._given_system  # or what `pin` has put in its place
        self._pinned_at = 0  # a rewind to before this may have taken that
        self._format = FORMATS.number(format)
        self._labels = dict(labels or {})
        self._policy = policy_message(policy)
        self._forget()

    def _forget(self) -> None:
        self._latest: Parsed | Unparsed = Unparsed(pb.Context())
        self._synced_keys: list[str] | None = None
        self._is_open = False  # whether the sidecar has this object's system prompt, labels and policy
        self._system = self._system or self._given_system

    def _must_start_over(self) -> bool:
        """For a session that turns out to have expired, or to have been deleted. Whether there is more to send it."""
        was_open, had_system = self._is_open, bool(self._system)
        self._forget()
        return bool(self._system or self._labels) if was_open else bool(self._system) and not had_system

    def append(
        self,
        *messages: object,
        task_state: TaskState | None = None,
        expected_sequence: int | None = None,
        request_id: str | None = None,
    ) -> Steps[Context]:
        """Stores dicts or SDK objects, all or none, and returns the next context.

        Raises Conflict if `expected_sequence` is not the end of the log, and OverBudget if the messages were
        stored but no context fits. A `request_id` of your own makes it safe to repeat the call yourself.
        """
        return self._append(encode(messages), task_state, expected_sequence, request_id)

    def pin(self, name: str, message: object) -> Steps[Context]:
        """Keeps a message at the head of every context, in place of the last of that name. Text is a system message."""
        if not name:
            raise InvalidInput("a pin needs a name")
        pinned = _pin(name, message)
        if name != SYSTEM_PIN:
            return (yield from self._append(pinned))
        before, self._system, self._is_open = self._system, pinned, False
        try:
            context = yield from self._append([])
        except InvalidInput:
            self._system = before
            raise
        except OverBudget as error:
            self._pinned_at = (error.rewind_to or 0) + 1
            raise
        self._pinned_at = context.last_sequence
        return context

    def _append(
        self,
        messages: list[pb.Message],
        task_state: TaskState | None = None,
        expected_sequence: int | None = None,
        request_id: str | None = None,
    ) -> Steps[Context]:
        base, opens = self._latest, not self._is_open
        # A caller's own id must name the same messages when it is repeated, so the system prompt always goes with it.
        request = pb.AppendMessageRequest(
            session_id=self._id,
            messages=self._system + messages if opens or request_id else messages,
            format=self._format,
            request_id=request_id or os.urandom(16).hex(),
            expected_sequence=expected_sequence,
            task_state=TASK_STATES.number(task_state),
            policy=self._policy,
            labels=self._labels if opens or request_id else None,
            cursor=base.cursor,
            return_context=True,
        )
        response = yield from self._caller.call("AppendMessage", request, meanwhile=partial(base.foresee, messages))
        if response.last_sequence <= len(messages) and self._must_start_over():
            return (yield from self._append([]))
        return (yield from self._after_write(base, response, opens))

    def sync(self, messages: Iterable[tuple[str, Body]], *, task_state: TaskState | None = None) -> Steps[Context]:
        """Makes the log equal to a list of (key, body) pairs, and returns the next context.

        A key is a hash of the message's content. A body is a message, or a function that makes it and is called
        only if the sidecar may lack it. Pair number N has sequence N.
        """
        pairs = list(messages)

        def body_at(index: int) -> object:
            return body() if callable(body := pairs[index][1]) else body

        return self.sync_keys([key for key, _ in pairs], body_at, task_state)

    def sync_keys(
        self, keys: list[str], body_at: Callable[[int], object], task_state: TaskState | None
    ) -> Steps[Context]:
        """For adapters: a sync that makes no object for each old message."""
        if self._system:
            raise InvalidInput("sync takes the whole list: put the system prompt first in it, not in system=")
        base, opens = self._latest, not self._is_open
        request = pb.SyncSessionRequest(
            session_id=self._id,
            keys=keys,
            format=self._format,
            task_state=TASK_STATES.number(task_state),
            policy=self._policy,
            labels=self._labels,
            cursor=base.cursor,
            return_context=True,
        )
        bodies: list[pb.Message] = []
        first_new = self._first_unsynced(keys)
        while True:
            bodies[:0] = encode(map(body_at, range(first_new, len(keys) - len(bodies))), first_new + 1)
            del request.messages[:]
            request.messages.extend(bodies)
            response = yield from self._caller.call("SyncSession", request)
            if not response.needs_messages:
                self._synced_keys = keys
                return (yield from self._after_write(base, response, opens))
            first_new = response.matched

    def _first_unsynced(self, keys: list[str]) -> int:
        known = self._synced_keys
        if known is None:
            return max(0, len(keys) - _GUESSED_NEW_MESSAGES)
        if keys[: len(known)] == known:
            return len(known)
        return next((at for at, (key, old) in enumerate(zip(keys, known, strict=False)) if key != old), len(keys))

    def _after_write(self, base: Parsed | Unparsed, response: Any, opens: bool) -> Steps[Context]:
        if opens and response.policy_differs:
            yield from self._caller.call(
                "UpdateSession", pb.UpdateSessionRequest(session_id=self._id, policy=self._policy)
            )
            self._is_open = True
            return (yield from self._append([]) if self._synced_keys is None else self._read(0))
        self._is_open = True
        if response.HasField("context_error"):
            error = response.context_error
            raise OverBudget(
                f"the messages are stored, but no context fits: {error.reason}. "
                f"Raise max_context_tokens, or rewind to {error.last_sequence}",
                error.last_sequence,
            )
        return self._adopt(base, response.context)

    def _adopt(self, base: Parsed | Unparsed, difference: pb.Context) -> Context:
        parsed = self._latest = base.followed_by(difference)
        return Context(parsed, difference)

    def context(self, *, max_tokens: int | None = None) -> Steps[Context]:
        """What to send to the model now. `max_tokens` is a smaller budget for this call alone."""
        if not self._is_open and (self._system or self._policy or self._labels):
            context = yield from self._append([])
            if not max_tokens:
                return context
        return (yield from self._read(max_tokens or 0))

    def _read(self, max_tokens: int) -> Steps[Context]:
        base = self._latest
        request = pb.GetContextRequest(session_id=self._id, cursor=base.cursor, max_tokens=max_tokens)
        try:
            response = yield from self._caller.call("GetContext", request)
        except WrongState as error:
            raise OverBudget(str(error)) from None
        if not response.context.cursor and self._must_start_over():
            return (yield from self.context(max_tokens=max_tokens))
        return self._adopt(base, response.context)

    def rewind(self, last_sequence: int, *, cursor: str = "") -> Steps[int]:
        """Drops all messages after `last_sequence`, and returns the new end of the log.

        With the `cursor` of a context, raises Conflict if the log has changed since.
        """
        end = yield from self._rewind(last_sequence, cursor)
        if end < self._pinned_at:  # what is left of the log says which system prompt stands
            self._system, self._pinned_at = [] if end else self._given_system, 0
        return end

    def _rewind(self, last_sequence: int, cursor: str) -> Steps[int]:
        request = pb.RewindSessionRequest(session_id=self._id, last_sequence=last_sequence, cursor=cursor)
        before = yield from self.info()
        self._is_open, self._synced_keys = False, None  # the system prompt may be among what goes
        backoff, pause = None, 0.0
        while True:
            try:
                return int((yield Call("RewindSession", request, self._caller.timeout, pause)).last_sequence)
            except Unavailable as error:
                backoff = backoff or Backoff(self._caller.retry_seconds)
                pause = backoff.pause_after(error)
            # It may have been carried out, and a blind repeat would drop what others have appended since.
            now = yield from self.info()
            if now.last_sequence == last_sequence:
                return last_sequence
            if (now.last_sequence, now.update_time) != (before.last_sequence, before.update_time):
                raise Conflict("the connection broke during the rewind, and the session has been written to since")

    def update(self, *, labels: Mapping[str, str] | None = None, **policy: Unpack[Policy]) -> Steps[SessionInfo]:
        """Changes the given policy fields and labels. An empty value removes a label."""
        request = pb.UpdateSessionRequest(session_id=self._id, policy=policy_message(policy), labels=labels)
        response = yield from self._caller.call("UpdateSession", request)
        # Or else opening again, after a rewind, would undo this.
        merged = pb.Policy()
        for part in filter(None, (self._policy, request.policy)):
            merged.MergeFrom(part)
        self._policy = merged if merged.ListFields() else None
        self._labels = {key: value for key, value in (self._labels | dict(labels or {})).items() if value}
        return session_of(response.session)

    def delete(self) -> Steps[bool]:
        """Erases the session and all that was derived from it. False if there was none."""
        response = yield from self._caller.call("DeleteSession", pb.DeleteSessionRequest(session_id=self._id))
        self._forget()
        return bool(response.existed)

    def compact(self, *, wait: bool = True, instructions: str = "", timeout: float = 600) -> Steps[list[Checkpoint]]:
        """Compacts all history before the kept tasks now. Returns no checkpoints if there was nothing to cut."""
        request = pb.CompactSessionRequest(session_id=self._id, wait=wait, instructions=sendable(instructions))
        response = yield from self._caller.call("CompactSession", request, timeout if wait else None)
        return [checkpoint_of(checkpoint) for checkpoint in response.checkpoints]

    def info(self) -> Steps[SessionInfo]:
        """The session's size, policy, labels and memory."""
        response = yield from self._caller.call("GetSession", pb.GetSessionRequest(session_id=self._id))
        return session_of(response.session)

    def search(self, query: str, *, limit: int = 10) -> Steps[list[Hit]]:
        """Searches the whole log, compacted or not. The best match is first."""
        request = pb.SearchHistoryRequest(session_id=self._id, query=sendable(query), limit=limit)
        response = yield from self._caller.call("SearchHistory", request)
        return [hit_of(hit) for hit in response.hits]

    def recall(self, arguments: object) -> Steps[str]:
        """Answers the model's call of the recall tool, given its arguments as a dict or as JSON text."""
        return _recall.answer(self._caller, self._id, arguments)

    def log(self, first_sequence: int = 0, last_sequence: int = 0) -> Items[LogEntry]:
        """The messages as they were appended, compacted or not. Both ends are included; 0 leaves one open."""
        request = pb.ListMessagesRequest(
            session_id=self._id, first_sequence=first_sequence, last_sequence=last_sequence, page_size=PAGE_SIZE
        )
        return self._caller.pages("ListMessages", request, lambda page: map(entry_of, page.messages))

    def checkpoints(self) -> Items[Checkpoint]:
        """All checkpoints by number, each after its scrapped attempts."""
        request = pb.ListCheckpointsRequest(session_id=self._id, page_size=PAGE_SIZE)
        return self._caller.pages("ListCheckpoints", request, lambda page: map(checkpoint_of, page.checkpoints))

    def watch(self) -> Items[Event]:
        """The session's state at once and after each change, across restarts, until the iterator is closed."""
        request = pb.WatchSessionRequest(session_id=self._id)
        return self._caller.stream("WatchSession", request, lambda event: [event_of(event)], resumes=True)

    def export_lines(self) -> Items[str]:
        """A lossless copy of the session: JSON objects, without line ends."""
        request = pb.ExportSessionRequest(session_id=self._id)
        return self._caller.stream("ExportSession", request, lambda part: part.lines, resumes=False)
