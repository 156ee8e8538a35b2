"""When two messages are the same one: harnesses send each again with every call, and not always as the same JSON."""

import json
import re
from hashlib import sha256
from typing import Any

from dreamd_server.formats.cache_markers import without_markers
from dreamd_server.formats.json_text import Json, parse
from dreamd_server.formats.media import WITHHELD, without_measures
from dreamd_server.formats.reading import Reading

_TEXT_TYPES = ("text", "input_text")
_SEAL_KEYS = ("signature", "encrypted_content")
# Too long to guess, unlike the `call_1` or `functions.read:0` of some servers.
_RANDOM = re.compile(r"(?=[A-Za-z+/]{0,40}\d)[A-Za-z0-9+/]{16}|[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}")
_OPENING_CHARS = 200

_canonical = json.JSONEncoder(sort_keys=True, check_circular=False, separators=(",", ":")).encode


def content_key(message: Json) -> str:
    """For a message without cache markers. Key order, null fields, and one text block for a string do not count."""
    return sha256(_canonical(_plain(message)).encode()).hexdigest()[:32]


def key_of_json(text: str) -> str:
    message = without_markers(parse(text))
    return content_key(without_measures(message) if WITHHELD in text else message)


def reply_mark(message: Json, reading: Reading) -> tuple[bytes, bool]:
    """A hash that a reply shares with a harness's copy of it, and whether it holds something random."""
    content = message.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    seals = [holder[key] for holder in (message, *blocks) for key in _SEAL_KEYS if holder.get(key)]
    given: list[object] = [*(call.id for call in reading.calls)] or seals or [message.get("id")]
    is_random = any(isinstance(value, str) and _RANDOM.search(value[:_OPENING_CHARS]) for value in given)
    calls = [(call.name, _parsed(call.arguments)) for call in reading.calls]
    identity = [given if is_random else [], reading.text.strip(), calls]
    return sha256(_canonical(identity).encode()).digest()[:16], is_random


def _plain(holder: Json) -> Json:
    plain = {key: value for key, value in holder.items() if value is not None}
    match plain.get("content"):
        case [{"type": kind, "text": str(text)} as block] if kind in _TEXT_TYPES and len(_plain(block)) == 2:
            plain["content"] = text
        case list(blocks):
            plain["content"] = [_plain(block) if isinstance(block, dict) else block for block in blocks]
    return plain


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
