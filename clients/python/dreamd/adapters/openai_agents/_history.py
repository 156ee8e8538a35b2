"""Finds the stored history in the runner's list: the context that its run began with, and all that came since."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._context import Context
from ..._values import LogEntry

Item = Any  # the SDK's type is a union of dozens of dicts

# Other fields come and go as the runner cleans items up, or saves and loads a run.
_TELLING_FIELDS = ("role", "call_id", "name", "arguments", "output", "encrypted_content")
_REDACTED = "[redacted]"
_UNPINNED = {"role": "user", "content": "[This pin was removed.]"}


@dataclass(frozen=True, slots=True)
class History:
    """Items that stand for the log up to `last_sequence`."""

    items: list[Item]
    last_sequence: int
    kinds: Mapping[int, str] = field(default_factory=dict)  # by index, of those that are not verbatim
    is_whole: bool = True  # or else the runner may hold more, which has been compacted since

    @classmethod
    def handed_out(cls, context: Context) -> "History":
        return cls(context.messages, context.last_sequence)

    @classmethod
    def guessed(cls, context: Context) -> "History":
        """For a run that began elsewhere, and was resumed here."""
        kinds = {index: kind for index, kind in enumerate(context.kinds) if kind != "verbatim"}
        return cls(context.messages, context.last_sequence, kinds, is_whole=False)

    def followed_by(self, items: Sequence[Item], first_sequence: int) -> "History | None":
        """None if another writer came in between."""
        is_next = first_sequence == self.last_sequence + 1
        return History([*self.items, *items], self.last_sequence + len(items)) if is_next else None

    def length_in(self, items: list[Item]) -> int | None:
        """How many leading items of the list are this history. None if the list leaves some out, or changes them."""
        if items[: len(self.items)] == self.items:
            return len(self.items)
        # The runner drops calls without results, and puts results in the order of their calls.
        real = [item for index, item in enumerate(self.items) if self.kinds.get(index) != "filler"]
        dropped = _unanswered(self.items, real)
        results = {_result_key(item): index for index, item in enumerate(items) if _is_result(item)}
        position, found = 0, set()
        for index, own in enumerate(self.items):
            is_required, is_own = index not in self.kinds and index not in dropped, _matcher(own)
            if _is_result(own):
                at = results.get(_result_key(own))
                if at is not None and is_required and not is_own(items[at]):
                    return None
            elif is_required:
                at = next((at for at in range(position, len(items)) if is_own(items[at])), None)
                position = position if at is None else at + 1
            else:
                at = position if position < len(items) and is_own(items[position]) else None
                position += at is not None
            if at is not None:
                found.add(at)
            elif is_required:
                return None
        length = max(found, default=-1) + 1
        return None if self.is_whole and len(found) < length else length


def merged(context: Context, stored: list[Item], unsaved: list[Item]) -> list[Item]:
    """What the model gets: the context, and the items that the runner has yet to store."""
    items = [*context.messages, *unsaved]
    if unsaved:  # the sidecar gives an abandoned call its filler only once it has what follows
        dropped = _unanswered(context.messages, items)
        items = [item for index, item in enumerate(items) if index not in dropped]
    reasoning = [item for item in stored if item.get("type") == "reasoning"]
    if reasoning and not any("id" in item for item in reasoning):  # reasoning_item_id_policy="omit" covers history too
        return [_without_id(item) if item.get("type") == "reasoning" else item for item in items]
    return items


def result_sequences(items: list[Item], sequences: Iterable[int]) -> dict[str, int]:
    return {item["call_id"]: sequence for item, sequence in zip(items, sequences, strict=False) if _is_result(item)}


def with_outputs_of(context: Context, items: list[Item], sequences: Mapping[str, int]) -> list[Item]:
    """The list with each stored result as the context has it, or as a pointer if it has left the context."""
    served = dict(zip(context.sequences, context.messages, strict=True))

    def fitted(item: Item) -> Item:
        if not (_is_result(item) and (sequence := sequences.get(item["call_id"]))):
            return item
        pointer = {"output": f"[Left out. This output is message #{sequence}.]"}
        return served.get(sequence) or (item | pointer if isinstance(item.get("output"), str) else item)

    return [fitted(item) for item in items]


def worth_keeping(items: list[Item], before: list[Item]) -> list[Item]:
    """The start of a new log: the items after their question. Empty unless they hold a call with its result."""
    calls = {item.get("call_id") for item in items if not _is_result(item)}
    kept = [item for item in items if not _is_result(item) or item["call_id"] in calls]
    if not any(map(_is_result, kept)):
        return []
    questions = [item for item in before if item.get("role") == "user"]
    return kept if kept[0].get("role") == "user" else questions[-1:] + kept


def records_an_unpin(entry: LogEntry) -> bool:
    return bool(entry.pin) and entry.message == _UNPINNED


def _without_id(item: Item) -> Item:
    return {name: value for name, value in item.items() if name != "id"}


def _essence(item: Item) -> list[object]:
    content = item.get("content") or None
    if isinstance(content, list):
        content = [part.get("text") for part in content]
    return [item.get("type") or "message", content, *map(item.get, _TELLING_FIELDS)]


def _matcher(stored: Item) -> Callable[[Item], bool]:
    """Tells the runner's copy of an item. That still has whatever a redaction has taken from the stored one."""
    essence = _essence(stored)
    if stored.get("arguments") == "{}" or _REDACTED in str(essence):
        return lambda item: _outline(item) == _outline(stored)
    return lambda item: _essence(item) == essence


def _outline(item: Item) -> list[object]:
    return [item.get("type") or "message", item.get("role"), item.get("call_id")]


def _is_result(item: Item) -> bool:
    return bool(item.get("call_id")) and str(item.get("type")).endswith("_output")


def _result_key(item: Item) -> tuple[str, str]:
    return item["type"], item["call_id"]


def _unanswered(items: list[Item], results_among: list[Item]) -> set[int]:
    """The indexes of the calls that have no result, and of the reasoning that leads to them."""
    answered = {item["call_id"] for item in results_among if _is_result(item)}
    indexes: set[int] = set()
    for index, item in reversed(list(enumerate(items))):
        kind = str(item.get("type"))
        waits = kind.endswith("_call") and item.get("call_id") and not item.get("async")
        if (waits and item["call_id"] not in answered) or (kind == "reasoning" and index + 1 in indexes):
            indexes.add(index)
    return indexes
