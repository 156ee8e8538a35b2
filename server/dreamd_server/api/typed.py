"""Typed messages to and from Chat JSON, so that nothing past the API knows them."""

from contextlib import suppress

from dreamd._messages import typed_as_chat
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.formats import dump, parse


def is_typed(message: pb.Message) -> bool:
    return bool(message.role or message.content or message.tool_calls or message.tool_call_id)


def to_json(message: pb.Message) -> str:
    return dump(typed_as_chat(message))


def from_json(json: str) -> pb.Message:
    """Typed if that loses nothing."""
    chat = parse(json)
    with suppress(KeyError, TypeError, ValueError):
        calls = [pb.ToolCall(id=call["id"], **call["function"]) for call in chat.get("tool_calls", ())]
        message = pb.Message(
            role=chat["role"], content=chat["content"], tool_calls=calls, tool_call_id=chat.get("tool_call_id")
        )
        if typed_as_chat(message) == chat:
            return message
    return pb.Message(json=json)
