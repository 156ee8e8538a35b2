"""Writes a provider's messages from the parts of a log that names no provider's shapes."""

from msgspec import Struct

from dreamd_server.formats.json_text import Json, dump
from dreamd_server.formats.parts import Content, gather
from dreamd_server.formats.reading import Format


class Media(Struct):
    type: str  # MIME
    data: str  # in base64


class Thought(Struct):
    text: str
    seal: str = ""  # the provider's signature, or the reasoning itself, encrypted
    is_redacted: bool = False


class ToolCall(Struct):
    id: str
    name: str
    arguments: object


Input = str | Media
Output = str | Thought | ToolCall


def stray_result(content: object) -> str:
    """No provider takes a result without its call, so it is kept as text."""
    text = content if isinstance(content, str) else gather(content, Content()).all_text
    return f"<tool_result>\n{text}\n</tool_result>"


def user_message(format: Format, parts: list[Input]) -> Json:
    """Here and below, the format is Anthropic's or OpenAI Chat."""
    return {"role": "user", "content": _content(format, parts)}


def result_message(format: Format, call_id: str, parts: list[Input], is_error: bool) -> Json:
    if format is not Format.ANTHROPIC:
        return {"role": "tool", "tool_call_id": call_id, "content": _content(format, parts)}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": _content(format, parts)}
    return {"role": "user", "content": [result | {"is_error": True} if is_error else result]}


def reply_message(format: Format, parts: list[Output]) -> Json:
    if format is Format.ANTHROPIC:
        return {"role": "assistant", "content": [block for part in parts if (block := _anthropic_output(part))]}
    thoughts = [part for part in parts if isinstance(part, Thought)]
    fields = {
        "reasoning_content": "\n".join(thought.text for thought in thoughts if thought.text),
        "reasoning_details": [{"type": "reasoning.encrypted", "data": each.seal} for each in thoughts if each.seal],
        "tool_calls": [
            {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": dump(part.arguments)}}
            for part in parts
            if isinstance(part, ToolCall)
        ],
    }
    text = "".join(part for part in parts if isinstance(part, str))
    return {"role": "assistant", "content": text or None} | {key: value for key, value in fields.items() if value}


def _content(format: Format, parts: list[Input]) -> str | list[Json]:
    if format is not Format.ANTHROPIC and all(isinstance(part, str) for part in parts):
        return "\n".join(map(str, parts))
    return [{"type": "text", "text": part} if isinstance(part, str) else _media(format, part) for part in parts if part]


def _media(format: Format, media: Media) -> Json:
    is_image = media.type.startswith("image/")
    if format is Format.ANTHROPIC:
        source = {"type": "base64", "media_type": media.type, "data": media.data}
        return {"type": "image" if is_image else "document", "source": source}
    url = f"data:{media.type};base64,{media.data}"
    return (
        {"type": "image_url", "image_url": {"url": url}} if is_image else {"type": "file", "file": {"file_data": url}}
    )


def _anthropic_output(part: Output) -> Json | None:
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    if isinstance(part, Thought) and part.is_redacted:
        return {"type": "redacted_thinking", "data": part.seal}
    if isinstance(part, Thought) and part.seal:
        return {"type": "thinking", "thinking": part.text, "signature": part.seal}
    text = part if isinstance(part, str) else part.text  # Anthropic refuses thinking that it has not signed
    return {"type": "text", "text": text} if text else None
