"""What can be done with one session, as steps. The docstrings here are those of Session and AsyncSession."""

import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NoReturn, TypeVar, Unpack

from ._context import Context, PastContext
from ._errors import DreamdError, InvalidInput, NotFound, OverBudget, WrongState
from ._messages import dump, encode, sendable
from ._reports import error_text, usage_message
from ._steps import Caller, Items, Steps
from ._values import (
    FORMATS,
    TASK_STATES,
    Branch,
    Call,
    Checkpoint,
    Event,
    Format,
    Hit,
    LogEntry,
    Note,
    Policy,
    Removal,
    SessionInfo,
    TaskState,
    policy_message,
    value_of,
)
from .v1 import memory_pb2 as pb

# With no earlier sync to go by, guess one step's worth: a reply and a few results.
_GUESSED_NEW_MESSAGES = 4
_SYSTEM_PIN = "system"
_LACKS_A_PART = re.compile(r"""has no (branch|call) -?\d+[^'"]*$""")  # after the session's id, which is in quotes

Step = TypeVar("Step")
T = TypeVar("T")
Content = str | Sequence[object]
Body = object | Callable[[], object]


def spec_of(
    system: Content | None, format: Format | None, labels: Mapping[str, str] | None, policy: Policy
) -> pb.SessionSpec:
    spec = pb.SessionSpec(format=FORMATS.number(format), policy=policy_message(policy), labels=labels)
    if system and isinstance(system, str):
        spec.system = sendable(system)
    elif system:
        spec.system_blocks = dump(list(system), "the system prompt")[0]
    return spec


def _refuse(error: pb.ContextError, way_out: str) -> NoReturn:
    advice = f"Raise max_context_tokens, or {way_out}"
    raise OverBudget(f"the messages are stored, but no context fits: {error.reason}. {advice}", error.last_sequence)


def _first_unsynced(keys: list[str], known: list[str] | None) -> int:
    if known is None:
        return max(0, len(keys) - _GUESSED_NEW_MESSAGES)
    if keys[: len(known)] == known:
        return len(known)
    return next((at for at, (key, old) in enumerate(zip(keys, known, strict=False)) if key != old), len(keys))


class SessionSteps:
    """Needs no lock: each call builds on the one context whose cursor it sent."""

    def __init__(self, caller: Caller, session_id: str, spec: pb.SessionSpec) -> None:
        if sendable(session_id) != session_id:
            raise InvalidInput("the session id is not valid Unicode")
        self._caller, self._id, self._spec = caller, session_id, spec
        self.forget()

    def forget(self) -> None:
        self._spec_digest = ""
        self._latest = Context(pb.Context())
        self._synced: tuple[list[str] | None, str] = None, ""  # the last sync's keys, and the sidecar's id for them

    def _noticing(self, steps: Generator[Step, Any, T]) -> Generator[Step, Any, T]:
        """Whichever call finds the session gone reports it, and the next write opens it anew."""
        try:
            return (yield from steps)
        except NotFound as error:
            if not _LACKS_A_PART.search(str(error)):
                self.forget()
            raise

    def _call(self, method: str, request: Any, timeout: float | None = None) -> Steps[Any]:
        return self._noticing(self._caller.call(method, request, timeout))

    def _exchange(self, method: str, request: Any) -> Steps[tuple[Context | None, Any]]:
        """Sends the spec or its digest, and keeps the context that comes back. Returns both that and the response."""
        base, digest = self._latest, self._spec_digest
        request.session_id, request.cursor = self._id, base.cursor
        request.ClearField("spec")  # a sync sends its request again
        meanwhile = partial(base._foresee, request.messages) if method == "AppendMessage" and base.cursor else None
        while True:
            request.spec_digest = digest
            if not digest:
                request.spec.CopyFrom(self._spec)
            response = yield from self._noticing(self._caller.call(method, request, meanwhile=meanwhile))
            if not (digest and response.needs_spec):
                break
            digest = self._spec_digest = ""
        if response.context.last_sequence and not response.spec_digest:
            raise DreamdError("the sidecar is older than this client, and has ignored the session's settings")
        self._spec_digest = response.spec_digest or digest
        if not response.HasField("context"):
            return None, response
        context = self._latest = Context(response.context, base)
        return context, response

    def append(
        self,
        *messages: object,
        task_state: TaskState | None = None,
        expected_sequence: int | None = None,
        request_id: str | None = None,
        reported_usage: object = None,
    ) -> Steps[Context]:
        """Stores dicts or SDK objects, all or none, and returns the next context.

        A whole response, streamed or not, brings the provider's usage for the last context. Without one, give that
        as `reported_usage`: an SDK's usage object, a dict in the provider's shape, or the number of input tokens.
        To have the call priced, give the response itself there, or add `model` to the dict.

        Raises Conflict if `expected_sequence` is not the end of the log, and OverBudget if the messages were
        stored but no context fits. A `request_id` of your own makes it safe to repeat the call yourself.
        """
        request = pb.AppendMessageRequest(
            messages=encode(messages),
            request_id=request_id,
            expected_sequence=expected_sequence,
            task_state=TASK_STATES.number(task_state),
            reported_usage=usage_message(reported_usage),
        )
        return self._append(request)

    def pin(self, name: str, message: object) -> Steps[Context]:
        """Keeps a message at the head of every context, in place of the last of that name. Text is a system message."""
        if not name:
            raise InvalidInput("a pin needs a name")
        pinned = {"role": "system", "content": message} if isinstance(message, str | list) else message
        return self._append(pb.AppendMessageRequest(messages=encode([pinned], pin=name)))

    def unpin(self, name: str) -> Steps[bool]:
        """Takes a pin or a note out of every later context. False if none of that name was standing.

        After `unpin("system")`, this object no longer has a system prompt to send.
        """
        response = yield from self._call("Unpin", pb.UnpinRequest(session_id=self._id, name=sendable(name)))
        if name == _SYSTEM_PIN:
            spec = deepcopy(self._spec)
            spec.ClearField("prompt")
            self._spec = spec
        return bool(response.existed)

    def note(self, text: str) -> Steps[Note]:
        """Adds a correction to every later context, where it outranks the memory. `unpin` takes its name."""
        response = yield from self._call("AddNote", pb.AddNoteRequest(session_id=self._id, text=sendable(text)))
        return value_of(Note, response.note)

    def _append(self, request: pb.AppendMessageRequest) -> Steps[Context]:
        request.request_id, request.return_context = request.request_id or os.urandom(16).hex(), True
        context, response = yield from self._exchange("AppendMessage", request)
        return context or _refuse(response.context_error, f"rewind to {response.context_error.last_sequence}")

    def sync(
        self,
        messages: Iterable[tuple[str, Body]],
        *,
        task_state: TaskState | None = None,
        reported_usage: object = None,
    ) -> Steps[Context]:
        """Makes the log equal to a list of (key, body) pairs, and returns the next context.

        A key is a hash of the message's content. A body is a message, or a function that makes it and is called
        only if the sidecar may lack it. Pair number N has sequence N. `reported_usage` is as for `append`.
        """
        pairs = list(messages)

        def body_at(index: int) -> object:
            return body() if callable(body := pairs[index][1]) else body

        return self.sync_keys([key for key, _ in pairs], body_at, task_state, reported_usage)

    def sync_keys(
        self, keys: list[str], body_at: Callable[[int], object], task_state: TaskState | None, reported_usage: object
    ) -> Steps[Context]:
        """For adapters: a sync that makes no object for each old message."""
        request = pb.SyncSessionRequest(
            task_state=TASK_STATES.number(task_state),
            return_context=True,
            reported_usage=usage_message(reported_usage),
        )
        bodies: list[pb.Message] = []
        known, list_id = self._synced
        first_new = _first_unsynced(keys, known)
        if list_id and first_new < len(keys):  # with no bodies, a sidecar of 0.1.0 would take this for an empty list
            request.changed_keys.CopyFrom(pb.ChangedKeys(list_id=list_id, kept=first_new, added=keys[first_new:]))
        else:
            request.keys.extend(keys)
        while True:
            bodies[:0] = encode(map(body_at, range(first_new, len(keys) - len(bodies))), first_new + 1)
            del request.messages[:]
            request.messages.extend(bodies)
            context, response = yield from self._exchange("SyncSession", request)
            if response.needs_keys:
                request.ClearField("changed_keys")
                request.keys.extend(keys)
            elif response.needs_messages:
                first_new = response.matched
            else:
                self._synced = keys, response.list_id
                return context or _refuse(response.context_error, "shorten the longest messages in the list")

    def context(self, *, max_tokens: int | None = None) -> Steps[Context]:
        """What to send to the model now. `max_tokens` is a smaller budget for this call alone."""
        context, _ = yield from self._read(pb.GetContextRequest(max_tokens=max_tokens))
        return context

    def shorten(self, error: object) -> Steps[Context]:
        """Hands back the provider's refusal of the last context as too long, and returns a shorter context.

        Takes the SDK's exception, or its body or text. Later contexts keep to the limit that it shows. An exception
        that is not about length is raised again; for such a body or text, this raises InvalidInput.
        """
        if context := (yield from self.shorter(error)):
            return context
        if isinstance(error, BaseException):
            raise error
        raise InvalidInput("the provider's error does not say that the request was too long")

    def shorter(self, error: object) -> Steps[Context | None]:
        """For adapters: None if the error is not about length."""
        refused = self._latest
        context, response = yield from self._read(pb.GetContextRequest(provider_error=error_text(error)))
        if response.was_too_long:
            return context
        self._latest = refused  # the caller may send it again, and the next write must name what the model saw
        return None

    def _read(self, request: pb.GetContextRequest) -> Steps[tuple[Context, Any]]:
        try:
            context, response = yield from self._exchange("GetContext", request)
        except WrongState as error:
            raise OverBudget(str(error)) from None
        return context or Context(pb.Context()), response

    def rewind(self, last_sequence: int | None = None, *, branch: int = 0, cursor: str = "") -> Steps[int]:
        """Sets the messages after `last_sequence` aside, or goes back to a branch. Returns the new end of the log.

        With the `cursor` of a context, raises Conflict if the log has changed since.
        """
        if last_sequence is None and not branch:  # it would be sent as 0, and empty the log
            raise InvalidInput("rewind needs the last sequence to keep, or a branch")
        request = pb.RewindSessionRequest(session_id=self._id, last_sequence=last_sequence, branch=branch)
        request.cursor, request.request_id = cursor, os.urandom(16).hex()
        return int((yield from self._call("RewindSession", request)).last_sequence)

    def update(self, *, labels: Mapping[str, str] | None = None, **policy: Unpack[Policy]) -> Steps[SessionInfo]:
        """Changes the given policy fields and labels. An empty value removes a label."""
        request = pb.UpdateSessionRequest(session_id=self._id, policy=policy_message(policy), labels=labels)
        response = yield from self._call("UpdateSession", request)
        # Or else sending the spec again would undo the update.
        self._merge_into_spec(pb.SessionSpec(policy=request.policy, labels=labels))
        return value_of(SessionInfo, response.session)

    def ask_for(self, policy: Policy) -> None:
        """For adapters: changes the policy with the next write, in no call of its own."""
        self._merge_into_spec(pb.SessionSpec(policy=policy_message(policy)))
        self._spec_digest = ""

    def _merge_into_spec(self, changes: pb.SessionSpec) -> None:
        spec = pb.SessionSpec()
        for part in (self._spec, changes):
            spec.MergeFrom(part)
        for name in [name for name, value in spec.labels.items() if not value]:
            del spec.labels[name]
        self._spec = spec

    def fork(self, new_id: str, last_sequence: int | None) -> Steps["SessionSteps"]:
        fork = SessionSteps(self._caller, new_id, self._spec)
        request = pb.ForkSessionRequest(session_id=self._id, new_session_id=new_id, last_sequence=last_sequence)
        request.request_id, request.spec_digest = os.urandom(16).hex(), self._spec_digest
        fork._spec_digest = (yield from self._call("ForkSession", request)).spec_digest
        return fork

    def redact(
        self, text: str = "", *, sequences: Iterable[int] = (), branch: int = 0, dry_run: bool = False
    ) -> Steps[Removal]:
        """Erases a text from every branch, memory and note, or else all that the messages `sequences` say.

        Those count on the log, or on `branch`. With `dry_run`, it only counts.
        """
        request = pb.RedactRequest(
            session_id=self._id, text=sendable(text), sequences=sequences, branch=branch, dry_run=dry_run
        )
        removals = yield from self._noticing(self._caller.removals("Redact", request))
        return removals[0] if removals else Removal(self._id)

    def delete(self) -> Steps[bool]:
        """Erases the session and all that was derived from it. False if there was none."""
        response = yield from self._call("DeleteSession", pb.DeleteSessionRequest(session_id=self._id))
        self.forget()
        return bool(response.existed)

    def compact(self, *, wait: bool = True, instructions: str = "", timeout: float = 600) -> Steps[list[Checkpoint]]:
        """Compacts all history before the kept tasks now. Returns no checkpoints if there was nothing to cut."""
        request = pb.CompactSessionRequest(session_id=self._id, wait=wait, instructions=sendable(instructions))
        response = yield from self._call("CompactSession", request, timeout if wait else None)
        return [value_of(Checkpoint, checkpoint) for checkpoint in response.checkpoints]

    def info(self) -> Steps[SessionInfo]:
        """The session's size, policy, labels and memory."""
        response = yield from self._call("GetSession", pb.GetSessionRequest(session_id=self._id))
        return value_of(SessionInfo, response.session)

    def search(self, query: str, *, limit: int = 10, set_aside: bool = False) -> Steps[list[Hit]]:
        """Searches the whole log, compacted or not, and with `set_aside` the branches too. The best match is first."""
        request = pb.SearchHistoryRequest(session_id=self._id, query=sendable(query), limit=limit, set_aside=set_aside)
        response = yield from self._call("SearchHistory", request)
        return [value_of(Hit, hit) for hit in response.hits]

    def recall(self, arguments: object, *, labels: Mapping[str, str] | None = None) -> Steps[str]:
        """Answers the model's call of the recall tool, given its arguments as a dict or as JSON text.

        With `labels`, the model can also search and read the sessions that have all of them.
        """
        fields = dict(arguments) if isinstance(arguments, Mapping) else arguments
        text = arguments if isinstance(arguments, str) else json.dumps(fields, default=str, skipkeys=True)
        request = pb.RecallRequest(session_id=self._id, arguments=sendable(text), labels=labels)
        return str((yield from self._call("Recall", request)).text)

    def log(self, first_sequence: int = 0, last_sequence: int = 0, *, branch: int = 0) -> Items[LogEntry]:
        """The messages of the log or of a branch, as they were appended. Both ends are included; 0 leaves one open."""
        request = pb.ListMessagesRequest(
            session_id=self._id, first_sequence=first_sequence, last_sequence=last_sequence, branch=branch
        )
        return self._noticing(self._caller.pages("ListMessages", request, "messages", LogEntry))

    def branches(self) -> Items[Branch]:
        """What syncs and rewinds have set aside, by number."""
        return self._noticing(
            self._caller.pages("ListBranches", pb.ListBranchesRequest(session_id=self._id), "branches", Branch)
        )

    def checkpoints(self) -> Items[Checkpoint]:
        """All checkpoints by number, each after its scrapped attempts."""
        request = pb.ListCheckpointsRequest(session_id=self._id)
        return self._noticing(self._caller.pages("ListCheckpoints", request, "checkpoints", Checkpoint))

    def calls(self, first_number: int = 0) -> Items[Call]:
        """The contexts that writes have handed out, numbered from 1, with the bills of those that a model answered."""
        request = pb.ListCallsRequest(session_id=self._id, first_number=first_number)
        return self._noticing(self._caller.pages("ListCalls", request, "calls", Call))

    def context_at(self, number: int) -> Steps[PastContext]:
        """The context of that call, whatever has been compacted or rewound since. Changes nothing."""
        return PastContext((yield from self._call("GetCall", pb.GetCallRequest(session_id=self._id, number=number))))

    def watch(self) -> Items[Event]:
        """The session's state at once and after each change, across restarts, until the iterator is closed."""
        request = pb.WatchSessionRequest(session_id=self._id)
        return self._caller.stream("WatchSession", request, lambda event: [value_of(Event, event)], resumes=True)

    def export_lines(self) -> Items[str]:
        """A lossless copy of the session: JSON objects, without line ends."""
        request = pb.ExportSessionRequest(session_id=self._id)
        return self._noticing(self._caller.stream("ExportSession", request, lambda part: part.lines, resumes=False))
