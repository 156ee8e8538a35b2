"""A chat agent that holds no state, so any replica can take any request. POST text to /SESSION for its answer.

It has no authentication: whoever reaches its port can continue any session.
"""

import argparse
import os
import signal
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import openai

import dreamd

SYSTEM = "You are a helpful assistant. When you need a detail from earlier in the conversation, use the recall tool."
MOST_ROUNDS = 8
MOST_REQUEST_BYTES = 100_000


def answer(session: dreamd.Session, llm: openai.OpenAI, model: str, request: str) -> str:
    tools: list[Any] = [dreamd.recall_tool()]
    context = session.append({"role": "user", "content": request})
    for _ in range(MOST_ROUNDS):
        try:
            response = llm.chat.completions.create(model=model, messages=context.messages, tools=tools)
        except openai.APIStatusError as error:  # shorten raises it again unless the request was too long
            response = llm.chat.completions.create(model=model, messages=session.shorten(error).messages, tools=tools)
        reply = response.choices[0].message
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": session.recall(call.function.arguments)}
            for call in reply.tool_calls or []
            if call.type == "function"
        ]
        # A round is stored whole, and only if no other replica has written to the session meanwhile.
        context = session.append(response, *results, expected_sequence=context.last_sequence)
        if not results:
            return reply.content or ""
    return f"I found no answer in {MOST_ROUNDS} rounds."


def serve(host: str, port: int, client: dreamd.Client, llm: openai.OpenAI, model: str) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            status, text = self._outcome()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode(errors="replace"))

        def _outcome(self) -> tuple[HTTPStatus, str]:
            length = self.headers.get("Content-Length", "")
            if not (length.isdecimal() and 0 < int(length) <= MOST_REQUEST_BYTES):
                return HTTPStatus.BAD_REQUEST, f"send 1 to {MOST_REQUEST_BYTES} bytes of text, with a Content-Length"
            try:
                request = self.rfile.read(int(length)).decode("utf-8-sig")
                session = client.session(self.path.removeprefix("/"), system=SYSTEM)
                return HTTPStatus.OK, answer(session, llm, model, request)
            except (UnicodeDecodeError, dreamd.InvalidInput) as error:
                return HTTPStatus.BAD_REQUEST, str(error)
            except dreamd.Conflict:
                return HTTPStatus.CONFLICT, "a later request has taken over this session"
            except dreamd.DreamdError as error:
                return HTTPStatus.SERVICE_UNAVAILABLE, f"the memory failed: {error}"
            except openai.OpenAIError as error:  # its text may quote the key
                return HTTPStatus.BAD_GATEWAY, f"the model failed: {type(error).__name__}"

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = True

    with Server((host, port), Handler) as server:  # leaving it waits for the requests in progress
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
        print(f"agent listening on {host}:{server.server_address[1]}", flush=True)
        server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    if not (model := os.environ.get("AGENT_MODEL")):
        parser.error("set AGENT_MODEL to the name of a chat model")
    with dreamd.Client() as client, openai.OpenAI(timeout=60) as llm:
        serve(options.host, options.port, client, llm, model)


if __name__ == "__main__":
    main()
