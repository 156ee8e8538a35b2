"""A scripted provider for the real SDKs, in all three formats, streamed or not. It is the `answer` of a ModelServer.

It counts one and a half times dreamd's tokens and a fixed part, and refuses a request that passes its window.
"""

import json
import uuid

from tests.model_server import Reply, failure

SCALE, FIXED_TOKENS = 1.5, 2_000


class Provider:
    def __init__(self, model, window=10**9):
        model.answer, self.url, self.window = self, model.url, window
        self.script = []  # text, a (tool, arguments) pair, or a Reply; "Done." once it is empty
        self.counts = []  # of the requests that it took
        self.refusals = []
        self.refuses_in_the_stream = False  # as OpenAI's Responses API does

    def __call__(self, request):
        body = request.body
        text = json.dumps(body.get("input") or body["messages"])
        words = text.count(" lorem")
        tokens = FIXED_TOKENS + int(SCALE * (words + (len(text) - 6 * words) // 8))
        format = _Anthropic if "anthropic-version" in request.headers else _Responses if "input" in body else _Chat
        if tokens > self.window:
            self.refusals.append(tokens)
            is_late = self.refuses_in_the_stream and body.get("stream")
            return _Responses.refusal_in_a_stream() if is_late else format.refusal(tokens, self.window)
        step = self.script.pop(0) if self.script else "Done."
        if isinstance(step, Reply):
            return step
        self.counts.append(tokens)
        response = format.response(step, tokens)
        return stream(format.events(response)) if body.get("stream") else Reply(response)


def stream(events):
    lines = (f"event: {event.get('type')}\n" * ("type" in event) + f"data: {json.dumps(event)}\n\n" for event in events)
    return Reply("".join(lines), headers={"Content-Type": "text/event-stream"})


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _id():
    return uuid.uuid4().hex[:8]


class _Chat:
    @staticmethod
    def refusal(tokens, window):
        text = f"This model's maximum context length is {window} tokens. Your messages resulted in {tokens} tokens."
        return failure(400, text, "context_length_exceeded")

    @staticmethod
    def response(step, tokens):
        message = {"role": "assistant", "content": step}
        if not isinstance(step, str):
            call = {"id": _id(), "type": "function", "function": {"name": step[0], "arguments": json.dumps(step[1])}}
            message |= {"content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
        usage = {"prompt_tokens": tokens, "completion_tokens": 9, "total_tokens": tokens + 9}
        return {
            "id": _id(),
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [choice],
            "usage": usage,
        }

    @staticmethod
    def events(response):
        (choice,) = response["choices"]
        deltas = [{"role": "assistant"}]
        for call in choice["message"].get("tool_calls", []):
            first, rest = _halves(call["function"]["arguments"])
            deltas += [{"tool_calls": [call | {"index": 0, "function": call["function"] | {"arguments": first}}]}]
            deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": rest}}]}]
        deltas += [{"content": half} for half in _halves(choice["message"]["content"] or "") if half]
        chunk = response | {"object": "chat.completion.chunk", "usage": None}
        yield from (chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
        yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield chunk | {"choices": [], "usage": response["usage"]}


class _Responses:
    TOO_LONG = "Your input exceeds the context window of this model. Please adjust your input and try again."

    @classmethod
    def refusal(cls, tokens, window):
        return failure(400, cls.TOO_LONG, "context_length_exceeded")

    @classmethod
    def refusal_in_a_stream(cls):
        created = next(cls.events(cls.response("", 0)))
        return stream([created, {"type": "error", "sequence_number": 1, **cls.refusal(0, 0).body}])

    @staticmethod
    def response(step, tokens):
        if isinstance(step, str):
            part = {"type": "output_text", "text": step, "annotations": []}
            item = {"type": "message", "role": "assistant", "content": [part]}
        else:
            item = {"type": "function_call", "call_id": _id(), "name": step[0], "arguments": json.dumps(step[1])}
        usage = {"input_tokens": tokens, "output_tokens": 9, "total_tokens": tokens + 9}
        usage["input_tokens_details"] = {"cached_tokens": 1_000, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        response = {"id": _id(), "object": "response", "created_at": 1, "model": "m", "status": "completed"}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage}
        return response | {"output": [item | {"id": _id(), "status": "completed"}]}

    @staticmethod
    def events(response):
        (item,) = response["output"]
        events = [
            {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}},
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response},
        ]
        return (event | {"sequence_number": number} for number, event in enumerate(events))


class _Anthropic:
    @staticmethod
    def refusal(tokens, window):
        error = {"type": "invalid_request_error", "message": f"prompt is too long: {tokens} tokens > {window} maximum"}
        return Reply({"type": "error", "error": error}, 400)

    @staticmethod
    def response(step, tokens):
        is_text = isinstance(step, str)
        block = {"type": "text", "text": step}
        block = block if is_text else {"type": "tool_use", "id": _id(), "name": step[0], "input": step[1]}
        usage = {"input_tokens": tokens - 1_000, "cache_read_input_tokens": 1_000, "output_tokens": 9}
        response = {"id": _id(), "type": "message", "role": "assistant", "model": "m", "content": [block]}
        return response | {"stop_reason": "end_turn" if is_text else "tool_use", "usage": usage}

    @staticmethod
    def events(response):
        (block,) = response["content"]
        if block["type"] == "text":
            start, deltas = block | {"text": ""}, [{"type": "text_delta", "text": h} for h in _halves(block["text"])]
        else:
            halves = _halves(json.dumps(block["input"]))
            start, deltas = block | {"input": {}}, [{"type": "input_json_delta", "partial_json": h} for h in halves]
        yield {"type": "message_start", "message": response | {"content": [], "stop_reason": None}}
        yield {"type": "content_block_start", "index": 0, "content_block": start}
        yield from ({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": 0}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": response["stop_reason"]},
            "usage": response["usage"],
        }
        yield {"type": "message_stop"}
