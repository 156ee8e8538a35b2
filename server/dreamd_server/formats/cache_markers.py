"""The marks with which a caller says where a provider should cache a prompt.

They are looked for only where providers read them, since a tool's input may have a key of the same name.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from dreamd_server.formats.json_text import Json

LIMITED_KEY = "cache_control"  # OpenAI takes any number of its own
KEYS = (LIMITED_KEY, "prompt_cache_breakpoint")
MOST = 4
# What leads from a message to its blocks, and from a block to those inside it. None holds the user's own data.
_NESTING = ("content", "output", "source", "tool_calls", "tool_references", "tool_changes")
_TAKES_NONE = ("thinking", "redacted_thinking", "refusal", "fallback", "mcp_tool_listing")


class Marker(NamedTuple):
    key: str
    value: Any


def markers(message: Json) -> list[Marker]:
    """In the order of the prefixes that they end: those inside a block come before the block's own."""
    found: list[Marker] = []

    def noted(marker: Marker) -> Marker:
        if marker.value is not None:
            found.append(marker)
        return marker

    _changed(message, noted)
    return found


def without_markers(message: Json) -> Json:
    """The same object if it has none."""
    return with_markers_changed(message, lambda marker: None)


def with_markers_changed(message: Json, change: Callable[[Marker], Marker | None]) -> Json:
    """Calls `change` with each, in order; None removes it. A null one always goes. The same object if none changes."""
    changed: Json = _changed(message, lambda marker: None if marker.value is None else change(marker))
    return changed


def with_marker(message: Json, marker: Marker, text_part_type: str = "text") -> Json:
    """With the marker on its last block that can take one. The same object if none can.

    Content that is a string becomes one text part, of the format's type.
    """
    key = "output" if message.get("type") in ("function_call_output", "custom_tool_call_output") else "content"
    blocks = message.get(key)
    if isinstance(blocks, str):
        blocks = [{"type": text_part_type, "text": blocks}]
    is_responses_reply = text_part_type != "text" and message.get("role", "assistant") == "assistant"
    if not isinstance(blocks, list) or (is_responses_reply and key == "content"):  # only input parts take one there
        return message
    for at in reversed(range(len(blocks))):
        if _takes_one(blocks[at]):
            return message | {key: [*blocks[:at], blocks[at] | {marker.key: marker.value}, *blocks[at + 1 :]]}
    return message


def in_accepted_order(given: list[Marker]) -> list[Marker]:
    """No marker may outlive an earlier one, so such a one gets the short lifetime, which also costs less."""
    accepted, is_short = [], False
    for marker in given:
        lasts_long = isinstance(marker.value, dict) and marker.value.get("ttl") == "1h"
        accepted.append(Marker(marker.key, marker.value | {"ttl": "5m"}) if lasts_long and is_short else marker)
        is_short |= not lasts_long
    return accepted


def _takes_one(block: object) -> bool:
    if not isinstance(block, dict) or block.get("type") in _TAKES_NONE:
        return False
    return not isinstance(text := block.get("text"), str) or bool(text.strip())


def _changed(value: Any, change: Callable[[Marker], Marker | None]) -> Any:
    if isinstance(value, list):
        items = [_changed(item, change) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not isinstance(value, dict):
        return value
    changed = value
    for key in _NESTING:
        inner = value.get(key)
        holds_blocks = isinstance(inner, (list, dict)) and (key != "output" or _is_parts(inner))
        if holds_blocks and (new := _changed(inner, change)) is not inner:
            changed = changed | {key: new}
    for key in KEYS:
        if key in value and (kept := change(marker := Marker(key, value[key]))) != marker:
            changed = changed | {key: kept.value} if kept else {k: item for k, item in changed.items() if k != key}
    return changed


def _is_parts(output: object) -> bool:
    """Some frameworks put a tool's own JSON there."""
    parts = output if isinstance(output, list) else [output]
    kinds = [part.get("type") if isinstance(part, dict) else None for part in parts]
    return all(isinstance(kind, str) and kind.startswith(("input_", "computer_", "video_")) for kind in kinds)
