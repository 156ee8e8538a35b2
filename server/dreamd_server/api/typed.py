"""Typed messages to and from Chat JSON, so that nothing past the API knows them."""

from contextlib import suppress

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.formats import Json, dump, parse


def is_typed(message: pb.Message) -> bool:
    return bool(message.role or message.content or message.tool_calls or message.tool_call_id)


def _as_chat(message: pb.Message) -> Json:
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


def to_json(message: pb.Message) -> str:
    return dump(_as_chat(message))


def from_json(json: str) -> pb.Message:
    """Typed if that loses nothing."""
    chat = parse(json)
    with suppress(KeyError, TypeError, ValueError):
        calls = [pb.ToolCall(id=call["id"], **call["function"]) for call in chat.get("tool_calls", ())]
        message = pb.Message(
            role=chat["role"], content=chat["content"], tool_calls=calls, tool_call_id=chat.get("tool_call_id")
        )
        if _as_chat(message) == chat:
            return message
    return pb.Message(json=json)
