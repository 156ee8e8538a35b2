"""Splits text into search terms. Part of the store's format: changing it needs a migration that reindexes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

import Stemmer

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts whose words spaces do not set apart.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(f"[^\\W{_UNSPACED}]+")
# For ASCII, turning all else into spaces finds the same words several times as fast.
_ASCII_WORDS = "".join(character if _WORD.match(character) else " " for character in map(chr, range(128)))
_WORD_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_ESCAPED_CHARACTER = re.compile(r"\\u([0-9a-fA-F]{4})")
_LONGEST_WORD = 100  # anything longer is encoded data
_MOST_PARTS = 8
SLICE_CHARS = 65_536  # one call on a string holds the GIL until it is done
_SLICE_END = re.compile(r"[\s!-/:-@\[\]^`{-~、。，]")  # no word, escape or accent goes on across these
_PLAIN_PUNCTUATION = {"\u2010": "-", "\u2011": "-", "\u2018": "'", "\u2019": "'"}  # models and phones write these
_MOST_MARKS = 30  # on one letter, as in Unicode's stream-safe text: putting more in order takes quadratic time
MOST_COUNTED = 255  # occurrences of a term in one message
# With the pieces of contractions, which an apostrophe sets apart.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the this that these those some any each such i me my mine myself we us our ours you your yours he him
        his she her hers it its they them their theirs what which who whom whose when where why how am is are was were
        be been being have has had having do does did doing will would shall should can could and but or nor if because
        as so than then of at by for with about into to from in on there here too very just also s t d m ll re ve""",
    )
)


def _slices(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + SLICE_CHARS
        if found := _SLICE_END.search(text, end, end + SLICE_CHARS):
            end = found.start()
        yield text[start:end]
        start = end


@lru_cache(maxsize=8_192)
def _fold_character(character: str) -> str:
    parts = unicodedata.normalize("NFD", _PLAIN_PUNCTUATION.get(character, character).lower())
    return parts[0] if all("\u0300" <= mark <= "\u036f" for mark in parts[1:]) else character


def folded(text: str) -> str:
    """Without case or accents, character for character."""
    if text.isascii():
        return text.lower()
    return "".join([_folded_slice(piece) for piece in _slices(text)])


def _folded_slice(text: str) -> str:
    return text.lower() if text.isascii() else text.translate({ord(c): _fold_character(c) for c in set(text)})


def readable(text: str) -> str:
    """With JSON's escapes for other scripts undone, in one Unicode form, and without half surrogate pairs."""
    if text.isascii() and "\\u" not in text:
        return text
    pieces = [_readable_slice(piece) for piece in _slices(text)]
    is_unchanged = all(piece == was for piece, was in zip(pieces, _slices(text), strict=True))
    return text if is_unchanged else "".join(pieces)  # joining 32 MiB can take a tenth of a second


def _readable_slice(text: str) -> str:
    if "\\u" in text:
        text = _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)
    if text.isascii():
        return text
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if marks := "".join(sorted(filter(_is_mark, set(text)))):
        text = re.sub(f"([{marks}]{{{_MOST_MARKS}}})[{marks}]+", r"\1", text)
    return unicodedata.normalize("NFKC", text)


@lru_cache(maxsize=8_192)
def _is_mark(character: str) -> bool:
    return unicodedata.combining(unicodedata.normalize("NFKD", character)[0]) > 0


def is_unspaced(character: str) -> bool:
    return _UNSPACED_RUN.match(character) is not None


@lru_cache(maxsize=16_384)
def _word_terms(word: str) -> tuple[str, ...]:
    parts = _WORD_PART.findall(word)
    pieces = [folded(piece) for piece in (word, *(parts if 1 < len(parts) <= _MOST_PARTS else ()))]
    stem = Stemmer.Stemmer("english", 0).stemWord  # a new one, since they are not thread-safe
    return tuple({stem(piece) if piece.isascii() and piece.isalpha() else piece for piece in set(pieces) - _STOP_WORDS})


def _words(text: str) -> list[str]:
    return text.translate(_ASCII_WORDS).split() if text.isascii() else _WORD.findall(text)


def _word_counts(piece: str) -> Counter[str]:
    words = Counter(_words(piece))
    if "\\" in piece:
        words |= Counter(_words(_ESCAPED_SPACE.sub(" ", piece)))
    return words


def _pairs(piece: str) -> Iterator[str]:
    for run in () if piece.isascii() else _UNSPACED_RUN.findall(piece):
        yield from (run[start : start + 2] for start in range(max(len(run) - 1, 1)))


def _add(found: dict[str, int], words: Iterable[tuple[str, int]], pairs: Iterable[str]) -> None:
    for word, count in words:
        for term in _word_terms(word) if len(word) <= _LONGEST_WORD else ():
            found[term] = found.get(term, 0) + count
    for pair in pairs:
        found[pair] = found.get(pair, 0) + 1


def counted(text: str) -> dict[str, int]:
    """Its terms: words, the parts of compound ones, and pairs of characters where a script has no spaces."""
    found: dict[str, int] = {}
    for piece in _slices(text):
        _add(found, _word_counts(piece).items(), _pairs(piece))
    return found


def weights(query: str) -> dict[str, float]:
    """The query's terms. Those of a compound word share one word's weight, or it would outvote the other words."""
    found = dict.fromkeys(_pairs(query), 1.0)
    for word in _word_counts(query):
        of_word = _word_terms(word) if len(word) <= _LONGEST_WORD else ()
        found |= {term: max(found.get(term, 0), 1 / len(of_word)) for term in of_word}
    return found


def counted_among(text: str, wanted: Iterable[str]) -> dict[str, int]:
    """Only those terms, and each only as far as `MOST_COUNTED`: a huge text may have millions of others."""
    found = dict.fromkeys(wanted, 0)
    for piece in _slices(text):
        plain = folded(piece)
        if sought := [term for term, count in found.items() if count < MOST_COUNTED and needle(term) in plain]:
            may_be_wanted, here = re.compile("|".join(map(_needle_pattern, sought))).search, dict[str, int]()
            _add(here, (each for each in _word_counts(piece).items() if may_be_wanted(folded(each[0]))), _pairs(piece))
            found = {term: count + here.get(term, 0) for term, count in found.items()}
    return {term: min(count, MOST_COUNTED) for term, count in found.items() if count}


def needle(term: str) -> str:
    """What all words with that stem start with: happi stands for happy, sensibl for sensibility, and die for dying."""
    if not (term.isascii() and term.isalpha()):
        return term
    if term in ("die", "lie", "tie", "vie"):
        return term[0]
    return term[:-1] if len(term) > 2 and term[-1] in "eily" else term


def _needle_pattern(term: str) -> str:
    """A short number is a piece of most ids, but a term only where no other digit touches it."""
    return rf"(?<!\d){term}(?!\d)" if term.isdecimal() else re.escape(needle(term))


def may_have_any(plain: str, wanted: Iterable[str]) -> bool:
    """Much faster than finding the terms of that folded text."""
    return any(needle(term) in plain for term in wanted)
