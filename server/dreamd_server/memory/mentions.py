"""Finding the exact identifiers in a message, and what its structure says each one is."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from math import sqrt
from typing import NamedTuple

from dreamd_server.formats import Role
from dreamd_server.memory.facts.safe_text import one_line
from dreamd_server.memory.facts.sentences import UNSPACED
from dreamd_server.memory.tool_use import Field, ToolUse, fields_of
from dreamd_server.memory.turns import Turn

_LETTER = rf"[^\W{UNSPACED}\uac00-\ud7af]"  # Korean joins its particles to the word before
_WORD = re.compile(
    rf"(?:(?<![\w<*)\]}}])[~.]{{0,2}}/|(?<![\w.)\]])\.(?=[a-z]{{3}}[\w-]{{0,20}}[./]\w|env|git))?{_LETTER}(?:{_LETTER}|[./:@-]){{3,}}"
)
_URL = re.compile(rf"https?://[^\s<>\"'`()\[\]{{}}\\|,\x00-\x1f\u3000-\U0010ffff{UNSPACED}]{{4,}}")
_ESCAPE = re.compile(r"\\[nrt]|\x1b\[[0-9;]{0,20}m")
_SLICE = re.compile(r".{1,1000000}\S{0,300}", re.S)
_EXACT = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]{2}|_|[A-Za-z]-?\d|\d[A-Za-z]|\w\.[A-Za-z]\w|\w\.[ch]$|^\d{5,}$|^\.\w")
_MEASURE = re.compile(r"[\d.:-]+(?:[a-zµ]{1,3}|T[\d:.+-]+Z?|-[a-z]+)")
_PLACE_IN_FILE = re.compile(r"(?<=\.[a-z])([a-z]{0,4})[:-]\d+(?:[:-].*)?$")
_PATH = re.compile(r"^[~.]{0,2}/.*/|/.*/|/.*[-_.\d]|[-_.\d].*/")
_ID = re.compile(r"(?=.*[A-Z])[A-Z0-9]{6}|[A-Za-z][A-Za-z_-]*\d[\w-]{3,}")
_STRAY_NUMBER = re.compile(r"[0-9a-f]{5,6}")  # in an output and without a key: a size, a pid, a colour
_NAMING_KEY = re.compile(r"(?:^|_|(?<=[a-z])(?=[A-Z]))(?i:ids?|uuid|number|code|key|ref|sku|sha|branch|email|table)$")
_LONGEST_NAME, _LONGEST_PATH = 64, 200
_MOST_NAMES_IN_A_TEXT = 3_000

# An identifier that the agent used or the user gave is likelier to be needed than one that went by in an output.
_FROM_USER, _IN_CALL, _IN_REPLY, _IN_OUTPUT = 2.0, 2.0, 1.5, 1.0
_NAMES_IN_A_PLAIN_OUTPUT = 150  # in a longer list, each counts for less


class Kind(IntEnum):
    """What is known of an identifier. A higher kind replaces a lower."""

    BARE = 0
    SEEN_IN = 1  # its label is a file's name
    FIELD = 2  # its label is a JSON key
    ARGUMENT = 3
    READ = 4
    EDITED = 5
    PARAMETER = 6  # its label is a tool's name


class Mention(NamedTuple):
    name: str
    weight: float
    kind: Kind = Kind.BARE
    label: str = ""


def is_path(name: str) -> bool:
    return "/" in name


def names_in(text: str) -> list[str]:
    """Paths, URLs, ids and symbols, each once. From a huge text, the most frequent."""
    if not text:
        return []
    names: Counter[str] = Counter()
    for piece in _SLICE.finditer(text):
        plain = _ESCAPE.sub(" ", piece[0])
        names.update(url.rstrip(".:;!?*") for url in _URL.findall(plain) if len(url) <= _LONGEST_PATH)
        for chunk, times in Counter(_URL.sub(" ", plain).split()).items():
            if len(chunk) > 4 and not (chunk.isascii() and chunk.isalpha() and chunk[1:].islower()):
                for name in (_names_in_short if len(chunk) <= _LONGEST_NAME else _names_in_chunk)(chunk):
                    names[name] += times
        if len(names) > _MOST_NAMES_IN_A_TEXT:
            names = Counter(dict(names.most_common(_MOST_NAMES_IN_A_TEXT)))
    return list(names)


def _names_in_chunk(chunk: str) -> tuple[str, ...]:
    return tuple(filter(None, [_as_name(word) for word in _WORD.findall(chunk) if len(word) <= _LONGEST_PATH]))


_names_in_short = lru_cache(maxsize=16_384)(_names_in_chunk)  # a session repeats its names


@lru_cache(maxsize=16_384)
def _as_name(word: str) -> str:
    if word.isalpha() and word[1:].islower():
        return ""
    place = _PLACE_IN_FILE.search(word)
    name = word[: place.end(1)] if place else word.rstrip("./:@-")
    if len(name) < 5 or _MEASURE.fullmatch(name):
        return ""
    if is_path(name):
        is_exact = _EXACT.search(name) or (_PATH.search(name) and any(map(str.isalpha, name)))
        return re.sub(r"^(?:[ab]|\.)/", "", name) if is_exact else ""
    return name if len(name) <= _LONGEST_NAME and _EXACT.search(name) else ""


def mentions(turn: Turn) -> Iterator[Mention]:
    weight = {Role.USER: _FROM_USER, Role.ASSISTANT: _IN_REPLY}.get(turn.author, _IN_OUTPUT / 2)
    yield from _in_text("\n".join(turn.texts), weight)
    yield from _in_text(turn.attached, _IN_OUTPUT)
    for use in turn.calls:
        yield from _in_call(use)
    for use in turn.results:
        yield from _in_output(use)


def _in_text(text: str, weight: float, file: str = "") -> Iterator[Mention]:
    names = names_in(text)
    weight = _diluted(weight, len(names))
    for name in names:
        if file and not is_path(name):
            yield Mention(name, weight, Kind.SEEN_IN, file)
        else:
            yield Mention(name, weight)


def _diluted(weight: float, names: int) -> float:
    return weight * sqrt(min(1, _NAMES_IN_A_PLAIN_OUTPUT / max(1, names)))


def _only_file(use: ToolUse) -> str:
    """The name of the one file that the call is about, if there is one."""
    files = set(use.files)
    name = files.pop().rsplit("/", 1)[-1] if len(files) == 1 else ""
    return name if "." in name else ""


def _in_call(use: ToolUse) -> Iterator[Mention]:
    files, changed = use.files, use.changed_files
    for path in files:
        kind = Kind.EDITED if path in changed else Kind.READ if use.only_looks and not use.failed else Kind.BARE
        yield Mention(path, _IN_CALL, kind if "." in path.rsplit("/", 1)[-1] else Kind.BARE)
    for key in dict.fromkeys(field.key for field in use.inputs if not field.record):
        if _as_name(key) and not _NAMING_KEY.search(key):
            yield Mention(key, _IN_CALL, Kind.PARAMETER, one_line(use.name, _LONGEST_NAME))
    inputs = [field for field in use.inputs if field.value not in files]
    yield from _in_fields(inputs, _IN_CALL, Kind.ARGUMENT)
    yield from _in_text("\n".join(field.value for field in inputs), _IN_CALL, _only_file(use))


def _in_output(use: ToolUse) -> Iterator[Mention]:
    text = use.output or ""
    if (fields := fields_of(text)) is not None:
        yield from _in_fields(fields, _diluted(_IN_OUTPUT, len(fields) // 2), Kind.FIELD)
        text = "\n".join(field.value for field in fields)
    yield from (it for it in _in_text(text, _IN_OUTPUT, _only_file(use)) if not _STRAY_NUMBER.fullmatch(it.name))


def _in_fields(fields: list[Field], weight: float, kind: Kind) -> Iterator[Mention]:
    """Values that their key shows to be identifiers, whatever they look like."""
    for parent, key, value, _ in fields:
        if not key or not 2 <= len(value) <= _LONGEST_NAME or not value.isprintable() or " " in value:
            continue
        looks_like_an_id = kind is Kind.FIELD and _ID.fullmatch(value)
        if looks_like_an_id or _NAMING_KEY.search(key):
            is_vague = key in ("id", "name", "number") and parent and parent != value
            yield Mention(value, weight, kind, f"{parent}.{key}" if is_vague else key)
