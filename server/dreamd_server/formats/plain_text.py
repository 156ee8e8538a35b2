"""A message of any format as `key: value` lines, with its text unescaped and without media or signatures."""

import json
from collections.abc import Iterator
from typing import Any

from dreamd_server.formats.json_text import Json
from dreamd_server.formats.parts import DATA_URL

_OPAQUE_KEYS = frozenset(
    {"signature", "thought_signature", "encrypted_content", "encrypted_index", "encrypted_stdout", "base64"}
)
_OPAQUE_TYPES = ("base64", "redacted_thinking", "image_generation_call")
_PAYLOADS = ("data", "result")
_UNLABELLED_KEYS = frozenset({"content", "text", "output"})


def plain_text(message: Json) -> str:
    return "\n".join(_lines(message))


def _lines(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        block: Json = value
        is_opaque = block.get("type") in _OPAQUE_TYPES or key == "input_audio"
        for name, child in block.items():
            if name == "input" and not isinstance(child, str):
                yield f"input: {json.dumps(child, ensure_ascii=False)}"
            elif not (name in _OPAQUE_KEYS or (is_opaque and name in _PAYLOADS) or (name, child) == ("type", "text")):
                yield from _lines(child, name)
    elif isinstance(value, list):
        for child in value:
            yield from _lines(child, key)
    elif isinstance(value, str) and key in _UNLABELLED_KEYS:
        yield value
    elif isinstance(value, str) and DATA_URL.match(value):
        yield f"{key}: (media)"
    elif value is not None:
        yield f"{key}: {value}"
