"""A passage is one line of a memory. It is made of pieces, which stay or go one by one."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from hashlib import blake2s
from operator import attrgetter

from msgspec import Struct, structs

from dreamd_server.core.incoming import Count

CUT = "[…]"
_TIME = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}:\d\d(?::\d\d(?:\.\d{1,9})?)?(?: ?[ap]m)?|\b\d{10}(?:\d{3})?\b"
    r"|\b(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]{0,3}day)?\b"
    r"|\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6} \d{1,2}(?:st|nd|rd|th)?\b",
    re.I,
)
_CLOCK = re.compile(r"\d(?::\d\d|\d{9})")  # a date without a time of day is content, not a stamp
_NUMBER = re.compile(r"\d+")
# Passages that are the same; the same but for dates and times; the same but for numbers: from how many on they are
# routine, and how many of the newest then stay.
_FOLDS = ((2, 1), (24, 2), (100, 3))
_SHORTEST_REPEAT_CHARS = 20  # a second "yes" answers another question


class Piece(Struct, frozen=True, array_like=True, gc=False):
    place: int  # among all that its passage ever had
    text: str  # with the space that follows it
    tokens: int
    weight: float
    needs: int = -1  # the place of a piece that it must not stand without


class Passage(Struct, frozen=True, array_like=True, gc=False):
    sequence: int
    position: int  # in tokens of history, which gives its age
    head: str
    head_tokens: int
    pieces: tuple[Piece, ...]
    length: int  # how many pieces it ever had
    shapes: tuple[bytes, ...] = ()  # equal for passages that fold into one
    times: int = 1
    first_sequence: int = 0  # of those that it stands for
    is_a_models: bool = False

    @property
    def text(self) -> str:
        parts, expected = [self.head], 0
        for piece in self.pieces:
            parts.append(piece.text if piece.place == expected else f"{CUT} {piece.text}")
            expected = piece.place + 1
        text = "".join(parts).removesuffix("; ").rstrip()
        text = text if expected == self.length else f"{text} {CUT}"
        return text if self.times == 1 else f"{text} [{self.times} like this since #{self.first_sequence}]"

    def scaled(self, factor: float, applies_to: Callable[[Piece], bool] = bool) -> "Passage":
        pieces = (structs.replace(p, weight=p.weight * factor) if applies_to(p) else p for p in self.pieces)
        return structs.replace(self, pieces=tuple(pieces))

    def piece_at(self, place: int) -> Piece | None:
        index = bisect_left(self.pieces, place, key=attrgetter("place"))
        return self.pieces[index] if index < len(self.pieces) and self.pieces[index].place == place else None


Draft = tuple[str, float, int]  # a piece's text, weight and need


def passage(sequence: int, position: int, head: str, drafts: Iterable[Draft], count: Count) -> Passage:
    """A draft that weighs nothing is cut at once."""
    drafts = list(drafts)
    pieces = tuple(
        Piece(place, text, count(text.rstrip(" ")), round(weight, 3), needs)
        for place, (text, weight, needs) in enumerate(drafts)
        if weight
    )
    return Passage(sequence, position, head, count(head.rstrip()), pieces, len(drafts))


def foldable(one: Passage, gist: str, most_numbers: int = 0) -> Passage:
    """`gist` is all that it says, without its own number. If given, only so many numbers in it may differ."""
    timeless = _TIME.sub("", gist) if len(gist) < 5_000 and _CLOCK.search(gist) else gist
    texts = (
        gist if len(gist) >= _SHORTEST_REPEAT_CHARS else f"{one.sequence}",
        timeless,
        _NUMBER.sub("", timeless, most_numbers),
    )
    return structs.replace(
        one, shapes=tuple(blake2s(t.encode(errors="replace"), digest_size=6).digest() for t in texts)
    )


def folded(passages: list[Passage]) -> list[Passage]:
    """Routine repeats become their newest, with a count."""
    for level, (least, staying) in enumerate(_FOLDS):
        families: dict[bytes | int, list[int]] = {}
        for index, one in enumerate(passages):
            families.setdefault(one.shapes[level] if one.shapes else index, []).append(index)
        changes: dict[int, Passage | None] = {}
        for family in families.values():
            if len(family) > staying and sum(passages[index].times for index in family) >= least:
                members = [passages[index] for index in family[: len(family) - staying + 1]]
                first = min(member.first_sequence or member.sequence for member in members)
                changes |= dict.fromkeys(family[: len(members)])
                changes[family[len(members) - 1]] = structs.replace(
                    members[-1], times=sum(member.times for member in members), first_sequence=first
                )
        if changes:
            passages = [kept for index, one in enumerate(passages) if (kept := changes.get(index, one))]
    return passages
