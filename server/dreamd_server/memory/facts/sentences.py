"""Cutting text into sentences, and telling prose from pasted matter, in any script."""

import re
from collections.abc import Iterator

# Scripts that put no space between words: Thai, Lao, kana and Han.
UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_LONGEST_CHARS = 500
_END = re.compile(r"\n\s*|(?<=[^\W\d]{2}[.!?]|.[)\"'”`][.!?]|..[؟।])[ \t]+|[。！？]+[」』”]?\s*")
_TERM = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\W\d_{UNSPACED}]+")
_SYMBOL = re.compile(r"[\d{}\[\]<>=|\\/_;$#@*+\"():\u2500-\u27ff]")
_QUESTION = re.compile(r"[?？؟][\s*_)\"”]*$")


def split(text: str) -> Iterator[str]:
    """Sentences and lines, each with the space that follows it, so that they join to the text again."""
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


def terms(text: str) -> list[str]:
    """Words in lower case; pairs of characters where a script has no spaces."""
    return _TERM.findall(text.lower())


def is_prose(sentence: str) -> bool:
    symbols = len(_SYMBOL.findall(sentence))
    return len(terms(sentence)) >= max(2, symbols) and symbols <= 0.15 * len(sentence) + 1


def is_question(sentence: str) -> bool:
    return bool(_QUESTION.search(sentence[-12:]))
