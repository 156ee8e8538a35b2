"""Images, audio and files: what a part holds, and the message without it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import Struct

from dreamd_server.formats import blank_image, cache_markers
from dreamd_server.formats.json_text import Json
from dreamd_server.formats.parts import DATA_URL
from dreamd_server.formats.reading import MediaPart

WITHHELD, TO_MEASURE = "attached_file", "to_measure"  # the type of a part that stands for a file, and its data's key
_MOST_STATED = 10**10

_DATA_KEYS = ("data", "file_data", "base64", "result", "blob", TO_MEASURE)
_TYPE_KEYS = ("media_type", "mime_type", "mimeType", "mediaType")
_FAMILIES = {"image": "image", "screenshot": "image", "audio": "audio", "video": "video"}


class Payload(Struct, frozen=True):
    family: str  # image, audio, video, text, or else file
    text: str = ""  # the very string in the message; empty if the provider fetches the data
    start: int = 0  # of the base64 in it
    is_low_detail: bool = False
    # Of a file that stays with the caller, as far as they are known.
    stated_bytes: int = 0
    stated_tokens: int = 0

    @property
    def file_bytes(self) -> int:
        return self.stated_bytes or (len(self.text) - self.start) * 3 // 4

    @property
    def request_bytes(self) -> int:
        return self.stated_bytes * 4 // 3 or len(self.text)


def payload(part: MediaPart) -> Payload:
    text, start, media_type = "", 0, ""
    for key, value in _strings(part):
        prefix = DATA_URL.match(value)
        if key in _TYPE_KEYS:
            media_type = media_type or value
        elif (prefix or key in _DATA_KEYS) and len(value) > len(text):
            text, start = value, prefix.end() if prefix else 0
    family = (text[len("data:") : start] or media_type).partition("/")[0]
    if family not in ("image", "audio", "video", "text"):
        kind = str(part.get("type")) if isinstance(part, dict) else ""
        family = next((found for word, found in _FAMILIES.items() if word in kind), "file")
    is_low_detail = ("detail", "low") in _strings(part)
    return Payload(family, text, start, is_low_detail, _stated(part, "bytes"), _stated(part, "tokens"))


def _stated(part: MediaPart, key: str) -> int:
    figure = part.get(key) if isinstance(part, dict) and part.get("type") == WITHHELD else None
    return min(max(figure, 0), _MOST_STATED) if isinstance(figure, int) else 0


def without_data(message: Json, parts: Iterable[MediaPart]) -> Json:
    """Reads as the message does, but those of its parts are empty. No provider would take it."""
    emptied = {id(found.text): found.text[: found.start] for found in map(payload, parts) if found.text}
    changed: Json = _replaced(message, lambda value, _: emptied.get(id(value)))
    return changed


def without_measures(message: Json) -> Json:
    """The same for a message whose files stay with the caller, before and after they are measured."""

    def bare(part: Any, _: bool) -> Json | None:
        if not isinstance(part, dict) or part.get("type") != WITHHELD:
            return None
        return {key: value for key, value in part.items() if key not in (TO_MEASURE, "bytes", "tokens")}

    changed: Json = _replaced(message, bare)
    return changed


def with_stubs(message: Json, parts: Iterable[MediaPart], text: str, text_part_type: str) -> tuple[Json, int]:
    """The message with the text in place of those of its parts, and how often it has the text.

    Neighbours share one. Where only an image may stand, that is a blank one.
    """
    wanted, stub, made = set(map(id, parts)), {"type": text_part_type, "text": text}, 0
    takes_text_parts = "role" in message or str(message.get("type")).endswith("_output")

    def stand_in(part: Any, is_in_list: bool) -> Any:
        nonlocal made
        if id(part) not in wanted:
            return None
        made += 1
        if isinstance(part, str):
            return text
        if part.get("type") == "document":  # citations count the documents
            return part | {"source": {"type": "text", "media_type": "text/plain", "data": text}}
        if part.get("type") == "computer_screenshot" and not is_in_list:
            return blank_screen(text)
        if (found := payload(part)).family == "image" and found.text and not (is_in_list and takes_text_parts):
            blank = (blank_image.DATA_URL_START if found.start else "") + blank_image.saying(text)
            return _replaced(part, lambda value, _: blank if value is found.text else None)
        marker = {key: part[key] for key in cache_markers.KEYS if key in part}
        return stub | marker if marker else stub

    def without_repeats(items: list[Any]) -> list[Any]:
        nonlocal made
        kept = [item for at, item in enumerate(items) if not (at and item is stub and items[at - 1] is stub)]
        made -= len(items) - len(kept)
        return kept

    return _replaced(message, stand_in, without_repeats), made


def blank_screen(text: str) -> Json:
    return {"type": "computer_screenshot", "image_url": blank_image.DATA_URL_START + blank_image.saying(text)}


def _strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, child in value.items():
            yield from _strings(child, name)


def _replaced(
    message: Any, stand_in: Callable[[Any, bool], Any], tidy: Callable[[list[Any]], list[Any]] = lambda items: items
) -> Any:
    """`stand_in` is given each value and whether it is in a list, and returns None to look inside it."""

    def visit(value: Any, is_in_list: bool) -> Any:
        if (other := stand_in(value, is_in_list)) is not None:
            return other
        if isinstance(value, dict):
            return {key: visit(child, False) for key, child in value.items()}
        return tidy([visit(item, True) for item in value]) if isinstance(value, list) else value

    return visit(message, False)
