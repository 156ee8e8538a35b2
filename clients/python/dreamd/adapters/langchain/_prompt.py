"""A context in the graph's own objects, and the stamp that a reply to it carries in the graph's state.

A stamp holds the reply's session and its index in the list. If the reply has signed thinking, it also holds a digest
of all that the model was sent: Anthropic refuses such thinking behind anything else.
"""

from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage

from ..._context import Context
from ..._messages import Json
from ._chat import digest, from_chat

_STAMP = "dreamd"


def stamp_of(message: AnyMessage) -> Mapping[str, Any]:
    stamp: Mapping[str, Any] = message.response_metadata.get(_STAMP, {})
    return stamp


class Line(NamedTuple):
    """One message for the model."""

    message: AnyMessage
    key: str
    sequence: int = 0  # 0 unless it is the graph's own object


def lines_of(context: Context, history: list[AnyMessage], keys: list[str]) -> list[Line]:
    def changed(chat: Json, kind: str, sequence: int) -> Line:
        return Line(from_chat(chat, kind, history[sequence - 1] if sequence else None, history), digest(chat))

    return [
        Line(history[sequence - 1], keys[sequence - 1], sequence)
        if kind == "verbatim"
        else changed(context._parsed.copy_of(index), kind, sequence)
        for index, (sequence, kind) in enumerate(zip(context.sequences, context.kinds, strict=True))
    ]


class Prompt:
    def __init__(self, request: ModelRequest[Any], session_id: str, reply_index: int, lines: list[Line]) -> None:
        self.messages: list[AnyMessage] = []
        self._stamp = {"session": session_id, "index": reply_index}
        tools = [tool if isinstance(tool, dict) else [tool.name, tool.description] for tool in request.tools]
        self._sent = sha256(digest([tools, request.system_message and request.system_message.content]).encode())
        is_untouched = True  # so far, this is the graph's list
        for place, (message, key, sequence) in enumerate(lines, 1):
            is_untouched &= sequence == place
            is_untouched &= self._add_checked(message, key, is_untouched)

    def _add(self, message: AnyMessage, key: str) -> None:
        self.messages.append(message)
        self._sent.update(key.encode())

    def _add_checked(self, message: AnyMessage, key: str, is_untouched: bool) -> bool:
        """False if its thinking had to go."""
        if _has_signed_thinking(message):
            basis = stamp_of(message).get("basis")  # a reply from before dreamd has none
            if not (basis == self._sent.hexdigest() if basis else is_untouched):
                rest = [block for block in message.content if not _is_signed_thinking(block)]
                if rest or getattr(message, "tool_calls", None):
                    self._add(message.model_copy(update={"content": rest}), f"{key} without thinking")
                return False
        self._add(message, key)
        return True

    def stamped(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        if not (response.result and isinstance(reply := response.result[0], AIMessage)):
            return response
        stamp = self._stamp | ({"basis": self._sent.hexdigest()} if _has_signed_thinking(reply) else {})
        reply = reply.model_copy(update={"response_metadata": reply.response_metadata | {_STAMP: stamp}})
        return replace(response, result=[reply, *response.result[1:]])


def _has_signed_thinking(message: AnyMessage) -> bool:
    return isinstance(message.content, list) and any(map(_is_signed_thinking, message.content))


def _is_signed_thinking(block: object) -> bool:
    """In Anthropic's own shape, in Bedrock's, or in LangChain's standard one."""
    match block:
        case {"type": "non_standard", "value": value}:
            return _is_signed_thinking(value)
        case {"type": "redacted_thinking"} | {"type": "thinking", "signature": _}:
            return True
        case {"type": "reasoning", "extras": inner} | {"type": "reasoning_content", "reasoning_content": inner}:
            return isinstance(inner, dict) and ("signature" in inner or "redacted_content" in inner)
    return False
