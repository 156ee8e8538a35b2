"""What providers refuse in a request, and how large it is. Nothing here comes from the server."""

import json
from functools import lru_cache

import tiktoken

_TEXT_KEYS = ("content", "text", "thinking", "reasoning_content", "output", "arguments", "summary", "tool_calls")
_AFTER_REASONING = ("function_call", "tool_search_call", "reasoning")


def blocks(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _chat_objections(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield f"result {message['tool_call_id']} follows no call"
                return
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [call["id"] for call in message.get("tool_calls", ())]
        if message.get("tool_calls") == [] or not (waiting or blocks(message)):
            yield "a message or its list of calls is empty"
    if waiting:
        yield f"call {waiting[0]} has no result"


def _responses_objections(items):
    waiting = []
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        if item.get("execution") == "server":
            continue
        if item.get("type") in ("function_call", "tool_search_call"):
            waiting.append(item["call_id"])
        elif item.get("type") in ("function_call_output", "tool_search_output"):
            if item["call_id"] not in waiting:
                yield f"result {item['call_id']} follows no call"
                return
            waiting.remove(item["call_id"])
        elif item.get("type") == "reasoning":
            if following.get("role") != "assistant" and following.get("type") not in _AFTER_REASONING:
                yield "a reasoning item lacks the item that follows it"
        elif waiting and item.get("role") != "assistant":
            break
    if waiting:
        yield f"call {waiting[0]} has no result"


def _anthropic_objections(messages):
    if messages[0]["role"] != "user":
        yield "the first message is not the user's"
    roles = [message["role"] for message in messages]
    for before, role, after in zip(roles, roles[1:], [*roles[2:], "assistant"], strict=False):
        if role == "system" and (before, after) != ("user", "assistant"):
            yield "a system message is not between the user and the model"
    waiting, searching = [], set()
    for message in messages:
        if not blocks(message):
            yield "a message is empty"
        if waiting and message["role"] != "user":
            break
        for block in blocks(message):
            kind = block["type"]
            if kind == "tool_result":
                if block["tool_use_id"] not in waiting:
                    yield f"result {block['tool_use_id']} follows no call"
                    return
                waiting.remove(block["tool_use_id"])
            elif message["role"] != "assistant" and (waiting or searching):
                yield f"something other than a result follows call {[*waiting, *searching][0]}"
            elif kind == "tool_use":
                waiting.append(block["id"])
            elif kind == "server_tool_use":
                searching.add(block["id"])
            elif kind in ("web_search_tool_result", "tool_search_tool_result"):
                if block["tool_use_id"] not in searching:
                    yield "a server tool's result follows no call"
                searching.discard(block["tool_use_id"])
            if kind == "text" and not block["text"].strip():
                yield "a text block is blank"
    if waiting:
        yield f"call {waiting[0]} has no result"


_OBJECTIONS = {
    "OPENAI_CHAT": _chat_objections,
    "OPENAI_RESPONSES": _responses_objections,
    "ANTHROPIC": _anthropic_objections,
}


def objection(format_name, messages):
    """The first thing that the provider would refuse, or None."""
    return next(_OBJECTIONS[format_name](messages), None) if messages else "there are no messages"


def template_objection(messages):
    """As the strictest chat templates: one system message, first; then, tools aside, user and assistant in turn."""
    turns = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
    turns = turns[turns[0] == "system" :]
    wrong = (f"turn {n} is from the {role}" for n, role in enumerate(turns) if role != ("user", "assistant")[n % 2])
    return next(wrong, None)


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for key in (*_TEXT_KEYS, "function"):
            yield from _texts(value.get(key))
        if value.get("type") == "tool_use":
            yield json.dumps(value["input"], separators=(",", ":"))


@lru_cache(maxsize=10_000)
def tokens(message_json):
    """What the model reads of a message, at the least."""
    encode = tiktoken.get_encoding("o200k_base").encode_ordinary
    return sum(len(encode(text)) for text in _texts(json.loads(message_json)))
