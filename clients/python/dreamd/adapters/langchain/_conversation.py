"""Keeps one session's log equal to a graph's list, and refuses a list with which the agent would forget its history."""

from collections.abc import Mapping
from itertools import count

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AnyMessage

from ..._blocking import Client
from ..._errors import Conflict, NotFound
from ..._messages import Json
from ..._reports import error_text
from ..._values import Policy, TaskState
from ...v1.memory_pb2 import ReportedUsage
from .._outage import NO_RECALL, OUTAGES, cut_off, probe, report
from ._chat import is_stored_as, to_chat
from ._files import has_raw_files, worth_measuring
from ._keys import Keyed
from ._prompt import Line, lines_of, stamp_of

_WAY_OUT = "Nothing was stored. To set aside what the list lacks and go on without it, set may_drop_history=True"


class Conversation:
    """Holds nothing that the sidecar or the graph lacks: another process starts from a new one."""

    def __init__(
        self,
        client: Client,
        labels: Mapping[str, str],
        policy: Policy,
        may_drop_history: bool,
        session_id: str,
        thread_id: str,
    ) -> None:
        labels = {**labels, "thread_id": thread_id}
        self._client, self._may_drop_history = client, may_drop_history
        self._budget: int | None = None
        self._keyed = Keyed()
        self._latest: tuple[list[str], list[Line]] = [], []  # the last context, and the keys that it was made from
        self._usage: tuple[list[Line], ReportedUsage | None] = [], None  # of the last model call, and what it was sent
        self.session = client.session(session_id, format="openai_chat", labels=labels, **policy)

    def keep_within(self, budget: int) -> None:
        if budget != self._budget:
            self.session._steps.ask_for({"max_context_tokens": budget})
            self._budget = budget

    def note_usage(self, sent: list[Line], usage: ReportedUsage | None) -> None:
        """The next sync reports it, if that is still the last context. In an outage the model gets something else."""
        self._usage = sent, usage

    def keyed(self, messages: list[AnyMessage]) -> Keyed:
        keyed = self._keyed = self._keyed.followed_by(messages)
        return keyed

    def sync(self, keyed: Keyed, task_state: TaskState | None = None) -> list[Line]:
        """What to send to the model. In an outage, the nearest thing to a context."""
        history, keys = keyed.history, keyed.keys
        (sent, usage), self._usage = self._usage, ([], None)
        usage = usage if sent is self._latest[1] else None

        def body_at(index: int) -> Json:
            message = history[index]
            chat = to_chat(message, worth_measuring(history) if has_raw_files(message) else ())
            # The first message keeps its id, which tells an edit of it from another conversation.
            return chat if index else chat | {"id": message.id}

        try:
            probe(self._client)
            if not self._may_drop_history:
                self._require_whole(history)
            lines = lines_of(self.session._sync_keys(keys, body_at, task_state, usage), history, keys)
        except OUTAGES as error:
            report(self._client, error)
            return self._continued(history, keys) or list(map(Line, history, keys, count(1)))
        cut_off.discard(self._client)
        self._latest = keys, lines
        return lines

    def shorter(self, sent: list[Line], history: list[AnyMessage], error: Exception) -> list[Line] | None:
        """Hands a model call's error back. None unless the sidecar says that the last context was too long."""
        keys, latest = self._latest
        if sent is not latest:
            return None
        refusal: object = error
        if isinstance(error, ContextOverflowError):  # LangChain may know a wording that the sidecar does not
            refusal = {"code": "context_length_exceeded", "message": error_text(error)}
        try:
            context = self.session._shorter(refusal)
        except NotFound:
            return None
        except OUTAGES as outage:
            report(self._client, outage)
            return None
        if not context or context.last_sequence != len(history):  # the latter if another run has written since
            return None
        lines = lines_of(context, history, keys)
        self._latest = keys, lines
        return lines

    def recall(self, arguments: object, labels: Mapping[str, str]) -> str:
        try:
            probe(self._client)
            return self.session.recall(arguments, labels=labels)
        except OUTAGES as error:
            report(self._client, error)
            return NO_RECALL

    def _continued(self, history: list[AnyMessage], keys: list[str]) -> list[Line]:
        """The last context and what the list has gained since. Empty if there is none, or the list was edited."""
        known, lines = self._latest
        start = len(known)
        if not known or keys[:start] != known:
            return []
        return [*lines, *map(Line, history[start:], keys[start:], count(start + 1))]

    def _require_whole(self, history: list[AnyMessage]) -> None:
        """Edits and forks leave a reply in its place. If the newest has moved up, messages before it are gone."""
        for index in reversed(range(len(history))):
            stamp = stamp_of(history[index])
            if stamp.get("session") == self.session.id:
                if index < stamp["index"]:
                    raise Conflict(
                        f"{stamp['index'] - index} earlier messages of session {self.session.id!r} have been removed "
                        f"from the graph's state. dreamd needs no trimming or summarising beside it. {_WAY_OUT}"
                    )
                return
        if not self._continues_the_log(history):
            raise Conflict(
                f"session {self.session.id!r} holds messages that this run lacks. Give the agent a checkpointer, give "
                f"each conversation a thread_id of its own, or delete the session. {_WAY_OUT}"
            )

    def _continues_the_log(self, history: list[AnyMessage]) -> bool:
        """For a list without a reply from this session: a first step, or one that the application has rebuilt."""
        try:
            first = next(self.session.log(1, 1), None)
        except NotFound:
            return True
        if not first or (history and history[0].id and first.message.get("id") == history[0].id):
            return True
        return all(
            index < len(history) and (entry.kind == "redacted" or is_stored_as(history[index], entry.message))
            for index, entry in enumerate(self.session.log())
        )
