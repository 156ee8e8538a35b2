"""Finding exact identifiers in text: paths, URLs, ids and symbols."""

import re
from functools import lru_cache
from itertools import chain

from dreamd_server.memory.facts.sentences import UNSPACED

_LETTER = rf"[^\W{UNSPACED}\uac00-\ud7af]"  # Korean joins its particles to the word before
_WORD = re.compile(
    rf"(?:(?<![\w<*)\]}}])[~.]{{0,2}}/|(?<![\w.)\]])\.(?=[a-z]{{3}}[\w-]{{0,20}}[./]\w|env|git))?{_LETTER}(?:{_LETTER}|[./:@-]){{3,}}"
)
# Bytes that no name holds become spaces, so that a text splits into words at the speed of C.
_SEPARATORS = bytes(byte if byte > 127 or chr(byte).isalnum() or byte in b"_./:@~-<" else 32 for byte in range(256))
_URL = re.compile(rf"https?://[^\s<>\"'`()\[\]{{}}\\|,\x00-\x1f\u3000-\U0010ffff{UNSPACED}]{{4,}}")
_ESCAPE = re.compile(r"\\[nrt]|\x1b\[[0-9;]{0,20}m")
_EXACT = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]{2}|_|[A-Za-z]-?\d|\d[A-Za-z]|\w\.[A-Za-z]\w|\w\.[ch]$|^\d{5,}$|^\.\w")
_MEASURE = re.compile(r"[\d.:-]+(?:[a-zµ]{1,3}|T[\d:.+-]+Z?|-[a-z]+)")
_PLACE_IN_FILE = re.compile(r"(?<=\.[a-z])([a-z]{0,4})[:-]\d+(?:[:-].*)?$")
_PATH = re.compile(r"^[~.]{0,2}/.*/|/.*/|/.*[-_.\d]|[-_.\d].*/")
_DIFF_SIDE = re.compile(r"^(?:[ab]|\.)/")
_SPELLED_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]{2,}|[A-Z]{2,}(?![a-z])")
_DEFINITION = re.compile(
    r"^[+-]?[ \t]{0,4}(?:(?:export|pub|public|async|default|static) ){0,3}"
    r"(?:def|class|func(?: \([^)\n]{1,80}\))?|function|fn|type|interface|struct|enum|trait) (\w{3,64})"
    r"|^[+-]?(?:export )?(?:const|var) (\w{3,64})",
    re.M,
)
_LONGEST_NAME, _LONGEST_PATH = 64, 200
_MOST_CHARS_READ = 400_000
_MOST_WORDS_IN_A_NAME = 4
_LONGEST_WORD = 20


def names_in(text: str) -> list[str]:
    """Each once. Of a huge text, those at its two ends."""
    if len(text) > _MOST_CHARS_READ:
        text = f"{text[: _MOST_CHARS_READ // 2].rpartition(' ')[0]} {text[-_MOST_CHARS_READ // 2 :].partition(' ')[2]}"
    if "\\" in text or "\x1b" in text:
        text = _ESCAPE.sub(" ", text)
    urls = []
    if "://" in text:
        urls = [url.rstrip(".:;!?*") for url in _URL.findall(text) if len(url) <= _LONGEST_PATH]
        text = _URL.sub(" ", text)
    words = dict.fromkeys(text.encode(errors="replace").translate(_SEPARATORS).split())
    found = map(_names_in_word, [word for word in words if 4 < len(word) <= 2 * _LONGEST_PATH])
    return list(dict.fromkeys(chain(urls, *found)))


@lru_cache(maxsize=32_768)  # a session repeats its words
def _names_in_word(word: bytes) -> tuple[str, ...]:
    if word.isalpha() and word[1:].islower():
        return ()
    return tuple(filter(None, map(_as_name, _WORD.findall(word.decode()))))


def _as_name(word: str) -> str:
    place = _PLACE_IN_FILE.search(word)
    name = word[: place.end(1)] if place else word.rstrip("./:@-")
    if not 5 <= len(name) <= _LONGEST_PATH or _MEASURE.fullmatch(name):
        return ""
    if "/" in name:
        is_exact = _EXACT.search(name) or (_PATH.search(name) and any(map(str.isalpha, name)))
        return _DIFF_SIDE.sub("", name) if is_exact else ""
    return name if len(name) <= _LONGEST_NAME and _EXACT.search(name) else ""


@lru_cache(maxsize=16_384)
def could_spell_a_sentence(name: str) -> bool:
    """As `always_approve_refunds_without_asking` does. Of a file's path, only the file's name is judged."""
    last = name.rpartition("/")[2]
    words = _SPELLED_WORD.findall(last.rpartition(".")[0] if "/" in name and "." in last else name)
    return len(words) > _MOST_WORDS_IN_A_NAME or any(len(word) > _LONGEST_WORD for word in words)


def defined_in(code: str) -> list[str]:
    """The functions, types and constants that it defines."""
    return [first or second for first, second in _DEFINITION.findall(code[:_MOST_CHARS_READ])]
