"""Scores messages by BM25, and by their neighbours' scores: an answer often has none of its question's words."""

import heapq
import math
from collections.abc import Mapping

from msgspec import Struct

from dreamd_server.search.scope import Position
from dreamd_server.search.tally import Tally

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's k1 and b
_ADJACENT, _TWO_AWAY = 0.5, 0.25
_BEST_CONSIDERED = 150  # with their neighbours


class Scores(Struct):
    own: dict[Position, float]  # of each message that has a term
    rarities: dict[str, float]  # of each term that some message has
    with_all_terms: set[Position]


def scores(tally: Tally, weights: Mapping[str, float]) -> Scores:
    own: dict[Position, float] = {}
    rarities, having = {}, []
    fixed = _SATURATION * (1 - _LENGTH_WEIGHT)
    per_term = _SATURATION * _LENGTH_WEIGHT * tally.messages / max(tally.length, 1)
    for term, postings in tally.postings.items():
        messages = sum(len(pairs) for _, pairs, _ in postings) // 2
        rarity = weights[term] * math.log(1 + (tally.messages - messages + 0.5) / (messages + 0.5))
        of_term = {
            start + offset: rarity * count / (count + fixed + per_term * lengths[offset])
            for start, pairs, lengths in postings
            for offset, count in zip(pairs[::2], pairs[1::2], strict=True)
        }
        having.append(set(of_term))
        own |= of_term | {position: own[position] + of_term[position] for position in own.keys() & of_term.keys()}
        if messages:
            rarities[term] = rarity
    return Scores(own, rarities, set.intersection(*having) if having else set())


def with_neighbours(own: Mapping[Position, float], position: Position) -> float:
    adjacent = max(own.get(position - 1, 0), own.get(position + 1, 0))
    two_away = max(own.get(position - 2, 0), own.get(position + 2, 0))
    return own.get(position, 0) + _ADJACENT * adjacent + _TWO_AWAY * two_away


def best_first(own: Mapping[Position, float]) -> list[Position]:
    """The best messages and the places around them, some of which may hold no message."""
    best = heapq.nlargest(_BEST_CONSIDERED, zip(own.values(), own, strict=True))
    around = {position + step for _, position in best for step in range(-2, 3)}
    return sorted(around, key=lambda position: (with_neighbours(own, position), position), reverse=True)
