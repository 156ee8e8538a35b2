"""Messages to and from the wire. The standard library's JSON keeps big integers, key order and lone surrogates."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._errors import InvalidInput
from ._request_shape import request_shape
from .v1 import memory_pb2 as pb

Json = dict[str, Any]


def _plain(value: Any) -> Json:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return request_shape(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=_plain).encode


def sendable(text: str) -> str:
    """Protobuf refuses half a surrogate pair. Python's escape for one is also JSON's."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def encode(messages: Iterable[object], first_number: int = 1, pin: str = "") -> list[pb.Message]:
    encoded = []
    for number, message in enumerate(messages, first_number):
        try:
            text = _dump(message)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"message {number} cannot be written as JSON: {error}") from None
        if text[0] != "{":
            hint = "pass several as append(*messages)" if text[0] == "[" else "it must be a dict or an SDK object"
            raise InvalidInput(f"message {number} is a {type(message).__name__}; {hint}")
        encoded.append(pb.Message(json=sendable(text), pin=pin))
    return encoded


def decode(message: pb.Message) -> Json:
    if text := message.json:
        parsed: Json = json.loads(text)
        return parsed
    return typed_as_chat(message)  # a session that was opened with typed messages answers with them


def decode_all(messages: Sequence[pb.Message]) -> list[Json]:
    texts = [message.json for message in messages]
    parsed: list[Json] = json.loads(f"[{','.join(texts)}]") if all(texts) else [decode(message) for message in messages]
    return parsed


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
