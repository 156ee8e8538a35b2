"""Keeps one session's log equal to a graph's list, and refuses a list that would cost the log its history."""

from collections.abc import Mapping
from functools import partial

from langchain_core.messages import AnyMessage

from ..._blocking import Client
from ..._context import Context
from ..._errors import Conflict, NotFound
from ..._messages import Json
from ..._values import Policy, TaskState
from ._chat import to_chat
from ._keys import Keyed
from ._prompt import stamp_of

_WAY_OUT = "Nothing was stored. To let the log follow the list all the same, set may_drop_history=True"


class Conversation:
    """Holds nothing that the sidecar lacks: another process starts from a new one."""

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
        self._open = partial(client.session, session_id, format="openai_chat", labels=labels, **policy)
        self._may_drop_history = may_drop_history
        self._budget: int | None = None
        self._keyed = Keyed()
        self.session = self._open()

    def keep_within(self, budget: int) -> None:
        if budget != self._budget:
            self.session, self._budget = self._open(max_context_tokens=budget), budget

    def sync(self, history: list[AnyMessage], task_state: TaskState | None = None) -> tuple[Context, list[str]]:
        """The context, and each message's key."""
        if not self._may_drop_history:
            self._require_whole(history)
        keyed = self._keyed = self._keyed.followed_by(history)

        def body_at(index: int) -> Json:
            return to_chat(history[index]) if index else _opening(history[0])

        return self.session._sync_keys(keyed.keys, body_at, task_state), keyed.keys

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
            index < len(history) and entry.message | {"id": None} == to_chat(history[index]) | {"id": None}
            for index, entry in enumerate(self.session.log())
        )


def _opening(message: AnyMessage) -> Json:
    """The first message keeps its id, which tells an edit of it from another conversation."""
    return to_chat(message) | {"id": message.id}
