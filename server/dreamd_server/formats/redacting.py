"""A message without some text, or without all that it says. Its shape stays one that the provider takes."""

import re
import secrets
import string
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import re2

from dreamd_server.errors import InvalidInput
from dreamd_server.formats import cache_markers, media
from dreamd_server.formats.dialect import Dialect
from dreamd_server.formats.json_text import Json, dump, parse
from dreamd_server.formats.parts import DATA_URL
from dreamd_server.formats.reading import MediaPart, Reading
from dreamd_server.limits import MIB

MARK = "[redacted]"
_NAME_MARK = "redacted"  # providers take no brackets in a name

_OWN_HASH = "key"  # the AI SDK adapter stores a hash of some messages in them, against which guesses could be tested
_FREE_FORM_KEYS = {"input", "arguments", "metadata"}  # what is under them is the user's, keys and all
_ENUM_KEYS = {"role", "type", "status", "phase", "detail", "format", "media_type", "ttl", "error_code", "button"}
_NAME_KEYS = {"name", "tool_name", "toolset_name", "namespace", "server_name", "server_label"}
_SEALED_KEYS = {"signature", "thought_signature", "encrypted_content", "encrypted_index", "encrypted_stdout"}
_SOURCES_KEYS = {"citations", "annotations", "logprobs"}
_STRUCTURES_OF_A_MESSAGE = {"content", "tool_calls", "function_call", "audio", "annotations", "tools", "output_config"}
_STRUCTURES_OF_A_MESSAGE |= {"thinking_blocks", "reasoning_details", "extra_content", *cache_markers.KEYS}
_PROVIDERS_KEY = re.compile(r"[a-z_]+(64|256)?")
_PROVIDERS_WORD = re.compile(r"[a-z][a-z0-9_./+-]*|\d+[mh]")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{200}")
_CHARS_TOO_MANY_FOR_CHANCE = 8  # a shorter text may turn up in any id, number or base64

_BACKSLASHES = rb"(?:\\|\\u005[cC])+"  # JSON inside a string is escaped once more
_SHORT_ESCAPES = dict(zip('"/\b\f\n\r\t', '"/bfnrt', strict=True))


class Text:
    """A text to remove, in any escaping, in either Unicode form and with either line end."""

    def __init__(self, text: str) -> None:
        text = text.replace("\r\n", "\n")
        forms = {text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
        options = re2.Options()
        options.encoding, options.max_mem, options.log_errors = re2.Options.Encoding.LATIN1, 64 * MIB, False
        spellings = (b"".join(map(_spellings, form)) for form in sorted(forms, key=len, reverse=True))
        self._pattern = re2.compile(b"|".join(spellings), options)
        self._is_too_long_for_chance = len(text) >= _CHARS_TOO_MANY_FOR_CHANCE
        self._is_part_of_the_mark = text in MARK
        # An id keeps its length and its alphabet, and changes alike in a call and in its result.
        self._id_mark = "".join(secrets.choice(string.ascii_letters) for _ in text)

    def is_in(self, text: str) -> bool:
        return self._pattern.search(text.encode(errors="surrogatepass")) is not None

    def removed(self, text: str, mark: str = MARK) -> str:
        """The marks of earlier redactions stay whole."""
        whole = text.encode(errors="surrogatepass")
        pieces = whole.split(MARK.encode()) if self._is_part_of_the_mark else [whole]
        changed = MARK.encode().join(self._pattern.sub(mark.encode(), piece) for piece in pieces)
        return changed.decode(errors="surrogatepass")

    def removed_from_id(self, id: str) -> str:
        return self.removed(id, self._id_mark) if self._is_too_long_for_chance else id

    def removed_from_message(self, stored: str, dialect: Dialect) -> str | None:
        """None if the message does not have it."""
        if not self.is_in(stored):
            return None
        message = parse(stored)
        reading = dialect.read(message)
        broken = [part for part in reading.all_media if self._breaks(part)]
        changed = dump(_finished(message, reading, broken, self._in_shape, dialect))
        is_hidden_by_a_repeated_key = not self.is_in(plain := dump(message))
        return changed if changed != plain or is_hidden_by_a_repeated_key else None

    def _breaks(self, part: MediaPart) -> bool:
        """Whether it is in the address or the data of a medium, which could then no longer be read."""
        data = media.payload(part).text
        return self._is_too_long_for_chance and self.is_in(data) if data else self._in_shape(part, "") != part

    def _in_shape(self, value: Any, key: str) -> Any:
        if key in _FREE_FORM_KEYS:
            return self._in_data(value)
        if isinstance(value, dict):
            return {
                name if _PROVIDERS_KEY.fullmatch(name) else self.removed(name): (
                    self._in_data(child) if _is_an_apps_own(name, value) else self._in_shape(child, name)
                )
                for name, child in value.items()
            }
        if isinstance(value, list):
            return [self._in_shape(item, key) for item in value]
        if not isinstance(value, str):
            return self._in_data(value) if self._is_too_long_for_chance else value
        if key in _ENUM_KEYS and _PROVIDERS_WORD.fullmatch(value):
            return value
        if _is_id(key) or _is_ciphertext(value, key):
            return self.removed_from_id(value)
        return self.removed(value, _NAME_MARK) if key in _NAME_KEYS else self._in_data(value)

    def _in_data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.removed(name): self._in_data(child) for name, child in value.items()}
        if isinstance(value, list):
            return [self._in_data(item) for item in value]
        if not isinstance(value, str):
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            return self.removed(str(value)) if is_number and self.is_in(str(value)) else value
        changed = self.removed(value)
        if changed == value or _nested(changed) is not None or (nested := _nested(value)) is None:
            return changed
        # A bare mark in place of a number would leave a call's arguments no JSON, which some servers refuse.
        whole = dump(self._in_data(nested))
        return changed if self.is_in(whole) else whole


def emptied(stored: str, dialect: Dialect) -> str:
    """With a mark for all that it says. Roles, ids and the names of tools stay, so that calls and results pair."""
    message = parse(stored)
    reading = dialect.read(message)
    blank = _finished(message, reading, reading.all_media, _emptied, dialect)
    return dump(blank | {"name": _NAME_MARK} if reading.name and not reading.results else blank)


def may_have_been(redacted: Reading, other: Reading) -> bool:
    """Whether the first could be the second after a redaction."""

    def outline(reading: Reading) -> tuple[object, ...]:
        return reading.role, [call.id for call in reading.calls], [result.call_id for result in reading.results]

    (first, *later), rest = _letters(redacted), "".join(_letters(other))
    if outline(redacted) != outline(other) or not rest.startswith(first):
        return False
    at = len(first)
    for piece in later:
        if (at := rest.find(piece, at)) < 0:
            return False
        at += len(piece)
    return rest.endswith(later[-1]) if later else rest == first


def has_words_left(redacted: Reading) -> bool:
    return any(_letters(redacted))


def _letters(reading: Reading) -> list[str]:
    """Of each piece between two marks."""
    said = "".join([*reading.texts, *(result.text for result in reading.results)])
    return [re.sub(r"\W+", "", piece) for piece in said.split(MARK)]


def _finished(
    message: Json, reading: Reading, gone: list[MediaPart], change: Callable[[Any, str], Any], dialect: Dialect
) -> Json:
    """A signature holds its thinking in a form that only the provider can read, so it goes when that changes."""
    changed: Json = change(media.with_stubs(message, gone, MARK, dialect.text_part_type)[0], "")
    changed.pop(_OWN_HASH, None)
    if reading.has_bound_thinking and (change is _emptied or dialect.read(changed).thinking != reading.thinking):
        return dialect.without_thinking(changed) or dialect.text_message(reading.role, MARK)
    return changed


def _emptied(value: Any, key: str) -> Any:
    if key in _FREE_FORM_KEYS and (isinstance(value, dict) or key == "arguments"):
        return {} if isinstance(value, dict) else "{}"
    if isinstance(value, dict):
        kept = (name for name in value if _PROVIDERS_KEY.fullmatch(name) or name in cache_markers.KEYS)
        return {name: _emptied(value[name], name) for name in kept if not _is_an_apps_own(name, value)}
    if isinstance(value, list):
        return [] if key in _SOURCES_KEYS else [_emptied(item, key) for item in value]
    if not (isinstance(value, str) and value):
        return value
    is_blank_image = key in ("image_url", "result") and _is_ciphertext(value, key)  # all others have gone by now
    stays = key in _ENUM_KEYS or key in _NAME_KEYS or key in _SEALED_KEYS or _is_id(key) or is_blank_image
    return value if stays else MARK


def _is_an_apps_own(key: str, holder: Json) -> bool:
    """Whether it is a structure that some framework has added to a message."""
    return "role" in holder and isinstance(holder[key], dict | list) and key not in _STRUCTURES_OF_A_MESSAGE


def _is_id(key: str) -> bool:
    return key == "id" or key.endswith("_id")


def _is_ciphertext(value: str, key: str) -> bool:
    return key in _SEALED_KEYS or bool(DATA_URL.match(value) or (key in ("data", "result") and _BASE64.match(value)))


def _nested(text: str) -> Any:
    """The object or array that a string holds as JSON, or None."""
    with suppress(InvalidInput):
        if text.lstrip().startswith(("{", "[")) and len(wrapped := parse(f'{{"value":{text}}}')) == 1:
            return wrapped["value"]
    return None


def _spellings(character: str) -> bytes:
    if character == "\\":
        return _BACKSLASHES
    units = character.encode("utf-16-be").hex(" ", 2).split()
    escaped = b"".join(_BACKSLASHES + f"u(?i:{unit})".encode() for unit in units)
    literal = "".join(f"\\x{byte:02x}" for byte in character.encode()).encode()
    short = [_BACKSLASHES + _SHORT_ESCAPES[character].encode()] if character in _SHORT_ESCAPES else []
    before = _spellings("\r") + b"?" if character == "\n" else b""
    return before + b"(?:" + b"|".join([escaped, *short, literal]) + b")"
