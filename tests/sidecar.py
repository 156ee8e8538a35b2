"""A real `dreamd serve` process on loopback, and a thin way to call it."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import grpc
import pytest

from dreamd.v1 import memory_pb2 as pb
from dreamd.v1.memory_pb2_grpc import MemoryServiceStub
from tests.ports import free_port

CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
SERVE = [sys.executable, "-m", "dreamd_server.cli", "serve"]
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def clean_environment(**more):
    return {
        name: value for name, value in os.environ.items() if not name.startswith(("DREAMD_", "OPENAI_", "OTEL_"))
    } | more


def eventually(condition, seconds=60):
    """Waits for background work to make the condition true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


class Sidecar:
    """`settings` are variables: lower-case names get the DREAMD_ prefix. A restart keeps the address."""

    def __init__(self, folder, **settings):
        self.folder = folder
        defaults = {"listen": f"127.0.0.1:{free_port()}", "ops_listen": "127.0.0.1:0", "store": folder / "dreamd.db"}
        self.variables = {
            f"DREAMD_{name.upper()}" if name.islower() else name: str(value)
            for name, value in (defaults | settings).items()
        }
        self.process = None

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                SERVE, env=clean_environment(**self.variables), cwd=self.folder, stdout=subprocess.PIPE, stderr=log
            )
        self.banner = "".join(self.process.stdout.readline().decode() for _ in range(4))
        listening = re.match(r"dreamd listening on (\S+) \(ops on (\S+)\)", self.banner)
        assert listening, f"dreamd did not start: {self.log}"
        self.address, self.ops_url = listening.groups()
        self.variables["DREAMD_LISTEN"] = self.address
        return self.connect(self.address)

    def connect(self, address):
        """Enough to call one that another process has started."""
        options = [*CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(address, options)
        self.stub = MemoryServiceStub(self.channel)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()

    def restart(self):
        self.kill()
        self.start()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def get(self, path):
        with _direct.open(self.ops_url + path, timeout=10) as response:
            return response.read().decode()

    def call(self, method, session_id=None, **fields):
        request = getattr(pb, f"{method}Request")(
            **fields, **({} if session_id is None else {"session_id": session_id})
        )
        return getattr(self.stub, method)(request, timeout=100)

    def append(self, session_id, messages, **fields):
        """Messages are dicts, JSON text or pb.Message."""
        return self.call("AppendMessage", session_id, messages=[as_message(message) for message in messages], **fields)

    def context(self, session_id, **fields):
        return self.call("GetContext", session_id, **fields).context

    def prompt(self, session_id, **fields):
        return [json.loads(message.json) for message in self.context(session_id, **fields).messages]

    def session(self, session_id):
        return self.call("GetSession", session_id).session

    def history(self, session_id):
        return self._all("ListMessages", "messages", session_id)

    def checkpoints(self, session_id):
        return self._all("ListCheckpoints", "checkpoints", session_id)

    def settle(self, session_id):
        eventually(lambda: not self.session(session_id).pending_checkpoints)

    def await_index(self, seconds=60):
        eventually(lambda: "\ndreamd_unindexed_sessions 0.0" in self.get("/metrics"), seconds)

    def _all(self, method, field, session_id):
        found, token = [], ""
        while True:
            page = self.call(method, session_id, page_token=token)
            found += getattr(page, field)
            if not (token := page.next_page_token):
                return found


def as_message(message):
    if isinstance(message, pb.Message):
        return message
    return pb.Message(json=message if isinstance(message, str) else json.dumps(message))


@contextmanager
def refused(code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code().name, text in caught.value.details()) == (code, True), caught.value.details()
