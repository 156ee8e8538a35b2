"""What the providers refuse. It shares no code with dreamd, so that it can disagree with it."""

import hashlib
import json
from itertools import pairwise

_THINKING = ("thinking", "redacted_thinking")


def _digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:40]


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _unmarked(value):
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return value


def signature(body, salt, before=None):
    """Binds thinking to the system prompt, the loaded tools and the messages before it, less their own thinking."""
    system = [b["text"] for b in _blocks(body.get("system")) if not b["text"].startswith("x-anthropic-billing")]
    tools = [tool["name"] for tool in body.get("tools", []) if not tool.get("defer_loading")]
    messages = [
        (message["role"], _unmarked(block))
        for message in body["messages"][:before]
        for block in _blocks(message["content"])
        if block["type"] not in _THINKING
    ]
    return f"{salt}.{_digest(salt, system, tools, messages)}"


def sealed(salt):
    return f"{salt}.{_digest(salt)}"


def _lifetimes(value):
    """Of the cache markers, in order."""
    if isinstance(value, list):
        for item in value:
            yield from _lifetimes(item)
    elif isinstance(value, dict):
        yield from _lifetimes(value.get("content"))
        if value.get("cache_control"):
            yield value["cache_control"].get("ttl", "5m")


def _anthropic(body):
    messages = body["messages"]
    lifetimes = list(_lifetimes([body.get("tools"), body.get("system"), messages]))
    if len(lifetimes) > 4:
        yield f"{len(lifetimes)} blocks have cache_control, and at most 4 may"
    if ("5m", "1h") in pairwise(lifetimes):
        yield "a cache_control of 1h comes after one of 5m"
    if not messages or messages[0]["role"] != "user":
        yield "the first message must be the user's"
    if messages and messages[-1]["role"] == "assistant":
        yield "the last message must not be the assistant's"
    called, seen = [], set()
    for at, message in enumerate(messages):
        blocks = _blocks(message["content"])
        if message["role"] == "system":
            if messages[at - 1]["role"] == "assistant" or any(m["role"] == "user" for m in messages[at + 1 : at + 2]):
                yield f"messages.{at}: a system message must follow the user's turn and precede the assistant's"
            continue
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield f"messages.{at}: content must not be empty"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(called) or any(b["type"] != "tool_result" for b in blocks[: len(called)]):
            yield f"messages.{at}: it must open with one tool_result for each tool_use of the message before"
        called = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if seen & set(called):
            yield f"messages.{at}: tool_use ids must be unique"
        seen.update(called)
        for block in blocks:
            signed = block.get("signature", "")
            if block["type"] == "thinking" and signed != signature(body, signed.partition(".")[0], at):
                yield f"messages.{at}: Invalid `signature` in `thinking` block"


def _chat(body):
    waiting, has_begun = set(), False
    for at, message in enumerate(body["messages"]):
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield f"messages.{at}: a tool message must answer a call of the assistant message before it"
            waiting.discard(message["tool_call_id"])
            continue
        if waiting:
            yield f"messages.{at}: each tool call must be followed by a tool message"
        is_system = message["role"] in ("system", "developer")
        if is_system and has_begun:
            yield f"messages.{at}: system messages must come first"
        has_begun |= not is_system
        waiting = {call["id"] for call in message.get("tool_calls") or []}
    if waiting:
        yield "the last tool calls have no tool messages"


def _responses(body):
    items, called, answered, ids = body["input"], {}, set(), set()
    for at, item in enumerate(items):
        kind = item.get("type", "message")
        if item.get("id") in ids:
            yield f"input.{at}: duplicate item id"
        ids |= {item.get("id")} - {None}
        if kind.endswith("_call"):
            called[item["call_id"]] = kind
            if at == 0 or items[at - 1].get("type") != "reasoning":
                yield f"input.{at}: a call was provided without its required reasoning item"
        elif kind.endswith("_call_output"):
            answered.add(item["call_id"])
            if f"{called.get(item['call_id'])}_output" != kind:
                yield f"input.{at}: no tool call found for this {kind}"
        elif kind == "reasoning":
            if item["encrypted_content"] != sealed(item["encrypted_content"].partition(".")[0]):
                yield f"input.{at}: the encrypted content could not be verified"
            following = items[at + 1] if at + 1 < len(items) else {}
            if not (following.get("role") == "assistant" or following.get("type", "").endswith("_call")):
                yield f"input.{at}: a reasoning item was provided without its required following item"
    if called.keys() - answered:
        yield "no tool output found for a call"


def _error(api, message, code=None):
    error = {"type": "invalid_request_error", "message": message}
    return {"type": "error", "error": error} if api == "anthropic" else {"error": error | {"param": None, "code": code}}


def refusal(api, body, tokens, window):
    """The body of the 400 that this request gets, or None."""
    if broken := next({"anthropic": _anthropic, "chat": _chat, "responses": _responses}[api](body), None):
        return _error(api, broken)
    if tokens <= window:
        return None
    too_long = {
        "anthropic": f"prompt is too long: {tokens} tokens > {window} maximum",
        "chat": f"This model's maximum context length is {window} tokens. However, your messages resulted in "
        f"{tokens} tokens. Please reduce the length of the messages.",
        "responses": "Your input exceeds the context window of this model. Please adjust your input and try again.",
    }
    return _error(api, too_long[api], "context_length_exceeded")
