"""Each message's key. An edit keeps a message's id, and a checkpointer makes new objects, so only content will do."""

from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from langchain_core.messages import AnyMessage

from ._chat import digest

_FIELDS = ("content", "type", "role", "tool_calls", "invalid_tool_calls", "tool_call_id")


@dataclass(frozen=True, slots=True)
class Keyed:
    """A list's keys, with all that its Chat messages are made from.

    That is kept a field to a column, sharing the messages' strings, so that checking thousands of old messages runs
    no Python code for each.
    """

    keys: list[str] = field(default_factory=list)
    columns: list[list[Any]] = field(default_factory=list)

    def followed_by(self, history: list[AnyMessage]) -> "Keyed":
        """Hashes only from the first message that differs."""
        fields = [message.__dict__ for message in history]
        columns = [_column(fields, name) for name in _FIELDS]
        columns.append(_column(_column(fields, "additional_kwargs"), "reasoning_content"))
        same = min(map(_common_length, self.columns, columns), default=0)
        new = zip(*(column[same:] for column in columns), strict=True)
        return Keyed([*self.keys[:same], *map(_key, new)], columns)


def _column(rows: list[dict[str, Any]], name: str) -> list[Any]:
    return list(map(dict.get, rows, repeat(name)))


def _common_length(old: list[Any], new: list[Any]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))


def _key(row: tuple[Any, ...]) -> str:
    return digest(row[1:], row[0]) if isinstance(row[0], str) else digest(row)
