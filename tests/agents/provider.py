"""A scripted provider of all three APIs, which refuses what the real ones refuse and reports true usage."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tiktoken
import zstandard

from tests.agents import replies, rules

_APIS = {"/messages": "anthropic", "/chat/completions": "chat", "/responses": "responses"}
_OPAQUE = ("signature", "encrypted_content", "id", "cache_control")


@dataclass
class Request:
    path: str
    headers: dict  # names in lower case
    body: dict
    tokens: int
    refusal: dict | None = None
    reply: str = ""  # as it was streamed

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def text(self):
        return "\n".join(_texts(self.messages))

    @property
    def newest_text(self):
        """Of all that follows the model's last reply."""
        replied = [at for at, m in enumerate(self.messages) if m.get("role") == "assistant" or "name" in m]
        return "\n".join(_texts(self.messages[max(replied, default=-1) + 1 :]))


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict) and not value.get("defer_loading"):
        yield from _texts([item for key, item in value.items() if key not in _OPAQUE])


@cache
def _count(text):
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


class Provider:
    """`answer(request)` gives text or a ToolCall, or None to hang up."""

    def __init__(self, answer=lambda request: "Done.", window=200_000, tls=None):
        self.answer, self.window = answer, window
        self.requests = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.provider = self
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._http.server_port}"
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)

    @property
    def refusals(self):
        return [request.refusal["error"]["message"] for request in self.requests if request.refusal]

    def respond(self, path, headers, body):
        prompt = [body.get(field) for field in ("system", "instructions", "tools", "messages", "input")]
        request = Request(path, headers, body, sum(map(_count, _texts(prompt))))
        route = path.partition("?")[0]
        if route.endswith("/count_tokens"):
            return 200, {"input_tokens": request.tokens}
        api = next((api for ending, api in _APIS.items() if route.endswith(ending)), None)
        if not api:
            return 404, {"error": {"message": "no such path"}}
        self.requests.append(request)
        request.refusal = rules.refusal(api, body, request.tokens, self.window)
        if request.refusal:
            return 400, request.refusal
        if (reply := self.answer(request)) is None:
            return None
        request.reply = replies.stream(api, body, reply, request.tokens)
        return 200, request.reply

    def save(self, folder):
        """For looking into a failure."""
        folder.mkdir()
        for number, request in enumerate(self.requests):
            (folder / f"{number:03}.json").write_text(json.dumps(vars(request)))

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(404, {"error": {"message": "no such path"}})

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "zstd":
            data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
        headers = {name.lower(): value for name, value in self.headers.items()}
        if answer := self.server.provider.respond(self.path, headers, json.loads(data)):
            self._send(*answer)

    def _send(self, status, body):
        is_stream = isinstance(body, str)
        data = (body if is_stream else json.dumps(body)).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
