"""The second part of a memory: the summariser's notes, each with the messages that it covers."""

import re
from collections.abc import Callable

from msgspec import Struct

from dreamd_server.memory.facts.safe_text import quoted
from dreamd_server.memory.protocol import BUILTIN, Condenser, Rejected

NUMBERED = re.compile(r"#\d+(?:-\d+)?\b")
_HEADING = re.compile(r"#\d+-\d+:")
# Condensing frees more than it must, so that it is not needed again at the next checkpoint.
_NEWEST_SHARE, _SHARE_AFTER_CONDENSING = 0.3, 0.8


class Note(Struct, frozen=True, array_like=True):
    first_sequence: int
    last_sequence: int
    lines: list[tuple[str, int]]  # text and tokens

    @property
    def tokens(self) -> int:
        return sum(tokens for _, tokens in self.lines)


def heading(first_sequence: int, last_sequence: int) -> str:
    return f"#{first_sequence}-{last_sequence}:"


def read(first_sequence: int, last_sequence: int, text: str, count: Callable[[str], int]) -> list[Note]:
    """A summariser's text as one note, or as several where it has headings."""
    texts = [" ".join(line.split()) for line in quoted(text).splitlines() if line.strip()]
    if texts and not NUMBERED.match(texts[0]):
        texts.insert(0, heading(first_sequence, last_sequence))
    found: list[Note] = []
    for line in texts:
        if not found or _HEADING.fullmatch(line):
            found.append(Note(first_sequence, last_sequence, []))
        found[-1].lines.append((line, count(line) + 1))
    return found


def size(notes: list[Note]) -> int:
    return sum(note.tokens for note in notes)


def fitted(notes: list[Note], tokens: int, summarizer: Condenser, count: Callable[[str], int]) -> list[Note]:
    """In at most so many tokens: the oldest are merged by the summariser or, if that is rejected, dropped."""
    if size(notes) <= tokens:
        return notes
    if not tokens:
        return []
    if summarizer.name == BUILTIN:  # which can choose among all the lines each time, at no cost
        oldest, newest, target = notes, [], tokens
    else:
        split = len(notes)
        while size(notes[split - 1 :]) <= tokens * _NEWEST_SHARE:
            split -= 1
        oldest, newest = notes[:split], notes[split:]
        target = int(tokens * _SHARE_AFTER_CONDENSING) - size(newest)
    try:
        text = summarizer.condense("\n".join(line for old in oldest for line, _ in old.lines), target)
    except Rejected:
        return _newest(notes, tokens)
    return _newest([*read(oldest[0].first_sequence, oldest[-1].last_sequence, text, count), *newest], tokens)


def _newest(notes: list[Note], tokens: int) -> list[Note]:
    """The oldest note that stays may lose lines."""
    kept: list[Note] = []
    for whole in reversed(notes):
        fitting = []
        for index in _most_needed_first(whole):
            if whole.lines[index][1] <= tokens:
                fitting.append(index)
                tokens -= whole.lines[index][1]
        part = [whole.lines[index] for index in sorted(fitting)]
        if len(part) == len(whole.lines) or len(part) > _has_heading(whole):
            kept.insert(0, Note(whole.first_sequence, whole.last_sequence, part))
        if len(part) < len(whole.lines):
            break
    return [note for note in kept if note.lines]


def _has_heading(note: Note) -> bool:
    return bool(_HEADING.fullmatch(note.lines[0][0]))


def _most_needed_first(note: Note) -> range:
    """A model is asked to put the goal and what is open first. Lines with numbers of their own run in time."""
    indexes = range(len(note.lines))
    return indexes if _has_heading(note) else indexes[::-1]


def lines(notes: list[Note]) -> list[tuple[str, float]]:
    """Each line with its worth: newer notes are worth more."""
    found: list[tuple[str, float]] = []
    for number, one in enumerate(notes):
        order = _most_needed_first(one)
        found += [(text, number - order.index(index) / len(order)) for index, (text, _) in enumerate(one.lines)]
    return found
