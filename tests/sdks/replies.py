"""The scripted provider's replies, with thinking and with the fields and events that the stricter libraries need."""

import json
import secrets

from dreamd_server.formats import Format
from tests.agents import rules
from tests.proxy.provider import Scripted, event, events, stream, whole_reply


def _id(prefix):
    return prefix + secrets.token_hex(12)


def _messages(got, text, tool, arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    if got.format is Format.OPENAI_CHAT:
        calls = {"tool_calls": [{"id": _id("call_"), "type": "function", "function": function}]} if tool else {}
        return [{"role": "assistant", "content": text, **calls}]
    if got.format is Format.ANTHROPIC:
        thinking = {"type": "thinking", "thinking": "Let me see.", "signature": rules.signature(got.body, _id(""))}
        call = {"type": "tool_use", "id": _id("toolu_"), "name": tool, "input": arguments}
        return [{"role": "assistant", "content": [thinking, call if tool else {"type": "text", "text": text}]}]
    reasoning = {"type": "reasoning", "id": _id("rs_"), "summary": [], "encrypted_content": rules.sealed(_id(""))}
    call = {"type": "function_call", "id": _id("fc_"), "call_id": _id("call_"), **function}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": _id("msg_"), "role": "assistant", "content": content}
    return [reasoning, (call if tool else message) | {"status": "completed"}]


def _filled(data, format):
    if format is Format.ANTHROPIC:
        return data
    if "response" in data:
        return data | {"response": _filled(data["response"], format)}
    if usage := data.get("usage"):
        data = data | {"usage": usage | {"total_tokens": sum(usage.values())}}
    if format is Format.OPENAI_CHAT:
        return data | {"created": 1}
    return data | {"created_at": 1, "model": "m"} if "output" in data else data


def _with_deltas(data):
    """A Responses item starts empty, and its text or arguments follow."""
    item = data["item"] if data.get("type") == "response.output_item.added" else {}
    place = {"item_id": item.get("id"), "output_index": data.get("output_index")}
    if item.get("type") == "function_call":
        yield data | {"item": item | {"arguments": ""}}
        yield place | {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
    elif item.get("type") == "message":
        (part,), place["content_index"] = item["content"], 0
        yield data | {"item": item | {"content": []}}
        yield place | {"type": "response.content_part.added", "part": part | {"text": ""}}
        yield place | {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
    else:
        yield data


def reply(got, input_tokens, text=None, tool=None, **arguments):
    messages = _messages(got, text, tool, arguments)
    if not got.body.get("stream"):
        return Scripted([json.dumps(_filled(whole_reply(got.format, messages, input_tokens), got.format)).encode()])
    chunks = []
    for chunk in events(got.format, messages, input_tokens):
        data = chunk.partition(b"data: ")[2]
        chunks += map(event, _with_deltas(_filled(json.loads(data), got.format))) if data.startswith(b"{") else [chunk]
    return stream(chunks)
