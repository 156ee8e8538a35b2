"""A stand-in for an OpenAI-compatible server. It proves plumbing, and says nothing about quality.

with ModelServer() as model:       # start dreamd with model.environment
    model.hold()                   # requests arrive, and get no reply
    model.wait_for_requests(1)
    model.answer = lambda request: failure(500)
    model.release()
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NOTES = "Done: the earlier work, as the stand-in model tells it."
PATIENCE_SECONDS = 60


@dataclass
class Request:
    body: dict
    headers: dict  # names in lower case

    @property
    def prompt(self):
        return "\n".join(message["content"] for message in self.body["messages"])


@dataclass
class Reply:
    body: dict | list | str | bytes
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Endless:
    """Sends `start`, status line and all, and then `piece` over and over until the caller hangs up."""

    start: bytes
    piece: bytes
    pause_seconds: float = 0
    hung_up: threading.Event = field(default_factory=threading.Event)

    def send(self, stream):
        with suppress(ConnectionError):
            stream.write(self.start)
            while not self.hung_up.wait(self.pause_seconds):
                stream.write(self.piece)
        self.hung_up.set()


HANG_UP = Reply("")  # closes the connection without a word


def completion(content, finish_reason="stop", prompt_tokens=None, **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    body = {"id": "reply", "object": "chat.completion", "created": 1, "model": "stand-in", "choices": [choice]}
    if prompt_tokens is not None:
        body["usage"] = {"prompt_tokens": prompt_tokens, "completion_tokens": 12, "total_tokens": prompt_tokens + 12}
    return Reply(body)


def notes(text=NOTES, **fields):
    return completion(f"<notes>\n{text}\n</notes>", **fields)


def failure(status, message="it failed", code=None, headers=None, **fields):
    return Reply({"error": {"message": message, "type": code, "code": code, **fields}}, status, headers or {})


class ModelServer:
    """Replies with `answer(request)`, which may be replaced at any time and is asked after the hold."""

    def __init__(self, answer=lambda request: notes()):
        self.answer = answer
        self.requests = []
        self._arrived = threading.Condition()
        self._gate = threading.Event()
        self._gate.set()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.respond = self._respond
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    @property
    def environment(self):
        return {"DREAMD_MODEL": "stand-in", "OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "stand-in-key"}

    @property
    def prompts(self):
        return [request.prompt for request in self.requests]

    def hold(self):
        self._gate.clear()

    def release(self):
        self._gate.set()

    def wait_for_requests(self, count):
        """Returns once so many have arrived in all, answered or not."""
        with self._arrived:
            arrived = self._arrived.wait_for(lambda: len(self.requests) >= count, PATIENCE_SECONDS)
        assert arrived, f"the model got {len(self.requests)} requests, not {count}"

    def _respond(self, request):
        with self._arrived:
            self.requests.append(request)
            self._arrived.notify_all()
        self._gate.wait()
        return self.answer(request)

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.respond(Request(body, {name.lower(): value for name, value in self.headers.items()}))
        if reply is HANG_UP:
            return
        if isinstance(reply, Endless):
            reply.send(self.wfile)
            return
        is_json = isinstance(reply.body, dict | list)
        data = json.dumps(reply.body) if is_json else reply.body
        data = data.encode() if isinstance(data, str) else data
        usual = {"Content-Type": "application/json" if is_json else "text/html", "Content-Length": len(data)}
        with suppress(ConnectionError):  # the caller may have given up while the reply was held
            self.send_response(reply.status)
            for name, value in (usual | reply.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
