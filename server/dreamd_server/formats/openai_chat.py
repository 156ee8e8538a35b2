"""OpenAI Chat Completions messages."""

from collections.abc import Mapping, Sequence

from dreamd_server.errors import InvalidInput
from dreamd_server.formats.dialect import Dialect
from dreamd_server.formats.json_text import Json
from dreamd_server.formats.parts import as_text, blocks_of, nested, objects, read_parts, role_of, string
from dreamd_server.formats.reading import Call, Format, Reading, Result, Role

_LEGACY = "function"  # the old `function_call`, which has no id and is answered by name


def _read_call(call: Json) -> Call:
    if call.get("type") == "custom":
        custom = nested(call, "custom")
        return Call(string(call, "id"), string(custom, "name"), as_text(custom.get("input")))
    if call.get("type") not in (None, "function"):
        return Call(string(call, "id"), as_text(call["type"]), as_text(call))
    function = nested(call, "function")
    return Call(string(call, "id"), string(function, "name"), as_text(function.get("arguments")))


def _is_blank(message: Json) -> bool:
    return message.get("content") in (None, []) and not any(
        message.get(key) for key in ("tool_calls", "function_call", "refusal", "audio")
    )


class OpenAIChat(Dialect):
    format = Format.OPENAI_CHAT

    def _read(self, message: Json) -> Reading:
        content = read_parts(blocks_of(message))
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
        reading.media += bool(message.get("audio"))
        reading.thinking = as_text(message.get("reasoning_content") or message.get("reasoning"))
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
