"""Splits text into search terms. Part of the store's format: changing it needs a migration that reindexes."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2s

import Stemmer

from dreamd_server.formats import Format, read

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
_SLICE_CHARS = 65_536  # a regular expression holds the GIL until it is done
_SLICE_OVERLAP = 2 * _LONGEST_WORD


@lru_cache(maxsize=8_192)
def _fold_character(character: str) -> str:
    parts = unicodedata.normalize("NFD", character.lower())
    return parts[0] if all("\u0300" <= mark <= "\u036f" for mark in parts[1:]) else character


def folded(text: str) -> str:
    """Without case or accents, character for character."""
    return text.lower() if text.isascii() else text.translate({ord(c): _fold_character(c) for c in set(text)})


def readable(text: str) -> str:
    """With JSON's escapes for other scripts undone, in one Unicode form, and without half surrogate pairs."""
    if "\\u" in text:
        text = _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


@lru_cache(maxsize=16_384)
def _word_terms(word: str) -> tuple[str, ...]:
    parts = _WORD_PART.findall(word)
    pieces = [folded(piece) for piece in (word, *(parts if 1 < len(parts) <= _MOST_PARTS else ()))]
    stem = Stemmer.Stemmer("english", 0).stemWord  # a new one, since they are not thread-safe
    return tuple({stem(piece) if piece.isascii() and piece.isalpha() else piece for piece in pieces})


def _words(text: str) -> list[str]:
    return text.translate(_ASCII_WORDS).split() if text.isascii() else _WORD.findall(text)


def terms(text: str) -> set[str]:
    """Words, the parts of compound ones, and pairs of characters where a script has no spaces."""
    found: set[str] = set()
    for at in range(0, len(text), _SLICE_CHARS):
        piece = text[at : at + _SLICE_CHARS + _SLICE_OVERLAP]
        words = set(_words(piece))
        if "\\" in piece:
            words.update(_words(_ESCAPED_SPACE.sub(" ", piece)))
        for word in words:
            if len(word) <= _LONGEST_WORD:
                found.update(_word_terms(word))
        for run in set() if piece.isascii() else set(_UNSPACED_RUN.findall(piece)):
            found.update(run[start : start + 2] for start in range(max(len(run) - 1, 1)))
    return found


def hashed(term: str, salt: bytes) -> str:
    """The index holds keyed hashes: once a session's salt is erased, what lingers there says nothing."""
    return blake2s(term.encode(), key=salt, digest_size=4).hexdigest()


def index(format: Format, messages: Mapping[int, str], salt: bytes) -> dict[int, str]:
    """From each message's JSON, its hashed terms, set apart by spaces."""
    found = {sequence: terms(readable(read(format, json).full_text)) for sequence, json in messages.items()}
    hashes = {term: hashed(term, salt) for term in set().union(*found.values())}
    return {sequence: " ".join(map(hashes.__getitem__, own)) for sequence, own in found.items() if own}
