"""Finds passwords, keys and tokens, and puts a mask in their place."""

import re
from collections.abc import Iterable, Iterator

from dreamd_server.memory.facts.secret_places import Span, is_id_under, secret_spans
from dreamd_server.memory.facts.secret_values import MASK_START, is_distinctive, is_secret

_CARRIED_VALUES = 64
_REMEMBERED_VALUES = 256
_REMEMBERED_CHARS = 1024
_PASSES = 4
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.S)
_JSON_KEY_END = re.compile(r'(\\*")\s*:\s*$')


class Secrets:
    """Remembers the values that it has found, so that one is masked even where nothing around it gives it away."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._values: dict[str, None] = {}  # oldest first
        for value in known:
            self._remember(value)

    @property
    def known(self) -> list[str]:
        """The newest values, to carry to the next segment."""
        return list(self._values)[-_CARRIED_VALUES:]

    def learn(self, text: str) -> None:
        """Notes the secrets in a text."""
        self._find(text)

    def masked(self, text: str, sequence: int, key: str = "") -> str:
        """`sequence` is the message that holds the values. `key` names the text, if it is the value of a JSON key."""
        if key and is_id_under(key, text):
            return text
        where = f"see #{sequence}" if sequence else "search the history"
        mask = f"{MASK_START}, not the value: {where}]"
        # A mask can uncover another secret, which was glued to the first.
        for _ in range(_PASSES):
            spans = self._find(text)
            if key and not spans and MASK_START not in text and is_secret(key, text):
                self._remember(text)
                return mask
            for value in self._values:
                if value in text:
                    spans += _places_of(value, text)
            if not spans:
                break
            text = _replaced(text, _merged(spans), mask)
        return text

    def _find(self, text: str) -> list[Span]:
        spans = [span for span in sorted(secret_spans(text)) if not _runs_into_a_mask(text, *span)]
        for start, end in spans:
            self._remember(text[start:end])
        return spans

    def _remember(self, value: str) -> None:
        # A value with a quote or an escape is spelled differently in each text, and could match JSON's own syntax.
        is_plain = value.isprintable() and '"' not in value and "\\" not in value
        if is_plain and len(value) <= _REMEMBERED_CHARS and is_distinctive(value):
            self._values.pop(value, None)
            self._values[value] = None
            if len(self._values) > _REMEMBERED_VALUES:
                del self._values[next(iter(self._values))]


def _runs_into_a_mask(text: str, start: int, end: int) -> bool:
    return MASK_START in text[start : end + len(MASK_START) - 1]


def _places_of(value: str, text: str) -> Iterator[Span]:
    start = text.find(value)
    while start >= 0:
        # A backslash just before may make an escape of the value's first letter, so it goes under the mask too.
        first = start
        while first and text[first - 1] == "\\":
            first -= 1
        yield start - (start - first) % 2, start + len(value)
        start = text.find(value, start + len(value))


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _replaced(text: str, spans: list[Span], mask: str) -> str:
    """Where a secret was a number in JSON, its mask becomes a string."""
    is_json = text.lstrip()[:1] + text.rstrip()[-1:] in ("{}", "[]", '""')
    strings = (string.span() for string in _JSON_STRING.finditer(text))
    string, done = (0, 0), 0
    pieces: list[str] = []
    for start, end in spans:
        quote = ""
        if text[start:end].isdigit():
            while is_json and string[1] <= start:
                string = next(strings, (len(text), len(text)))
            if is_json and start < string[0]:
                quote = '"'
            elif (key := _JSON_KEY_END.search(text[max(start - 16, 0) : start])) and (key[1] != '"' or not is_json):
                quote = key[1]
        pieces += text[done:start], quote, mask, quote
        done = end
    return "".join(pieces) + text[done:]
