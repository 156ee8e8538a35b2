"""Messages to and from the wire. The standard library's JSON keeps big integers, key order and lone surrogates."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import InvalidInput
from ._streamed import whole
from .v1 import memory_pb2 as pb

Json = dict[str, Any]


def dump(value: object, name: str) -> tuple[str, bool]:
    """Its JSON text, and whether any of it is an SDK's object."""
    objects = []

    def plain(part: Any) -> Any:
        if isinstance(part, Mapping):
            return dict(part)
        if not hasattr(part, "model_dump"):
            raise TypeError(f"it holds a {type(part).__name__}")
        objects.append(part)
        is_pydantic_2 = hasattr(type(part), "model_fields")  # which warns of the values that an SDK left unchecked
        return part.model_dump(mode="json", by_alias=True, warnings=not is_pydantic_2)

    try:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} cannot be written as JSON: {error}") from None
    return sendable(text), bool(objects)


def sendable(text: str) -> str:
    """Protobuf refuses half a surrogate pair. Python's escape for one is also JSON's."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def encode(messages: Iterable[object], first_number: int = 1, pin: str = "") -> list[pb.Message]:
    encoded = []
    for number, message in enumerate(messages, first_number):
        name = f"message {number}"
        given = whole(message, name)
        text, has_objects = dump(given, name)
        if text[0] != "{":
            hint = "pass several as append(*messages)" if text[0] == "[" else "it must be a dict or an SDK object"
            raise InvalidInput(f"{name} is a {type(message).__name__}; {hint}")
        encoded.append(pb.Message(json=text, pin=pin, is_response=has_objects or _is_whole_response(given)))
    return encoded


def _is_whole_response(given: Any) -> bool:
    """Or a provider's error, which the sidecar then names. No provider takes these shapes as a message."""
    if "role" in given:  # only Anthropic's response has one
        return "usage" in given and "model" in given and given.get("type") == "message"
    return given.get("type") in (None, "error") and ("choices" in given or "output" in given or "error" in given)


def decode(message: pb.Message) -> Json:
    # A session that was opened with typed messages answers with them.
    return json.loads(text) if (text := message.json) else typed_as_chat(message)


def typed_as_chat(message: pb.Message) -> Json:
    chat: Json = {"role": message.role, "content": message.content}
    if message.tool_calls:
        chat["content"] = message.content or None
        chat["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    if message.tool_call_id:
        chat["tool_call_id"] = message.tool_call_id
    return chat
