"""Whether a text has a query as a whole, and the snippet that shows where it matches."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import islice

from dreamd_server.search import terms

_SNIPPET_CHARS = 280
_PLACES_TRIED = 20
_OCCURRENCES_TRIED = 10_000
_MOST_SPACES = 1_000  # in a match that reaches into the next slice of a text


class Exactness(IntEnum):
    NONE = 0
    INSIDE_A_WORD = 1
    WHOLE = 2
    AS_TYPED = 3  # with its case and accents too


class Phrase:
    """A query to be found as a whole. Any white space in it matches any other."""

    def __init__(self, query: str) -> None:
        self._typed, self._words = query, terms.folded(query).split()
        self._pattern = re.compile(r"\s+".join(map(re.escape, self._words)))
        # Parsing is most of the cost of a scan, and JSON spells letters and digits as they are, or with \u escapes.
        self._piece = max(re.findall(r"[^\W_]+", terms.folded(query)), key=len, default="")

    def may_be_in(self, json: str) -> bool:
        return "\\u" in json or self._piece in terms.folded(terms.readable(json))

    def exactness(self, text: str) -> Exactness:
        return self._find(text, terms.folded(text))[0]

    def match(self, text: str, rarities: Mapping[str, float]) -> tuple[Exactness, str]:
        """How exactly the text has the phrase, and a snippet to show."""
        exactness, at = self._find(text, plain := terms.folded(text))
        if exactness:
            return exactness, _snippet(text, at, len(self._typed))
        return exactness, _snippet(text, _densest(plain, rarities), 0)

    def first(self, text: str, offset: int) -> tuple[Exactness, int]:
        """Where it first stands whole from there on, or else inside a word."""
        return self._find(text, terms.folded(text), offset, good_enough=Exactness.WHOLE)

    def _find(
        self, text: str, plain: str, offset: int = 0, good_enough: Exactness = Exactness.AS_TYPED
    ) -> tuple[Exactness, int]:
        best, at = Exactness.NONE, 0
        for start, end in islice(self._occurrences(plain, offset), _OCCURRENCES_TRIED):
            exactness = Exactness.INSIDE_A_WORD
            if self._stands_alone(plain, start, end):
                exactness = Exactness.AS_TYPED if text[start:end] == self._typed else Exactness.WHOLE
            if exactness >= good_enough:
                return exactness, start
            if exactness > best:
                best, at = exactness, start
        return best, at

    def _occurrences(self, plain: str, offset: int) -> Iterator[tuple[int, int]]:
        for start in range(offset, len(plain), terms.SLICE_CHARS):
            end = start + terms.SLICE_CHARS
            found = self._pattern.finditer(plain, start, end + len(self._typed) + _MOST_SPACES)
            yield from (each.span() for each in found if each.start() < end)

    def _stands_alone(self, plain: str, start: int, end: int) -> bool:
        before = plain[max(start - 2, 0) : start]
        if before in ("\\n", "\\r", "\\t"):  # white space in JSON that a message quotes
            before = ""
        return not (_goes_on(self._words[0][::-1], before[::-1]) or _goes_on(self._words[-1], plain[end : end + 2]))


def _is_in_words(character: str) -> bool:
    is_letter = character.isalnum() or character == "_" or unicodedata.category(character).startswith("M")
    return is_letter and not terms.is_unspaced(character)


def _goes_on(word: str, beyond: str) -> bool:
    """Whether the next two characters make it a longer word, number or id: 12 in 123 and in 12.5, A-1 in A-1-B."""
    if not beyond or not _is_in_words(word[-1]):
        return False
    if _is_in_words(beyond[0]):
        return True
    if "@" in word and beyond[0] in ".-+":  # another address: ada@example.com in ada@example.com.au
        return beyond[1:].isalnum()
    if beyond[0] == "-":
        return "-" in word and beyond[1:].isalnum()
    return beyond[0] == "." and word[-1].isdigit() and beyond[1:].isdigit()


def _densest(plain: str, rarities: Mapping[str, float]) -> int:
    """The place, among those of the rarest terms, that has the most of the query around it."""
    weights = {needle: rarity for term, rarity in rarities.items() if (needle := terms.needle(term)) in plain}

    def weight_around(at: int) -> float:
        around = plain[max(at - _SNIPPET_CHARS // 2, 0) : at + _SNIPPET_CHARS // 2]
        return sum(weight for needle, weight in weights.items() if needle in around)

    places: list[int] = []
    for needle in sorted(weights, key=lambda needle: (-weights[needle], needle))[:3]:
        places += islice(_places(plain, needle), _PLACES_TRIED)
    return max(places, key=weight_around, default=0)


def _places(plain: str, needle: str) -> Iterator[int]:
    at = plain.find(needle)
    while at >= 0:
        yield at
        at = plain.find(needle, at + len(needle))


def _snippet(text: str, at: int, length: int) -> str:
    margin = max((_SNIPPET_CHARS - length) // 2, 20)
    start = max(at - margin, 0)
    end = min(max(at + length + margin, start + _SNIPPET_CHARS), len(text))
    return ("…" if start > 0 else "") + text[start:end].strip() + ("…" if end < len(text) else "")
