"""A scripted provider on loopback that speaks all three APIs, and the replies that each would give.

provider.script = lambda got: reply_to(got, [message])    # or refusal(400, "..."), or any Scripted
provider.received[-1].messages
"""

import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dreamd_server.formats import Format

PATHS = {
    Format.OPENAI_CHAT: "/v1/chat/completions",
    Format.OPENAI_RESPONSES: "/v1/responses",
    Format.ANTHROPIC: "/v1/messages",
}
BREAK = object()  # as a chunk: the connection is cut there
AWAIT_HANG_UP = object()  # as a chunk: nothing more is sent, and `hung_up` is set when the peer has gone


@dataclass
class Received:
    method: str
    path: str  # with the query
    headers: Message
    raw: bytes
    peer: tuple  # tells one connection from another

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def format(self):
        return next((format for format, path in PATHS.items() if path.removeprefix("/v1") in self.path), None)

    @property
    def messages(self):
        return self.body["input" if self.format is Format.OPENAI_RESPONSES else "messages"]


@dataclass
class Scripted:
    """Each chunk is bytes, BREAK, AWAIT_HANG_UP, or an Event to wait for. With no status, no headers are sent."""

    chunks: Iterable = ()
    status: int | None = 200
    headers: list = field(default_factory=lambda: [("Content-Type", "application/json")])


def request(format, messages, **fields):
    return {"model": "m", "input" if format is Format.OPENAI_RESPONSES else "messages": messages, **fields}


def said(format, text):
    """The messages of a reply in plain words."""
    if format is Format.OPENAI_CHAT:
        return [{"role": "assistant", "content": text}]
    if format is Format.ANTHROPIC:
        return [{"role": "assistant", "content": [{"type": "text", "text": text}]}]
    return [{"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]


def whole_reply(format, messages, input_tokens=100):
    """The body of a reply that is not streamed."""
    usage = {"input_tokens": input_tokens, "output_tokens": 9}
    if format is Format.OPENAI_RESPONSES:
        return {"id": "r", "object": "response", "status": "completed", "output": messages, "usage": usage}
    (message,) = messages
    if format is Format.ANTHROPIC:
        stop = "tool_use" if any(block["type"] == "tool_use" for block in message["content"]) else "end_turn"
        return {"id": "m", "type": "message", "model": "m", **message, "stop_reason": stop, "usage": usage}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": input_tokens, "completion_tokens": 9}
    return {"id": "c", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage}


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat_events(whole):
    (choice,) = whole["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant"}]
    for name, text in message.items():
        deltas += [{name: half} for half in _halves(text)] if name != "role" and isinstance(text, str) else []
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for half in _halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    chunk = {"id": "c", "object": "chat.completion.chunk", "model": "m"}
    yield from (chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield chunk | {"choices": [], "usage": whole["usage"]}
    yield "[DONE]"


def _responses_events(whole):
    yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": whole}


def _anthropic_events(whole):
    opening = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | opening}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        start, deltas = dict(block), []
        for name in ("text", "thinking"):
            if name in block:
                start[name] = ""
                deltas += [{"type": f"{name}_delta", name: half} for half in _halves(block[name])]
        if "signature" in block:
            start["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        if "input" in block:
            start["input"] = {}
            deltas += [{"type": "input_json_delta", "partial_json": h} for h in _halves(json.dumps(block["input"]))]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": 9}}
    yield {"type": "message_stop"}


_EVENTS = dict(zip(PATHS, (_chat_events, _responses_events, _anthropic_events), strict=True))


def event(data):
    name = f"event: {data['type']}\n" if isinstance(data, dict) and "type" in data else ""
    return f"{name}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def events(format, messages, input_tokens=100):
    """The chunks of a streamed reply."""
    return [event(data) for data in _EVENTS[format](whole_reply(format, messages, input_tokens))]


def stream(chunks, *headers):
    return Scripted(chunks, headers=[("Content-Type", "text/event-stream"), *headers])


def reply_to(got, messages=None, input_tokens=100):
    """Streamed if the request asks for that."""
    messages = messages or said(got.format, "Fine.")
    if got.body.get("stream"):
        return stream(events(got.format, messages, input_tokens))
    return Scripted([json.dumps(whole_reply(got.format, messages, input_tokens)).encode()])


def refusal(status, message, **fields):
    return Scripted([json.dumps({"error": {"message": message, **fields}}).encode()], status)


def _default(got):
    with suppress(ValueError, AttributeError, RecursionError):
        if got.path.partition("?")[0].endswith(("/count_tokens", "/input_tokens")):
            return Scripted([b'{"input_tokens": 100}'])
        if got.format:
            return reply_to(got)
    return Scripted([b"{}"])


class Provider(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.settings = {"openai_upstream": f"{self.url}/v1", "anthropic_upstream": self.url}
        self.received = []
        self.script = _default
        self.hung_up = threading.Event()

    def answer(self, *answers):
        """Gives these in turn."""
        waiting = iter(answers)
        self.script = lambda _: next(waiting)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def do_POST(self):
        got = Received(self.command, self.path, self.headers, self._body(), self.client_address)
        self.server.received.append(got)
        scripted = self.server.script(got)
        is_chunked = "Content-Length" not in dict(scripted.headers)
        if scripted.status:
            self.send_response_only(scripted.status)
            for name, value in [*scripted.headers, *[("Transfer-Encoding", "chunked")] * is_chunked]:
                self.send_header(name, value)
            self.end_headers()
        if self.command == "HEAD":
            return
        for chunk in scripted.chunks:
            if isinstance(chunk, threading.Event):
                chunk.wait(100)
            elif isinstance(chunk, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk) if is_chunked else chunk)
            else:
                if chunk is AWAIT_HANG_UP:
                    with suppress(OSError):
                        self.rfile.read()
                    self.server.hung_up.set()
                self.close_connection = True
                return
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_PUT = do_DELETE = do_POST

    def log_message(self, *_):
        pass
