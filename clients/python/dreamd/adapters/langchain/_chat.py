"""LangChain's messages as Chat messages, one for one. The model gets the originals, so little has to come back."""

import json
from collections.abc import Collection, Iterator
from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import default_tool_parser

from ..._messages import Json
from ._files import FILE, block_of, bytes_in, file_part

_OWN_ID = "dreamd-"
_ROLES = {"ai": "assistant", "AIMessageChunk": "assistant", "tool": "tool", "system": "system"}
_CHAT_ROLES = ("assistant", "system", "developer")
_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")
_CALL_BLOCKS = ("tool_use", "tool_call", "invalid_tool_call", "function_call", "custom_tool_call")  # also in tool_calls
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
_WRAPPED = "langchain"  # the sidecar refuses another provider's block in a Chat message

_dump = json.JSONEncoder(default=lambda value: f"({type(value).__name__})", skipkeys=True).encode


def digest(value: object, text: str = "") -> str:
    """Long text is quicker to hash beside the value than as JSON inside it."""
    return sha256((_dump(value) + text).encode(errors="surrogatepass")).hexdigest()[:20]


def history_of(messages: list[AnyMessage]) -> Iterator[AnyMessage]:
    """Without dreamd's own messages, should something have written them into the graph's state."""
    return (message for message in messages if not (message.id or "").startswith(_OWN_ID))


def to_chat(message: AnyMessage, to_measure: Collection[int] = ()) -> Json:
    get = message.__dict__.get
    role = get("role") if get("role") in _CHAT_ROLES else _ROLES.get(message.type, "user")
    chat: Json = {"role": role, "content": message.content}
    thoughts = [message.additional_kwargs.get("reasoning_content")]
    if isinstance(message.content, list):
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in message.content]
        thoughts += [_thought(block) for block in blocks if block.get("type") in _REASONING_BLOCKS]
        chat["content"] = [
            _part(b, to_measure) for b in blocks if b.get("type") not in _REASONING_BLOCKS + _CALL_BLOCKS
        ]
    if reasoning := "\n".join(thought for thought in thoughts if thought and isinstance(thought, str)):
        chat["reasoning_content"] = reasoning
    calls = [*(get("tool_calls") or ()), *(call for call in get("invalid_tool_calls") or () if call.get("id"))]
    if calls:
        chat["tool_calls"] = [_call(call) for call in calls]
    if role == "tool":
        chat["tool_call_id"] = get("tool_call_id")
    if message.additional_kwargs.get("type") == "computer_call_output" and isinstance(message.content, str):
        chat["content"] = [{"type": "image_url", "image_url": {"url": message.content}}]  # or it would count as text
    return chat


def _thought(block: Json) -> object:
    inner = block.get("reasoning_content")
    return inner.get("text") if isinstance(inner, dict) else block.get("thinking") or block.get("reasoning")


def _is_text(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and isinstance(block.get("text"), str)


def _part(block: Json, to_measure: Collection[int]) -> Json:
    if _is_text(block):
        return {"type": "text", "text": block["text"]}
    plain = json.loads(_dump(block))  # it may hold bytes or other objects
    return file_part(block, plain, to_measure) or {"type": _WRAPPED, "block": plain}


def is_stored_as(message: AnyMessage, chat: Json) -> bool:
    """Whatever its id, and whatever the sidecar has measured of its files."""

    def essence(chat: Json) -> Json:
        parts = chat.get("content")
        return chat | {"id": None, "content": [p.get("block", p) for p in parts] if isinstance(parts, list) else parts}

    return essence(chat) == essence(to_chat(message))


def _call(call: Json) -> Json:
    arguments = call.get("args")
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str, skipkeys=True)
    return {
        "id": call["id"] or "",
        "type": "function",
        "function": {"name": call["name"] or "", "arguments": arguments},
    }


def from_chat(chat: Json, kind: str, original: AnyMessage | None, history: list[AnyMessage]) -> AnyMessage:
    """A message that the sidecar made, shortened or redacted."""
    content: Any = chat["content"]
    if isinstance(content, list):  # carried media, or a memory merged into the user's blocks
        content = [block_of(part, history) if part["type"] in (_WRAPPED, FILE) else part for part in content]
    if original and kind == "redacted":
        return _redacted(chat, content, original)
    if chat["role"] == "tool":
        if original:
            return original.model_copy(update={"content": _as_output_of(original, content)})
        call_id = chat["tool_call_id"]
        return ToolMessage(content, tool_call_id=call_id, status="error", id=f"{_OWN_ID}{kind}-{call_id}")
    if original and kind == "shortened":
        return original.model_copy(update={"content": _with_texts_of(content, original.content)})
    make = SystemMessage if chat["role"] == "system" else HumanMessage
    return make(content, id=f"{_OWN_ID}{kind}")


def _redacted(chat: Json, content: Any, original: AnyMessage) -> AnyMessage:
    """Any block of the original may hold the text, so only those are taken that the sidecar still has whole."""
    if isinstance(content, list):
        content = _own_blocks(content, original.content)
    if chat["role"] == "tool":
        is_screen = original.additional_kwargs.get("type") == "computer_call_output"
        output = _as_output_of(original, content) if is_screen or isinstance(content, str) else content
        return original.model_copy(update={"content": output, "tool_call_id": chat["tool_call_id"]})
    if chat["role"] != "assistant":
        return original.model_copy(update={"content": content})
    calls, invalid_calls = default_tool_parser(chat.get("tool_calls", []))
    # Providers' raw copies of the calls are in there. Private keys hold only ids and signatures.
    extras = {name: value for name, value in original.additional_kwargs.items() if name.startswith("__")}
    if "reasoning_content" in original.additional_kwargs:
        extras["reasoning_content"] = chat.get("reasoning_content", "")
    return AIMessage(content, tool_calls=calls, invalid_tool_calls=invalid_calls, additional_kwargs=extras)


def _with_texts_of(clipped: Any, blocks: Any) -> Any:
    """The user's own blocks, which may hold bytes or cache marks, wherever the sidecar has not changed them."""
    if isinstance(clipped, str):
        return clipped
    parts = _own_blocks(clipped, blocks)
    if len(parts) != len(blocks):  # many text blocks were made one, or files share a stub
        return parts
    return [block | part if _is_text(block) else part for part, block in zip(parts, blocks, strict=True)]


def _own_blocks(parts: list[Any], blocks: Any) -> list[Any]:
    """The blocks in place of the parts that equal them as JSON. A part with raw bytes is the graph's own already."""
    own = {_dump(block): block for block in blocks} if isinstance(blocks, list) else {}
    return [part if bytes_in(part) else own.get(_dump(part), part) for part in parts]


def _as_output_of(original: AnyMessage, text: str) -> Any:
    """LangChain tells the provider an output's item type by its blocks, and plain text would make it a function's."""
    if original.additional_kwargs.get("type") == "computer_call_output":
        return _BLANK_SCREEN
    blocks: list[Any] = original.content if isinstance(original.content, list) else []
    for block in blocks:
        match block:
            case {"type": "custom_tool_call_output"}:
                return [block | {"output": text}]
            case {"type": "non_standard", "value": {"type": "custom_tool_call_output"}}:
                return [block | {"value": block["value"] | {"output": text}}]
            case {"type": "non_standard", "value": {"type": "computer_call_output"}}:
                screen = {"type": "input_image", "image_url": _BLANK_SCREEN}
                return [block | {"value": block["value"] | {"output": screen}}]
    return text
