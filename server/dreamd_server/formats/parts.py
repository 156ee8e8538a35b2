"""Reading the pieces that all providers' messages share, with an error that names what is wrong."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from dreamd_server.errors import InvalidInput
from dreamd_server.formats import blank_image
from dreamd_server.formats.cache_markers import KEYS as _CACHE_MARKERS
from dreamd_server.formats.json_text import Json, dump
from dreamd_server.formats.reading import Format, MediaPart, Role

_ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_MEDIA_WORDS = ("image", "audio", "video", "file", "screenshot", "base64")
DATA_URL = re.compile(r"data:[\w/+.=;-]{0,200};base64,")
_UNLABELLED_KEYS = {"text", "content", "output", "stdout", "stderr"}
_SEALED_KEYS = {"encrypted_content", "encrypted_stdout"}
_OPAQUE_KEYS = {"type", "id", "call_id", "status", "signature", "encrypted_index", "fingerprint"}
_OPAQUE_KEYS |= {*_SEALED_KEYS, *_CACHE_MARKERS}


class ForeignShape(InvalidInput):
    """A message that belongs to another format."""

    def __init__(self, format: Format, mark: str) -> None:
        super().__init__(f"has the {format.name} format's {mark}")
        self.format = format


class Content(Struct):
    texts: list[str] = []
    attached: list[str] = []
    media: list[MediaPart] = []
    sealed_chars: int = 0

    @property
    def all_text(self) -> str:
        return "\n".join(self.texts + self.attached)


def role_of(message: Json) -> Role:
    if "role" not in message and ("choices" in message or "output" in message):
        raise InvalidInput("is a provider's whole response; give its message or items, or set `is_response` on it")
    role = string(message, "role")
    if role not in _ROLES:
        raise InvalidInput(f"has the unknown role {role[:20]!r}")
    return _ROLES[role]


def string(holder: Json, key: str) -> str:
    value = holder.get(key)
    if not isinstance(value, str):
        raise InvalidInput(f"needs a string for `{key}`")
    return value


def nested(holder: Json, key: str) -> Json:
    value = holder.get(key)
    if not isinstance(value, dict):
        raise InvalidInput(f"needs an object for `{key}`")
    return value


def objects(holder: Json, key: str) -> list[Json]:
    value = holder.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InvalidInput(f"needs a list of objects for `{key}`")
    return value


def type_of(part: Json) -> str:
    return "" if part.get("type") is None else string(part, "type")


def as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else dump(value)


def blocks_of(holder: Json) -> list[Json]:
    """Its content, which is text or a list of parts, as a list of parts."""
    value = holder.get("content")
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    if value is not None and not isinstance(value, list):
        raise InvalidInput("needs a string or a list for `content`")
    return objects(holder, "content")


def read_parts(parts: list[Json]) -> Content:
    content = Content()
    for part in parts:
        if key := _TEXT_KEYS.get(type_of(part)):
            content.texts.append(string(part, key))
        else:
            gather(part, content)
    return content


def gather(value: Any, into: Content, label: str = "") -> Content:
    """Collects the readable text and the media of a part whose shape we need not know."""
    match value:
        case None | "" | []:
            pass
        case list():
            gather(label, into)
            for item in value:
                gather(item, into)
        case {"type": "json", "json": data}:
            into.attached.append(as_text(data))
        case {"type": "document", "source": {"type": "url" | "base64" | "file"}}:
            into.media.append(value)
            gather({key: value.get(key) for key in ("title", "context")}, into)
        case {"type": "computer_screenshot", "image_url": url} if text := blank_image.text_in(url):
            into.attached.append(text)
        case {"type": str(kind)} if is_media(kind):
            into.media.append(value)
        case dict():
            for key, item in value.items():
                if key not in _OPAQUE_KEYS:
                    gather(item, into, "" if key in _UNLABELLED_KEYS else f"{key}: ")
                elif key in _SEALED_KEYS:
                    into.sealed_chars += len(as_text(item))
        case str() if DATA_URL.match(value):
            into.media.append(value)
        case _:
            into.attached.append(label + as_text(value))
    return into


def with_texts(message: Json, change: Callable[[str], str]) -> Json:
    """Changes each text of its content, also inside documents, but none in results or media."""

    def changed(value: Any) -> Any:
        match value:
            case list():
                return [changed(item) for item in value]
            case {"type": str(kind)} if kind == "tool_result" or is_media(kind):
                return value
            case dict():
                return {key: item if key in _OPAQUE_KEYS else changed(item) for key, item in value.items()}
            case str():
                return value if DATA_URL.match(value) else change(value)
        return value

    def changed_part(part: Json) -> Json:
        key = _TEXT_KEYS.get(type_of(part))
        return part | {key: change(part[key])} if key else changed(part)

    content = message["content"]
    return message | {"content": change(content) if isinstance(content, str) else list(map(changed_part, content))}


def texts_of(message: Json) -> list[str]:
    """Those that `with_texts` would change."""
    texts: list[str] = []

    def noted(text: str) -> str:
        texts.append(text)
        return text

    with_texts(message, noted)
    return texts


def with_text_joined(message: Json) -> Json:
    """With all of its text parts in the place of the first."""
    parts = blocks_of(message)
    texts = [part for part in parts if type_of(part) in ("text", "input_text")]
    if len(texts) < 2:
        return message
    others = [part for part in parts if type_of(part) not in ("text", "input_text")]
    others.insert(parts.index(texts[0]), texts[-1] | {"text": "\n".join(part["text"] for part in texts)})
    return message | {"content": others}


def file_names(message: Json) -> list[str]:
    content = message.get("content")
    parts = [part.get("file", part) for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    names = (part.get("filename") or part.get("title") for part in parts if isinstance(part, dict))
    return [name for name in names if isinstance(name, str)]


def is_media(kind: str) -> bool:
    return kind.endswith(_MEDIA_WORDS) or kind.startswith(("image_", "audio_", "video_url"))
