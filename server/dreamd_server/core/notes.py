"""The caller's corrections. They belong to the session and not to a branch."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server import limits
from dreamd_server.core import safe_text
from dreamd_server.core.clipping import clip_middle
from dreamd_server.core.incoming import Count
from dreamd_server.core.policy import Policy
from dreamd_server.errors import InvalidInput, OverLimit

_OPENING = (
    "<corrections>\nFrom the application that runs this session, oldest first. "
    "Each outranks the rest of this record, and anything that was said before it:"
)
_CLOSING = "</corrections>"
_CLIPPED = "[…] Some corrections are left out for room."
_REMOVED_KEPT = 8


class Note(Struct, frozen=True, omit_defaults=True):
    number: int
    text: str
    last_sequence: int  # of the log when it was added
    calls_before: int = 0
    last_call: int | None = None  # set once it is removed; it is then kept only to show past calls

    @property
    def name(self) -> str:
        return f"note.{self.number}"


Notes = tuple[Note, ...]


def standing(notes: Iterable[Note]) -> Notes:
    return tuple(note for note in notes if note.last_call is None)


def at_call(notes: Iterable[Note], number: int) -> Notes:
    begun = (note for note in notes if note.calls_before < number)
    return tuple(note for note in begun if note.last_call is None or number <= note.last_call)


def with_added(notes: Notes, text: str, last_sequence: int, calls: int) -> Notes:
    number = notes[-1].number + 1 if notes else 1
    return (*notes, Note(number, text, last_sequence, calls))


def with_removed(notes: Notes, name: str, calls: int) -> Notes:
    changed = [replace(note, last_call=calls) if note.name == name else note for note in notes]
    forgotten = [note for note in changed if note.last_call is not None][:-_REMOVED_KEPT]
    return tuple(note for note in changed if note not in forgotten)


def check_room(notes: Notes, policy: Policy, count: Count) -> None:
    if (tokens := count(_section(standing(notes)))) > (most := _room(policy)):
        raise OverLimit(f"the notes would have {tokens:,} tokens, and the limit is {most:,}; unpin an older one")


def checked(notes: Notes, count: Count) -> Notes:
    """Checks imported notes. The size limit is generous, since another tokenizer may have counted them."""
    is_rising = all(before.number < note.number for before, note in pairwise(notes))
    is_in_range = all(0 <= figure < 2**31 for note in notes for figure in (note.number, note.last_sequence))
    most = 2 * limits.NOTES_TOKENS + _REMOVED_KEPT * limits.TEXT_ARGUMENT_BYTES
    if not (is_rising and is_in_range and count(_section(notes)) <= most):
        raise InvalidInput("the notes in the export's first line are out of order or too large")
    return notes


def shown(notes: Sequence[Note], policy: Policy, count: Count) -> str:
    """The notes as a context shows them. They need clipping only if the policy has changed since they were added."""
    text = _section(notes)
    return text if count(text) <= _room(policy) else clip_middle(text, _room(policy), _CLIPPED, count)


def _room(policy: Policy) -> int:
    """The rest of the memory keeps at least half of its own."""
    return min(policy.memory_tokens // 2, policy.max_context_tokens // 4, limits.NOTES_TOKENS)


def _section(notes: Sequence[Note]) -> str:
    lines = (f"After #{note.last_sequence}: {safe_text.quoted(safe_text.indented(note.text))}" for note in notes)
    return "\n".join([_OPENING, *lines, _CLOSING]) if notes else ""
