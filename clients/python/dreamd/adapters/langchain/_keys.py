"""Each message's key. An edit keeps a message's id, and a checkpointer makes new objects, so only content will do."""

from dataclasses import dataclass, field
from itertools import zip_longest
from operator import is_
from typing import Any

from langchain_core.messages import AnyMessage

from ._chat import digest, history_of

_FIELDS = ("content", "type", "role", "tool_calls", "invalid_tool_calls", "tool_call_id")


@dataclass(frozen=True, slots=True)
class Keyed:
    history: list[AnyMessage] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    copies: list[dict[str, Any]] = field(default_factory=list)  # of their fields, since a hook may edit one in place

    def followed_by(self, messages: list[AnyMessage]) -> "Keyed":
        """Hashes only the messages that differ."""
        if self._is_start_of(messages):
            added = Keyed()._replaced_by(messages[len(self.history) :])
            return Keyed(self.history + added.history, self.keys + added.keys, self.copies + added.copies)
        return self._replaced_by(messages)

    def _is_start_of(self, messages: list[AnyMessage]) -> bool:
        """It looks at thousands of messages in every step, so it calls no Python function for each."""
        if len(messages) < len(self.history) or not all(map(is_, messages, self.history)):
            return False
        try:
            return [message.__dict__ for message in self.history] == self.copies
        except Exception:  # an artifact was replaced by one that refuses to be compared, as arrays do
            return False

    def _replaced_by(self, messages: list[AnyMessage]) -> "Keyed":
        history = list(history_of(messages))
        copies = list(map(_copy, history))
        rows = zip_longest(map(_row, copies), map(_row, self.copies), self.keys)
        return Keyed(history, [key if row == old else _key(row) for row, old, key in rows if row], copies)


def _copy(message: AnyMessage) -> dict[str, Any]:
    return vars(message) | {"additional_kwargs": message.additional_kwargs.copy()}


def _row(fields: dict[str, Any]) -> tuple[Any, ...]:
    """All that a Chat message is made from."""
    return *map(fields.get, _FIELDS), fields["additional_kwargs"].get("reasoning_content")


def _key(row: tuple[Any, ...]) -> str:
    return digest(row[1:], row[0]) if isinstance(row[0], str) else digest(row)
