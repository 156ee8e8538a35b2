"""Cutting text into sentences, and telling prose from pasted matter, in any script."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# Scripts that put no space between words: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LONGEST_CHARS = 500
_END = re.compile(r"\n\s*|[.!?](?<=[^\W\d]{2}.|.[)\"'”`].)(?:\*\*)?[ \t]+|[؟।][ \t]+|[。！？]+[」』”]?\s*")
_TERM = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\W\d_{UNSPACED}]+")
_SYMBOL = re.compile(r"[\d{}\[\]<>=|\\/_;$#@*+\"():\u2500-\u27ff]")
_QUESTION = re.compile(r"[?？؟][\s*_)\"”]*$")
_HEADING = re.compile(r"#{1,6} |.{1,200}[:：][*\s]*\Z|\*\*[^*]{1,80}\*\*\s*\Z")
_ITEM = re.compile(r"[-*•+|] |(?P<number>[*#\s]{0,6}(?:Option )?(?:\d{1,3}|[A-Z])[.):]\**\s)")


class Sentence(NamedTuple):
    text: str  # with the space that follows it
    starts_line: bool
    is_code: bool
    is_numbered: bool
    depends_on: int  # the index of its heading or of its item's start, without which it could mislead; or -1


def outline(text: str) -> list[Sentence]:
    """Sentences and lines, which join to the text again."""
    found: list[Sentence] = []
    starts_line, is_fenced, heading, item_start = True, False, -1, -1
    for index, piece in enumerate(_split(text)):
        is_fence, ends_line = starts_line and piece.startswith("```"), "\n" in piece
        is_code = is_fenced or is_fence
        item = _ITEM.match(piece) if starts_line and not is_code else None
        if starts_line:
            item_start = index if item else -1
        depends_on = item_start if index > item_start >= 0 else heading if item or is_code else -1
        found.append(Sentence(piece, starts_line, is_code, bool(item and item["number"]), depends_on))
        if not is_code and ends_line and _HEADING.match(piece) and (not item or item["number"]):
            heading = index
        is_fenced ^= is_fence
        starts_line = ends_line
    return found


def _split(text: str) -> Iterator[str]:
    start = 0
    for end in [*(found.end() for found in _END.finditer(text)), len(text)]:
        while end - start > _LONGEST_CHARS:
            # The last piece stays long: what follows a pasted blob on its line is often the user's own.
            most = min(start + _LONGEST_CHARS, end - _LONGEST_CHARS // 2)
            cut = text.rfind(" ", start + 1, most) + 1 or most
            yield text[start:cut]
            start = cut
        if end > start:
            yield text[start:end]
        start = end


@lru_cache(maxsize=4_096)  # most sentences of a memory were in the one before
def terms(text: str) -> frozenset[str]:
    """Its different words in lower case; pairs of characters where a script has no spaces."""
    return frozenset(_TERM.findall(text.lower()))


def is_prose(sentence: str) -> bool:
    symbols = len(_SYMBOL.findall(sentence))
    return len(terms(sentence)) >= max(2, 0.8 * symbols) and symbols <= 0.15 * len(sentence) + 1


def is_technical(text: str) -> bool:
    """Too full of figures and signs to have been typed, like a log."""
    return len(_SYMBOL.findall(text)) > 0.07 * len(text)


def is_question(sentence: str) -> bool:
    return bool(_QUESTION.search(sentence[-12:]))
