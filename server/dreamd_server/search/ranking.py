"""Judges how well one message's text answers a query, and shows where."""

import math
import re
from collections.abc import Mapping

from msgspec import Struct

from dreamd_server.search.terms import folded

_SNIPPET_CHARS = 280
_USUAL_CHARS = 1_500
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.5  # BM25's k1 and b
_PLACES_TRIED = 20


class Match(Struct, frozen=True):
    exactness: int  # 0 if the query is not there as a whole; more if it is there as typed, and as whole words
    score: float
    snippet: str

    @property
    def is_exact(self) -> bool:
        return self.exactness > 2


def rarity(messages_with_term: int, messages: int) -> float:
    return math.log(1 + (messages - messages_with_term + 0.5) / (messages_with_term + 0.5))


def needle(term: str) -> str:
    """What to look for in text, given that a stem may end differently from its words: happi, happy."""
    return term[:-1] if len(term) > 3 and term[-1] in "ie" else term


def match(query: str, text: str, weights: Mapping[str, float]) -> Match:
    """`weights` gives the rarity of each term of the query that the text has."""
    plain = folded(text)
    length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(text) / _USUAL_CHARS
    counts = {term: max(plain.count(needle(term)), 1) for term in weights}
    score = sum(weights[term] * n / (n + _SATURATION * length) + weights[term] / 2 for term, n in counts.items())

    wanted = folded(query)
    if (first := plain.find(wanted)) < 0:
        return Match(0, score, _snippet(text, _densest(plain, weights), 0))
    literal = re.escape(wanted)
    whole = re.compile(rf"{literal}(?![a-z0-9_])(?<![a-z0-9_]{literal})").search(plain, first)
    at = whole.start() if whole else first
    return Match(1 + 2 * bool(whole) + (query in text), score, _snippet(text, at, len(query)))


def _densest(plain: str, weights: Mapping[str, float]) -> int:
    """The place, among those of the rarest terms, that has the most of the query around it."""

    def weight_around(at: int) -> float:
        around = plain[max(at - _SNIPPET_CHARS // 2, 0) : at + _SNIPPET_CHARS // 2]
        return sum(weight for term, weight in weights.items() if needle(term) in around)

    places = []
    for term in sorted(weights, key=lambda term: (-weights[term], term))[:3]:
        found = re.finditer(re.escape(needle(term)), plain)
        places += [hit.start() for hit, _ in zip(found, range(_PLACES_TRIED), strict=False)]
    return max(places, key=weight_around, default=0)


def _snippet(text: str, at: int, length: int) -> str:
    margin = max((_SNIPPET_CHARS - length) // 2, 20)
    start, end = max(at - margin, 0), min(at + length + margin, len(text))
    return "…" * (start > 0) + text[start:end].strip() + "…" * (end < len(text))
