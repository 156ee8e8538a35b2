"""Tells a message's format from the marks that only one provider uses."""

from collections.abc import Iterable

from dreamd_server.formats.json_text import Json
from dreamd_server.formats.reading import Format

_FORMAT_OF_PART = {
    **dict.fromkeys(["image_url", "file"], Format.OPENAI_CHAT),
    **dict.fromkeys(["input_text", "output_text", "input_image", "input_file"], Format.OPENAI_RESPONSES),
    **dict.fromkeys(["tool_use", "tool_result", "redacted_thinking", "server_tool_use"], Format.ANTHROPIC),
}


def telltale(message: Json) -> tuple[Format, str] | None:
    """The format that this message must be in and the mark that shows it, unless it could be in several."""
    role = message.get("role")
    if role in ("tool", "function"):
        return Format.OPENAI_CHAT, f"role `{role}`"
    if message.get("tool_calls") or message.get("function_call"):
        return Format.OPENAI_CHAT, "`tool_calls`"
    if role is None and "type" in message:
        return Format.OPENAI_RESPONSES, "shape of an item without a role"
    content = message.get("content")
    for part in content if isinstance(content, list) else ():
        kind = part.get("type") if isinstance(part, dict) else None
        if isinstance(kind, str) and kind in _FORMAT_OF_PART:
            return _FORMAT_OF_PART[kind], f"`{kind}` part"
        # Mistral signs its thinking too, but that is a list of parts.
        is_thinking = kind == "thinking" and "signature" in part and not isinstance(part.get("thinking"), list)
        if is_thinking or (kind in ("image", "document") and "source" in part):
            return Format.ANTHROPIC, f"`{kind}` part"
    return None


def detect(messages: Iterable[Json]) -> Format:
    """The format of a transcript. Plain chat is the same in all, and counts as OpenAI Chat."""
    return next((mark[0] for mark in map(telltale, messages) if mark), Format.OPENAI_CHAT)
