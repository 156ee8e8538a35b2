"""A scripted reply as each API streams it: with thinking, random ids and usage."""

import json
import secrets
from dataclasses import dataclass

from tests.agents import rules


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict | str  # text is the input of a Responses custom tool
    namespace: str = ""


def _id(prefix):
    return prefix + secrets.token_hex(12)


def anthropic(body, reply, tokens):
    blocks = []  # how each starts, and its deltas
    if body.get("thinking", {}).get("type") in ("enabled", "adaptive"):
        thought = {"type": "thinking_delta", "thinking": "One step at a time."}
        signature = {"type": "signature_delta", "signature": rules.signature(body, _id(""))}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [thought, signature]))
    if isinstance(reply, ToolCall):
        start = {"type": "tool_use", "id": _id("toolu_"), "name": reply.name, "input": {}}
        blocks.append((start, [{"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}]))
    else:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": reply}]))
    message = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": body["model"], "content": []}
    yield {"type": "message_start", "message": message | {"usage": {"input_tokens": tokens, "output_tokens": 1}}}
    yield {"type": "ping"}
    for index, (start, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = "tool_use" if isinstance(reply, ToolCall) else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 30}}
    yield {"type": "message_stop"}


def chat(body, reply, tokens):
    chunk = {"id": _id("chatcmpl-"), "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    if isinstance(reply, ToolCall):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        delta = {"tool_calls": [{"index": 0, "id": _id("call_"), "type": "function", "function": function}]}
    else:
        delta = {"content": reply}
    stop = "tool_calls" if isinstance(reply, ToolCall) else "stop"
    yield chunk | {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}]}
    usage = {"prompt_tokens": tokens, "completion_tokens": 30, "total_tokens": tokens + 30}
    yield chunk | {"choices": [], "usage": usage}


def _responses_item(reply):
    if not isinstance(reply, ToolCall):
        content = [{"type": "output_text", "text": reply, "annotations": []}]
        return {"type": "message", "id": _id("msg_"), "role": "assistant", "content": content}
    call = {"call_id": _id("call_"), "name": reply.name} | ({"namespace": reply.namespace} if reply.namespace else {})
    if isinstance(reply.arguments, str):
        return {"type": "custom_tool_call", "id": _id("ctc_"), "input": reply.arguments, **call}
    return {"type": "function_call", "id": _id("fc_"), "arguments": json.dumps(reply.arguments), **call}


def responses(body, reply, tokens):
    reasoning = {"type": "reasoning", "id": _id("rs_"), "summary": [], "encrypted_content": rules.sealed(_id(""))}
    items = [reasoning, _responses_item(reply) | {"status": "completed"}]
    response = {"id": _id("resp_"), "object": "response", "created_at": 1, "model": body["model"]}
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": []}}
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": tokens, "output_tokens": 30, "total_tokens": tokens + 30}
    yield {
        "type": "response.completed",
        "response": response | {"status": "completed", "output": items, "usage": usage},
    }


def stream(api, body, reply, tokens):
    events = {"anthropic": anthropic, "chat": chat, "responses": responses}[api](body, reply, tokens)
    if api == "chat":
        return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
