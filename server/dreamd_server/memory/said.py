"""The first part of a memory: what the user said, verbatim. All of it while it fits, then what will last."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby

from msgspec import Struct

from dreamd_server.formats import Role
from dreamd_server.memory.facts import sentences
from dreamd_server.memory.own_words import OWN, weighed_sentences
from dreamd_server.memory.turns import Turn

_GAP = "[…]"
_LINE_TOKENS = 4  # a sequence number and a line end
_PASTED_SHARE = 0.2
_SHORTEST_REPEAT_CHARS = 20  # a second "yes" answers another question; a second rule says nothing new
_LINE_BREAK = re.compile(r"[^\S\n\r]{0,200}[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*|\s{200,}")


class Sentence(Struct, frozen=True, array_like=True):
    sequence: int
    position: int  # in its message
    is_last: bool
    text: str
    tokens: int
    weight: float


def heard(earlier: list[Sentence], turns: Iterable[Turn], count: Callable[[str], int]) -> list[Sentence]:
    """The earlier sentences and those of these turns. A repeated one stands where it was last said."""
    found = list(earlier)
    for turn in turns:
        pieces = list(weighed_sentences(turn.texts, opens_session=not found)) if turn.author is Role.USER else []
        for position, (piece, weight) in enumerate(pieces):
            if weight and piece.strip():
                # Indented, so that only dreamd starts a line.
                text = _LINE_BREAK.sub("\n ", piece)
                found.append(Sentence(turn.sequence, position, position == len(pieces) - 1, text, count(text), weight))
    latest = {sentence.text.strip(): sentence for sentence in found if sentence.weight >= OWN}
    latest = {sentence.text.strip(): sentence for sentence in found} | latest
    return [s for s in found if len(s.text) < _SHORTEST_REPEAT_CHARS or latest[s.text.strip()] is s]


def chosen(said: list[Sentence], tokens: int) -> list[Sentence]:
    """Those that fit, best first."""
    kept: list[Sentence] = []
    messages: set[int] = set()
    room_for_pasted = tokens * _PASTED_SHARE
    for sentence in _best_first(said):
        is_pasted = sentence.weight < OWN
        cost = sentence.tokens + (_LINE_TOKENS if sentence.sequence not in messages else 0) + 2 * is_pasted
        if cost <= (min(tokens, room_for_pasted) if is_pasted else tokens):
            kept.append(sentence)
            messages.add(sentence.sequence)
            tokens -= cost
            room_for_pasted -= cost * is_pasted
    return kept


def _best_first(said: list[Sentence]) -> list[Sentence]:
    terms = [dict.fromkeys(sentences.terms(sentence.text)) for sentence in said]
    uses = Counter(term for found in terms for term in found)
    ages = {sequence: age for age, sequence in enumerate(sorted({s.sequence for s in said}, reverse=True))}

    def worth(index: int) -> tuple[bool, float]:
        sentence, age = said[index], ages[said[index].sequence]
        # Requests resemble one another, and a rule is said once. This holds in any language.
        rarity = sum(uses[term] ** -0.5 for term in terms[index]) / max(1, len(terms[index]))
        recency = 1 + 1.5 * 0.5 ** (age / 2) + 0.2 * 0.5 ** (age / 50)
        opens_session = 1.5 if age == len(ages) - 1 else 1
        brevity = max(sentence.tokens, 20) ** -0.5
        return sentence.weight >= OWN, sentence.weight * (0.2 + rarity) * recency * opens_session * brevity

    return [said[index] for index in sorted(range(len(said)), key=worth, reverse=True)]


def in_order(said: Iterable[Sentence]) -> list[Sentence]:
    return sorted(said, key=lambda sentence: (sentence.sequence, sentence.position))


def lines(best_first: list[Sentence]) -> list[tuple[str, float]]:
    """A line for each message, oldest first, with its worth."""
    worth = {sentence.sequence: -index for index, sentence in reversed(list(enumerate(best_first)))}
    found: list[tuple[str, float]] = []
    for sequence, group in groupby(in_order(best_first), key=lambda sentence: sentence.sequence):
        text, expected, is_whole = f"#{sequence} ", 0, False
        for sentence in group:
            text += sentence.text if sentence.position == expected else f"{_GAP} {sentence.text}"
            expected, is_whole = sentence.position + 1, sentence.is_last
        found.append((text.rstrip() if is_whole else f"{text.rstrip()} {_GAP}", worth[sequence]))
    return found
