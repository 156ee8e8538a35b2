"""OpenAI Chat Completions messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from dreamd_server.errors import InvalidInput
from dreamd_server.formats.dialect import Dialect
from dreamd_server.formats.json_text import Json
from dreamd_server.formats.parts import (
    Content,
    as_text,
    blocks_of,
    gather,
    nested,
    objects,
    read_parts,
    role_of,
    string,
)
from dreamd_server.formats.reading import Call, Format, Reading, Result, Role

_LEGACY = "function"  # the old `function_call`, which has no id and is answered by name
_ABOUT_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_OF_GATEWAYS = ("provider_specific_fields", "extra_content")  # they hold Gemini's signatures, or copies of the above
_MAY_HOLD_REASONING = frozenset(_ABOUT_REASONING + _OF_GATEWAYS)
_HIDDEN_KEYS = ("signature", "data", "encrypted_content", "thought_signature", "thought_signatures")


def _read_call(call: Json) -> Call:
    if call.get("type") == "custom":
        custom = nested(call, "custom")
        return Call(string(call, "id"), string(custom, "name"), as_text(custom.get("input")))
    if call.get("type") not in (None, "function"):
        return Call(string(call, "id"), as_text(call["type"]), as_text(call))
    function = nested(call, "function")
    return Call(string(call, "id"), string(function, "name"), as_text(function.get("arguments")))


def _is_blank(message: Json) -> bool:
    """Kimi also refuses a reply of no text, as a model gives when its thinking uses up the tokens."""
    is_empty = message.get("content") in (None, [])
    if message["role"] == "assistant":
        is_empty = all(part.get("type") == "text" and not part["text"].strip() for part in blocks_of(message))
    return is_empty and not any(message.get(k) for k in ("tool_calls", "function_call", "refusal", "audio", "images"))


def _listed(message: Json, key: str) -> list[Json]:
    """Gateways differ, so nothing is refused here."""
    value = message.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _hidden_chars(value: Any, key: str = "") -> int:
    if isinstance(value, dict):
        return sum(_hidden_chars(child, name) for name, child in value.items())
    if isinstance(value, list):
        return sum(_hidden_chars(item, key) for item in value)
    return len(value) if isinstance(value, str) and key in _HIDDEN_KEYS else 0


def _read_reasoning(message: Json, thoughts: list[Json], reading: Reading) -> None:
    """A gateway may give the same reasoning in several fields, and the provider reads only one."""
    holders = (message, *objects(message, "tool_calls"))
    if not thoughts and all(map(_MAY_HOLD_REASONING.isdisjoint, holders)):
        return
    blocks, details = _listed(message, "thinking_blocks"), _listed(message, "reasoning_details")
    versions = [
        as_text(message.get("reasoning_content") or message.get("reasoning")),
        "\n".join(as_text(block.get("thinking")) for block in blocks),
        "\n".join(as_text(detail.get("text") or detail.get("summary")) for detail in details),
        gather([thought.get("thinking") for thought in thoughts], Content()).all_text,
    ]
    reading.thinking = max(versions, key=len)
    extras = [[holder.get(key) for holder in holders] for key in _OF_GATEWAYS]
    reading.hidden_reasoning_chars = max(map(_hidden_chars, (blocks, details, thoughts, *extras)))
    reading.has_bound_thinking = bool(blocks) or any(as_text(d.get("format")).startswith("anthropic") for d in details)


class OpenAIChat(Dialect):
    format = Format.OPENAI_CHAT

    def _read(self, message: Json) -> Reading:
        parts = blocks_of(message)
        thoughts = [part for part in parts if part.get("type") == "thinking" and message.get("role") == "assistant"]
        content = read_parts([part for part in parts if part.get("type") != "thinking"] if thoughts else parts)
        if message.get("role") in ("tool", _LEGACY):
            call_id = string(message, "tool_call_id" if message["role"] == "tool" else "name")
            is_null = message["role"] == "tool" and message.get("content") in (None, [])
            return Reading(
                role=Role.TOOL, results=[Result(call_id, content.all_text, content.media)], needs_repair=is_null
            )

        reading = Reading(
            role=role_of(message), texts=content.texts, attached="\n".join(content.attached), media=content.media
        )
        reading.name = as_text(message.get("name"))
        if reading.role is not Role.ASSISTANT:
            if message.get("content") is None:
                raise InvalidInput("needs a string or a list for `content`")
            if message.get("tool_calls") or message.get("function_call"):
                raise InvalidInput("has calls, which only the assistant can make")
            reading.needs_repair = _is_blank(message)
            return reading

        reading.calls = [_read_call(call) for call in objects(message, "tool_calls")]
        if message.get("function_call"):
            function = nested(message, "function_call")
            name = string(function, "name")
            reading.calls.append(Call(name, name, as_text(function.get("arguments")), _LEGACY))
        if message.get("refusal"):
            reading.texts.append(as_text(message["refusal"]))
        if message.get("audio"):
            reading.media.append({"type": "audio"})  # the provider has it, by its id
        _read_reasoning(message, thoughts, reading)
        reading.needs_repair = message.get("tool_calls") == [] or _is_blank(message)
        return reading

    def fillers(self, calls: Sequence[tuple[str, str]], text: str) -> list[Json]:
        return [
            {"role": _LEGACY, "name": id, "content": text}
            if kind == _LEGACY
            else {"role": "tool", "tool_call_id": id, "content": text}
            for id, kind in calls
        ]

    def tool_definition(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    def with_outputs(self, message: Json, outputs: Mapping[int, str]) -> Json:
        return message | {"content": outputs[0]}

    def repaired(self, message: Json) -> Json | None:
        if message["role"] == "tool":
            return message | {"content": message.get("content") or ""}
        if _is_blank(message):
            return None
        return {key: value for key, value in message.items() if key != "tool_calls" or value}

    def without_thinking(self, message: Json) -> Json | None:
        def without(holder: Json) -> Json:
            return {key: value for key, value in holder.items() if key not in _ABOUT_REASONING}

        copies = {key: without(message[key]) for key in _OF_GATEWAYS if isinstance(message.get(key), dict)}
        return without(message) | copies
