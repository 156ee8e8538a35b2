"""Which pieces stay when not all fit: those that are worth most, across all parts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import chain
from math import fsum
from typing import NamedTuple

from msgspec import Struct, structs

from dreamd_server.memory import weights
from dreamd_server.memory.facts.sentences import terms
from dreamd_server.memory.parts.passages import Passage, Piece

_LINE_END_TOKENS = 1
_CUT_TOKENS = 2
_COUNT_TOKENS = 9  # "[12 like this since #34]"
_SMALLEST_PIECE_TOKENS = 3
_NEAR_ENOUGH = 0.95  # to the next best, for a piece to be taken without being weighed again


_Ranked = tuple[float, int, int, Piece]  # worth, part, passage, piece


class Offer(NamedTuple):
    """What one part would say."""

    passages: list[Passage]
    ageing: weights.Ageing
    share: float
    # A lighter piece is worth less for each of its words that a better one has said already. A heavier one is not,
    # so that a correction never gives way to what it corrects.
    firm_from: float
    has_routine: bool = False  # pieces that resemble many others are all worth less


class Chosen(NamedTuple):
    passages: list[Passage]  # each with the pieces that stay
    worths: list[float]
    left_out: list[Passage]


class LeftOut(Struct, frozen=True, array_like=True):
    """Passages that are gone whole."""

    count: int = 0
    first_sequence: int = 0
    last_sequence: int = 0

    def also(self, passages: list[Passage]) -> "LeftOut":
        if not passages:
            return self
        first = min(passage.first_sequence or passage.sequence for passage in passages)
        last = max(passage.sequence for passage in passages)
        return LeftOut(
            self.count + len(passages), min(first, self.first_sequence or first), max(last, self.last_sequence)
        )


class Ranking:
    """All the pieces on offer, best first. It can be cut to several sizes."""

    def __init__(self, offers: Sequence[Offer], now: int) -> None:
        self._offers = offers
        offered: list[_Ranked] = []
        for part, offer in enumerate(offers):
            factors = _factors_for_routine(offer.passages) if offer.has_routine else {}
            for index, passage in enumerate(offer.passages):
                recency = _recency(now - passage.position, offer.ageing) * passage.times**-0.15
                offered += [(p.weight * recency * factors.get(p.text, 1), part, index, p) for p in passage.pieces]
        self._pieces = list(self._best_first(offered))

    def _best_first(self, offered: list[_Ranked]) -> Iterator[_Ranked]:
        waiting = [(-each[0], number) for number, each in enumerate(offered)]
        heapify(waiting)
        said: set[str] = set()
        while waiting:
            _, number = heappop(waiting)
            worth, part, index, piece = offered[number]
            words = terms(piece.text)
            if words and piece.weight < self._offers[part].firm_from:
                worth *= min(1, weights.NOTHING_NEW + len(words - said) / len(words) / weights.USUALLY_NEW)
                if waiting and worth < -waiting[0][0] * _NEAR_ENOUGH:
                    heappush(waiting, (-worth, number))
                    continue
            said |= words
            yield worth, part, index, piece

    def within(self, room: int) -> list[Chosen]:
        taken: list[dict[int, dict[int, Piece]]] = [{} for _ in self._offers]  # by part, passage and place
        best: list[dict[int, float]] = [{} for _ in self._offers]
        # First each part within its share, so that none can starve another. Then what is left, to the best of any.
        for allowed in ([int(room * offer.share) for offer in self._offers], [room] * len(self._offers)):
            for worth, part, index, piece in self._pieces:
                if room < _SMALLEST_PIECE_TOKENS:
                    break
                have = taken[part].get(index)
                if piece.tokens > room or (have and piece.place in have):
                    continue
                added, cost = _with_needs(self._offers[part].passages[index], piece, have or {})
                if cost <= min(room, allowed[part]):
                    taken[part].setdefault(index, {}).update(added)
                    best[part].setdefault(index, worth)
                    room -= cost
                    allowed[part] -= cost
        return [_chosen(*each) for each in zip(self._offers, taken, best, strict=True)]


def _recency(age: int, ageing: weights.Ageing) -> float:
    age = max(age, 0)
    return float(1 + ageing.bonus * 0.5 ** (age / ageing.bonus_half_life)) / (1 + age / ageing.half_worth_at)


def _factors_for_routine(passages: list[Passage]) -> dict[str, float]:
    """Routine requests resemble one another, and a rule is said once. That holds in any language."""
    texts = [piece.text for passage in passages for piece in passage.pieces]
    words = list(map(terms, texts))
    rarity_of = {term: uses**-0.5 for term, uses in Counter(chain.from_iterable(words)).items()}.__getitem__
    rarities = ((text, fsum(map(rarity_of, own)) / len(own)) for text, own in zip(texts, words, strict=True) if own)
    return {text: (rarity / weights.USUAL_RARITY) ** 2 for text, rarity in rarities if rarity < weights.USUAL_RARITY}


def _with_needs(passage: Passage, piece: Piece, have: dict[int, Piece]) -> tuple[dict[int, Piece], int]:
    """The piece and those that it needs, and the tokens that they add. A mark for a cut may come or go with each."""
    added = {piece.place: piece}
    while piece.needs >= 0 and piece.needs not in have and (needed := passage.piece_at(piece.needs)):
        added[needed.place] = piece = needed
    cost = 0
    if not have:
        cost = passage.head_tokens + _LINE_END_TOKENS + _CUT_TOKENS + _COUNT_TOKENS * (passage.times > 1)
    for place, piece in added.items():
        after_one = place == 0 or place - 1 in have or place - 1 in added
        before_one = place == passage.length - 1 or place + 1 in have
        cost += piece.tokens + _CUT_TOKENS * (1 - after_one - before_one)
    return added, cost


def _chosen(offer: Offer, taken: dict[int, dict[int, Piece]], best: dict[int, float]) -> Chosen:
    chosen = Chosen([], [], [])
    for index, passage in enumerate(offer.passages):
        if not (pieces := taken.get(index)):
            chosen.left_out.append(passage)
            continue
        if len(pieces) < len(passage.pieces):
            passage = structs.replace(passage, pieces=tuple(pieces[place] for place in sorted(pieces)))
        chosen.passages.append(passage)
        chosen.worths.append(best[index])
    return chosen
